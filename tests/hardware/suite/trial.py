"""One run of one case: its directory, its deadline and the processes that it starts."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Union

from .machine import Machine

Json = dict[str, Any]
Command = Sequence[Union[str, Path]]


class Failed(Exception):
    pass


class TimedOut(Failed):
    pass


class Skipped(Exception):
    """The machine lacks something that the case needs."""


@dataclass(frozen=True)
class Case:
    name: str
    seconds: float
    # Gives the table's last column.
    run: Callable[[Trial], str]
    # The table's word for a run with no failure.
    success: str = "pass"
    # NVIDIA locks the GPU's clocks while it samples, which others on that GPU would feel.
    locks_clocks: bool = False


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failed(otherwise)


class Process:
    def __init__(
        self, trial: Trial, command: Command, variables: Mapping[str, str], log: Path
    ) -> None:
        self.trial, self.log, self.name = trial, log, Path(command[0]).name
        self.unread = b""
        with log.open("wb") as errors:
            self.child = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=0,
                cwd=trial.directory,
                env={**os.environ, **trial.machine.variables(), **variables},
                start_new_session=True,
            )

    def errors(self) -> str:
        return self.log.read_text(errors="replace")

    def last_words(self) -> str:
        lines = self.errors().strip().splitlines()
        errors = [line for line in lines if "error" in line.lower()]
        return " / ".join((errors or lines)[-2:])

    def send(self, line: str) -> None:
        assert self.child.stdin
        # Reading then finds that it has ended, and says why.
        with contextlib.suppress(BrokenPipeError):
            self.child.stdin.write(f"{line}\n".encode())

    def read_more(self) -> bool:
        assert self.child.stdout
        if not select.select([self.child.stdout], [], [], self.trial.time_left())[0]:
            raise TimedOut(f"{self.name} ran out of time. {self.last_words()}")
        more = os.read(self.child.stdout.fileno(), 1 << 16)
        self.unread += more
        return bool(more)

    def line(self) -> str:
        while b"\n" not in self.unread:
            if not self.read_more():
                self.finish()
                raise Failed(f"{self.name} ended early. {self.last_words()}")
        line, _, self.unread = self.unread.partition(b"\n")
        return line.decode(errors="replace")

    def wait(self) -> int:
        assert self.child.stdin
        self.child.stdin.close()
        while self.read_more():
            pass
        self.trial.wait_until(f"{self.name} ends", self.has_ended)
        return self.child.returncode

    def has_ended(self) -> bool:
        return self.child.poll() is not None

    def finish(self) -> str:
        """Ends its input, and gives the rest of its output."""
        status = self.wait()
        require(status == 0, f"{self.name} ended with {status}: {self.last_words()}")
        return self.unread.decode(errors="replace")

    def kill(self) -> None:
        """Its children too. It does not wait: a process stuck in the driver cannot die."""
        # Until it is reaped, no other group can have its id.
        if self.child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.child.pid, signal.SIGKILL)


class Trial:
    def __init__(self, machine: Machine, directory: Path, seconds: float) -> None:
        self.machine, self.directory = machine, directory
        self.deadline = time.monotonic() + seconds
        self.processes: list[Process] = []
        directory.mkdir()

    def time_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0)

    def wait_until(self, what: str, done: Callable[[], object]) -> None:
        while not done():
            if not self.time_left():
                raise TimedOut(f"ran out of time waiting until {what}")
            time.sleep(0.01)

    def start(
        self, command: Command, variables: Mapping[str, str] | None = None
    ) -> Process:
        log = self.directory / f"{len(self.processes)}-{Path(command[0]).name}.log"
        self.processes.append(Process(self, command, variables or {}, log))
        return self.processes[-1]

    def gputrail(self, *arguments: str | Path) -> list[str | Path]:
        return [self.machine.binaries / "gputrail", *arguments]

    def report(self, trace: str | Path) -> Json:
        text = self.start(self.gputrail("report", trace, "--json")).finish()
        (self.directory / f"{trace}.json").write_text(text)
        report: Json = json.loads(text)
        return report

    def close(self) -> None:
        for process in self.processes:
            process.kill()
        for process in self.processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.child.wait(1)
