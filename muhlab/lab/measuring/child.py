"""Run tasks in a child process with a time limit, so that a crash or a hang becomes a diagnosis."""

import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from muhlab.files import child_environment

HUNG = "If ixsmi or nvidia-smi shows the card busy, it may need a reset; if not, raise --time-limit."
Task = Callable[..., Iterator[Any]]  # a function of an importable module, which yields anything but None


class Outcome(NamedTuple):
    found: list[Any]  # all that the task yielded, even if it then failed
    error: str
    hung: bool


class Child:
    """A process that runs one task after another, until one of them fails."""

    def __init__(self) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        ours, theirs = socket.socketpair()
        self._pipe = Connection(ours.detach())
        with theirs:
            # Not multiprocessing's processes, which would run the user's main script again.
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-m", __name__, str(theirs.fileno())],
                env=child_environment(),
                pass_fds=[theirs.fileno()],
                stdout=self._output,
                stderr=self._output,
            )

    def run(self, task: Task, seconds: int, *arguments: Any) -> Outcome:
        deadline, found = time.monotonic() + seconds, list[Any]()
        with suppress(EOFError, OSError):  # the process has ended, and its status says how
            self._pipe.send((task, arguments))
            while time.monotonic() < deadline:
                if self._pipe.poll(0.1):
                    if (answer := self._pipe.recv()) is None:
                        return Outcome(found, "", False)
                    found.append(answer)
        try:
            status = self.process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            return Outcome(found, f"no answer within {seconds} s. {HUNG}", True)
        self._output.seek(0)
        text = self._output.read().decode(errors="replace").strip()
        return Outcome(found, f"{text}\nThe process ended with status {status}.".strip() if status else "", False)

    def close(self) -> None:
        self.process.kill()  # and no wait: a process stuck in the driver may never end
        self._pipe.close()
        self._output.close()


def run(task: Task, seconds: int, *arguments: Any) -> Outcome:
    """In a process of its own, which must also end well: a driver can crash or hang as it lets go of the card."""
    with closing(Child()) as child:
        outcome = child.run(task, seconds, *arguments)
        return outcome if outcome.error else child.run(sys.exit, seconds)._replace(found=outcome.found)


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides, or Ctrl-C would pass for a crash
    try:
        while True:
            task, arguments = pipe.recv()
            for answer in task(*arguments):
                pipe.send(answer)
            pipe.send(None)
    except (AssertionError, OSError, RuntimeError, ValueError) as error:
        sys.exit(str(error) or repr(error))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
