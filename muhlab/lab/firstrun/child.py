"""Run a task in a child process with a time limit, so that a crash or a hang becomes a diagnosis."""

import importlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from muhlab.files import child_environment

HUNG = "If ixsmi or nvidia-smi shows the card busy, it may need a reset; if not, raise --time-limit."


class Outcome(NamedTuple):
    found: list[dict[str, Any]]  # all that the task yielded, even if it then failed
    error: str
    hung: bool


def run(task: Callable[..., Iterator[dict]], seconds: int, *arguments: Any) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        answers, log = Path(folder, "answers"), Path(folder, "log")
        answers.touch()
        request = json.dumps([task.__module__, task.__name__, arguments, str(answers)])
        with log.open("wb") as output:
            command = [sys.executable, "-m", __name__, request]
            process = subprocess.Popen(command, env=child_environment(), stdout=output, stderr=output)
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            process.kill()  # and no wait: a process stuck in the driver may never end
        found = [json.loads(line) for line in answers.read_text(encoding="utf-8").split("\n")[:-1]]
        text = log.read_text(encoding="utf-8", errors="replace").strip()
    if status is None:
        return Outcome(found, f"no answer within {seconds} s. {HUNG}", True)
    return Outcome(found, f"{text}\nThe process ended with status {status}.".strip() if status else "", False)


def _serve(module: str, name: str, arguments: list, answers: str) -> None:
    with open(answers, "w", encoding="utf-8") as file:
        try:
            for found in getattr(importlib.import_module(module), name)(*arguments):
                print(json.dumps(found), file=file, flush=True)
        except (AssertionError, OSError, RuntimeError, ValueError) as error:
            sys.exit(str(error))


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
