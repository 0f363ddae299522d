"""Small muh trees to audit, run and export into."""

import shutil
from pathlib import Path

FIXTURES = Path(__file__).parent / "fixtures"


def later_tree(folder, *algorithms):
    """Its tuning folder, with only these headers if any are named."""
    tuning = shutil.copytree(FIXTURES / "later_muh", folder / 'a "later" port' / "muh") / "tuning"
    for name in ("common.cuh", "tuning_topk.cuh", "tuning_batched_topk.cuh"):
        shutil.copy(FIXTURES / "muh" / "tuning" / name, tuning)
    if algorithms:
        keep_only(tuning, *algorithms)
    if algorithms and "gather" not in algorithms:
        (tuning.parent / "muh.cuh").write_text("#pragma once\n")
    return tuning


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")


def keep_only(tuning, *algorithms):
    for path in tuning.glob("tuning_*"):
        if path.stem.removeprefix("tuning_") not in algorithms:
            path.unlink()


def line_of(path, words):
    (number,) = [at for at, line in enumerate(path.read_text(encoding="utf-8").split("\n"), 1) if words in line]
    return number
