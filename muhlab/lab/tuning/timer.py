"""The child process that checks and times candidates, so that a crash or a hang takes nothing else with it."""

import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from muhlab.devices.base import DeviceError
from muhlab.files import child_environment
from muhlab.lab import cub
from muhlab.lab.measure import Bout, Case, Stopwatch
from muhlab.lab.tuning.job import CandidateError, Entry, Job, Samples
from muhlab.policy import Policy

PREPARING_S = 600  # to open the card, and to make the inputs and their references


class Timer:
    """The parent's end. It starts a child when it has none."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.process: subprocess.Popen | None = None
        self.draw: int | None = None

    def prepare(self, draw: int) -> None:
        """Each `draw` has inputs of its own. Making them launches nothing."""
        if self.process is None:
            self._start()
        if draw != self.draw:
            try:
                self._ask(("prepare", self.job, draw), PREPARING_S)
            except CandidateError as error:
                raise DeviceError(f"the process that times candidates could not prepare the card: {error}") from None
            self.draw = draw

    def samples(self, entries: Sequence[Entry], count: int) -> list[Samples]:
        return self._ask(("samples", entries, count), self.job.time_limit * len(entries))

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-m", __name__, str(theirs.fileno())]
            self.process = subprocess.Popen(command, env=child_environment(), pass_fds=[theirs.fileno()])
        self.pipe, self.draw = Connection(ours.detach()), None

    def _ask(self, request: tuple, seconds: int) -> Any:
        process = self.process
        assert process
        try:
            self.pipe.send(request)
            answer, error, usable = self.pipe.recv() if self.pipe.poll(seconds) else (None, f"hung for {seconds} s", 0)
        except (EOFError, OSError):
            answer, error, usable = None, f"its process ended with status {process.wait()}", False
        if not usable:
            self.stop()
        if error:
            raise CandidateError(error)
        return answer

    def stop(self) -> None:
        if process := self.process:
            self.process = None
            process.kill()  # and no wait: a process stuck in the driver may never end


class _Child:
    bouts: Sequence[Bout] = ()

    def prepare(self, job: Job, draw: int) -> None:
        self.job, self.device, self.bouts = job, job.device(), ()
        self.device.runtime.setDevice(self.device.gpu_index)
        self.cases = [Case.of(replace(problem, seed=problem.seed + draw)) for problem in job.problems]

    def samples(self, entries: Sequence[Entry], count: int) -> list[Samples]:
        if not self.bouts:
            self.stopwatch, self.bouts = Stopwatch(self.device), [Bout(case, self.device) for case in self.cases]
        times = []
        for number, bout in enumerate(self.bouts):
            bout.contenders.clear()
            for entry in entries:
                self._admit(bout, entry[number])
            times.append(self.stopwatch.samples([contender.run for contender in bout.contenders], count))
        return [list(samples) for samples in zip(*times, strict=True)]

    def _admit(self, bout: Bout, policy: Policy | None) -> None:
        if policy is None:
            bout.admit(*cub.default(bout.problem, self.device, bout.inputs, None))
        elif self.job.kernel == "cub":
            bout.admit(*cub.with_policies(bout.problem, self.device, bout.inputs, [policy]))
        else:
            bout.ours("", policy)

    def recovers(self) -> bool:
        """A candidate that went wrong may have written anywhere, so the card gets fresh copies of everything."""
        had_inputs, self.bouts = bool(self.bouts), ()
        try:
            self.device.synchronize()
        except Exception:
            return False
        return had_inputs


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides, or Ctrl-C would count against a candidate
    child = _Child()
    while True:
        name, *arguments = pipe.recv()
        try:
            reply = getattr(child, name)(*arguments), "", True
        except Exception as error:
            reply = None, str(error) or type(error).__name__, child.recovers()
        pipe.send(reply)


if __name__ == "__main__":
    try:
        _serve(Connection(int(sys.argv[1])))
    except (EOFError, OSError):
        sys.exit()  # the parent has gone
