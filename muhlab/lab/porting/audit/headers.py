"""Asking a porter's own muh tree: each selector is compiled and run alone, so that one failure spares the rest."""

import os
import re
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import MISSING, Field, dataclass, field, fields
from itertools import groupby
from pathlib import Path
from typing import Any

from muhlab.devices.base import DeviceError
from muhlab.devices.build import run_compiler
from muhlab.hardware import Profile
from muhlab.lab.cases.counterparts import AMPLE_BYTES
from muhlab.lab.porting.audit.questions import Question
from muhlab.policy import Choice, Policy

HERE = Path(__file__).parent
FIX = "Reading headers needs g++ or clang++, version 10 or later: install one, or name yours in CXX."
# Unoptimised, so that an endless loop stays one. muh narrows ints in braces, which clang refuses by default.
FLAGS = ("-std=c++20", "-O0", "-w", "-Wno-narrowing")
PATIENCE_S = 10.0
COMMENTS = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


class HeaderError(Exception):
    pass


@dataclass
class Tree:
    folder: Path
    answers: list[tuple[Question, Policy, int]] = field(default_factory=list)  # each with its uncut items
    unreachable: list[dict[str, str]] = field(default_factory=list)
    failures: list[dict[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def ask(given: Path, cases: Sequence[Question], hw: Profile) -> Tree:
    asked = {f"tuning_{name}.cuh": list(group) for name, group in groupby(cases, lambda case: case.algorithm)}
    tree = Tree(_tuning_folder(given, list(asked)))
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    run_compiler([*compiler, *FLAGS, "-fsyntax-only", "-x", "c++", os.devnull], FIX)
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        includes = _include_options(tree, work)
        for name, group in asked.items():
            if not (tree.folder / name).is_file():
                tree.notes.append(f"The tree has no {name}, so that selector is not audited.")
                continue
            try:
                program = _build([*compiler, *FLAGS, *includes], group[0], hw, tree, work)
                _collect(tree, name, group, hw, _run(program, group, hw))
            except HeaderError as error:
                tree.failures.append({"header": name, "reason": str(error)})
    if others := [path for path in tree.folder.glob("tuning_*.cuh") if path.name not in asked]:
        tree.notes.append(f"Not audited: {', '.join(sorted(path.name for path in others))}.")
    return tree


def _tuning_folder(given: Path, names: Sequence[str]) -> Path:
    inner = ("muh", "include", "muh", "tuning")
    for start in range(len(inner), -1, -1):
        folder = given.expanduser().joinpath(*inner[start:])
        if any((folder / name).is_file() for name in names):
            return folder.resolve()
    problem = f"holds none of {', '.join(names)}" if given.expanduser().is_dir() else "is not a folder"
    raise ValueError(f"{given} {problem}; name a muh tree's root, its include folder or its tuning folder")


def _include_options(tree: Tree, work: Path) -> list[str]:
    """The headers include each other as muh/..., whatever their folders are called. Stand-ins come last."""
    links = work / "muh"
    links.mkdir()
    (links / "tuning").symlink_to(tree.folder)
    if own := [path for folder in (tree.folder.parent, tree.folder) if (path := folder / "hardware.cuh").is_file()]:
        (links / "hardware.cuh").symlink_to(own[0])
    else:
        tree.notes.append("The tree has no hardware.cuh, so muhlab's stand-in is used.")
    return [f"-I{folder}" for folder in (work, tree.folder.parent.parent, HERE / "stand_ins")]


def _build(command: Sequence[str], case: Question, hw: Profile, tree: Tree, work: Path) -> Path:
    name, program = case.algorithm, work / case.algorithm
    # By name, so that reordering a tree's fields is harmless, and renaming one fails the build.
    setup = [f"select.{argument} = arguments[{at}];" for at, argument in enumerate(case.arguments)]
    members = [f"answer.{case.muh.member(name, entry.name)}" for entry in _muh_fields(type(case.select(hw)))]
    settings = [f"-DSELECTOR={name}", f'-DHEADER="muh/tuning/tuning_{name}.cuh"', f"-DMEMBERS={', '.join(members)}"]
    settings.append(f"-DSETUP={' '.join(setup)} {case.muh.setup}")
    try:
        run_compiler([*command, *settings, HERE / "ask.cpp", "-o", program], "")
    except DeviceError as error:
        lines = str(error).replace(str(work / "muh" / "tuning"), str(tree.folder)).strip().splitlines()
        errors = [line for line in lines[1:] if "error" in line] or lines
        raise HeaderError("\n".join(["does not build:", *errors[:3]])) from None
    return program


def _run(program: Path, cases: Sequence[Question], hw: Profile) -> dict[str, list[list[str]]]:
    """The words of the program's lines, by their first. Each case is asked on the card, then with ample memory."""
    card = (hw.arch_version, hw.sm_count, hw.warp_size, hw.max_threads_per_block, hw.l2_bytes, hw.bandwidth_gb_s)
    questions = [
        " ".join(str(int(number)) for number in (limit, *case.arguments.values(), 0, 0, 0)[:5])
        for case in cases
        for limit in (hw.smem_per_block, AMPLE_BYTES)
    ]
    command, text = [str(program), hw.vendor, *map(str, card)], "\n".join(questions).encode()
    try:
        done = subprocess.run(command, input=text, capture_output=True, timeout=PATIENCE_S, cwd=program.parent)
        output, status = done.stdout, done.returncode
        ending = f"crashed ({signal.strsignal(-status)})" if status < 0 else f"stopped with status {status}"
    except subprocess.TimeoutExpired as late:
        output, ending = late.stdout or b"", f"did not end within {PATIENCE_S:g} s"
    lines: dict[str, list[list[str]]] = {"answer": [], "return": []}
    for kind, words in re.findall(r"@(answer|return) (.*)", output.decode(errors="replace")):
        lines[kind].append(words.split())
    if len(lines["answer"]) < len(questions):
        raise HeaderError(f"{ending} on {cases[len(lines['answer']) // 2]}")
    return lines


def _collect(tree: Tree, name: str, cases: Sequence[Question], hw: Profile, lines: dict[str, list[list[str]]]) -> None:
    invalid = []
    for case, words, ample in zip(cases, lines["answer"][::2], lines["answer"][1::2], strict=True):
        ours = case.select(hw)
        try:
            policy = _policy(type(ours), words)
        except ValueError as error:
            invalid.append(f"{case}: {error}")
            continue
        # A cap that ignores the card hides the uncut tile. Where the answer is ours, our table knows it.
        hidden = case.uncut_items(hw) if (policy.tile_items, ample) == (ours.tile_items, words) else 0
        tree.answers.append((case, policy, max(policy.items_per_thread, int(ample[1]), hidden)))
    if invalid:
        reason = f"gives no valid policy in {len(invalid)} of {len(cases)} cases, such as {invalid[0]}"
        tree.failures.append({"header": name, "reason": reason})

    reached = {int(words[0]) for words in lines["return"] if Path(words[-1]).name == name}
    text = (tree.folder / name).read_text(encoding="utf-8", errors="replace")
    code = COMMENTS.sub(lambda comment: "\n" * comment[0].count("\n"), text)
    for number, line in enumerate(code.split("\n"), 1):
        if re.search(r"\breturn\b", line) and number not in reached:
            tree.unreachable.append({"algorithm": cases[0].algorithm, "where": f"lines of {name}", "row": str(number)})


def _muh_fields(kind: type[Policy]) -> list[Field]:
    return [entry for entry in fields(kind) if entry.init and entry.default is MISSING]


def _policy(kind: type[Policy], words: Sequence[str]) -> Policy:
    values: dict[str, Any] = {}
    for entry, word in zip(_muh_fields(kind), words, strict=False):
        values[entry.name] = int(word)
        if isinstance(entry.type, type) and issubclass(entry.type, Choice):
            if int(word) < 0:
                raise ValueError(f"{entry.name} has a value that muhlab does not know")
            values[entry.name] = list(entry.type)[int(word)]
    return kind(**values)
