"""Drives workload.cc or decode.py under one of gputrail's modes."""

from __future__ import annotations

import importlib.util
import json
import signal
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from .machine import SOURCES
from .trial import Command, Json, Trial, require

TRACE = "trace.pftrace"


def boot_time() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


@dataclass
class Ledger:
    """What a program says that it did, and between which times."""

    began: int = field(default_factory=boot_time)
    ended: int = 0
    tables: defaultdict[str, Counter[str]] = field(
        default_factory=lambda: defaultdict(Counter)
    )
    facts: dict[str, int] = field(default_factory=dict)

    def add(self, account: Json) -> list[int]:
        """Gives the account's timings."""
        self.facts.update(account.pop("facts"))
        timings: list[int] = account.pop("timings")
        for table, rows in account.items():
            self.tables[table].update(rows)
        self.ended = boot_time()
        return timings


def workload(trial: Trial) -> Command:
    program = trial.machine.built / "workload"
    require(program.exists(), "the workload was not built")
    return [program]


def decode(trial: Trial) -> Command:
    machine = trial.machine
    if machine.is_simulated:
        device = str(machine.built / "simulated.so")
    else:
        require(importlib.util.find_spec("torch"), f"{sys.executable} has no PyTorch")
        device = "cuda"
    return [sys.executable, "-B", SOURCES / "programs/decode.py", device]


class Program:
    def __init__(
        self, trial: Trial, command: Command, variables: Mapping[str, str] | None = None
    ) -> None:
        self.trial, self.ledger = trial, Ledger()
        self.process = trial.start(command, variables)

    def do(self, commands: str, children: int = 0) -> list[int]:
        """Runs the commands, which `;` separates, and gives their timings."""
        self.begin(commands)
        return self.end(children)

    def begin(self, commands: str) -> None:
        """The first half of `do`, which does not wait."""
        for command in [*commands.split(";"), "account"]:
            self.process.send(command.strip())

    def end(self, children: int = 0) -> list[int]:
        for _ in range(children):
            self.ledger.add(self.account())
        return self.ledger.add(self.account())

    def account(self) -> Json:
        # PyTorch and the vendors' libraries print too.
        while not (line := self.process.line()).startswith("{"):
            pass
        account: Json = json.loads(line)
        return account

    def pid(self) -> str:
        return str(self.ledger.facts["pid"])

    def finish(self) -> None:
        self.process.finish()
        self.ledger.ended = boot_time()

    def complaints(self) -> list[str]:
        """What gputrail said, apart from where its files are."""
        usual = ("gputrail: wrote ", "gputrail: the thread trace is in ")
        lines = self.process.errors().splitlines()
        ours = (line for line in lines if line.startswith("gputrail: "))
        return [line for line in ours if not line.startswith(usual)]

    def sessions(self) -> int:
        """Needs INJECTION_VERBOSE."""
        counts = self.process.errors().split("gputrail: sessions recording: ")[1:]
        return int(counts[-1][:1] or 0) if counts else 0

    @contextmanager
    def captured(self, trace: str) -> Iterator[None]:
        """A session around the block, whose work alone is then in the ledger."""
        trial, began = self.trial, boot_time()
        command = trial.gputrail("capture", self.pid(), "-d", "60s", "-o", trace)
        capture = trial.start(command)
        trial.wait_until(
            "the session starts", lambda: self.sessions() or capture.has_ended()
        )
        require(not capture.has_ended(), f"capture ended: {capture.last_words()}")
        self.ledger = Ledger(began, facts=self.ledger.facts)
        yield
        capture.child.send_signal(signal.SIGINT)
        capture.finish()
        trial.wait_until("the session ends", lambda: not self.sessions())

    def snapshot(self, trace: str) -> Json:
        trial = self.trial
        trial.start(trial.gputrail("snapshot", self.pid(), "-o", trace)).finish()
        self.ledger.ended = boot_time()
        return trial.report(trace)


def dormant(trial: Trial, command: Command) -> Program:
    variables = {**trial.machine.injection(), "INJECTION_VERBOSE": "1"}
    return Program(trial, command, variables)


def recorded(trial: Trial, command: Command, *options: str) -> Program:
    record = trial.gputrail("record", "-o", TRACE, *options, "--", *command)
    return Program(trial, record)


def watched(trial: Trial, command: Command, *options: str) -> Program:
    watch = trial.gputrail("watch", "-o", "incidents", *options, "--", *command)
    return Program(trial, watch)
