"""The ways in which a timed program runs. Each shows that its tool was really on."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path

from .machine import INJECTION_VARIABLES, Machine
from .program import Program, dormant
from .trial import Command, Json, Trial, require


@dataclass(frozen=True)
class Mode:
    """With no tool. Its subclasses add one."""

    name: str

    def start(self, trial: Trial, command: Command) -> Program:
        return Program(trial, command)

    def prepare(self, program: Program, work: str) -> None:
        """Runs once the program is ready for `work`."""

    def turn(self, program: Program, work: str) -> list[int]:
        return program.do(work)

    def verify(self, program: Program) -> int:
        """Gives the records that were lost, since a tool that drops some is cheaper."""
        return 0


class Dormant(Mode):
    def start(self, trial: Trial, command: Command) -> Program:
        return dormant(trial, command)

    def verify(self, program: Program) -> int:
        maps = Path(f"/proc/{program.pid()}/maps").read_text()
        require("libgputrail.so" in maps, f"{self.name}: the library was not loaded")
        return 0


class AfterCapture(Dormant):
    """CUPTI is known to leave some of its cost behind."""

    def prepare(self, program: Program, work: str) -> None:
        with program.captured("capture.pftrace"):
            program.do(work)
        lost(self, program.trial.report("capture.pftrace"))


class Profiler(Mode):
    """It runs for one turn at a time, since it stops by itself once its buffers are full."""

    def turn(self, program: Program, work: str) -> list[int]:
        return program.do(f"profile; {work}; export")

    def verify(self, program: Program) -> int:
        program.do("profile; graph 1; export profile.json")
        profile = json.loads((program.trial.directory / "profile.json").read_text())
        kinds = {event.get("cat") for event in profile["traceEvents"]}
        require("kernel" in kinds, f"{self.name}: no kernel was recorded")
        return 0


@dataclass(frozen=True)
class Traced(Mode):
    graphs: str = "nodes"

    @property
    def trace(self) -> str:
        return f"{self.name.replace(' ', '-')}.pftrace"

    @property
    def options(self) -> list[str]:
        return ["--graphs", self.graphs] if self.graphs != "nodes" else []

    def check(self, report: Json) -> int:
        """Eager steps give kernels at either level, so they alone prove too little."""
        is_right = (report["graphs"] > 0) == (self.graphs == "whole")
        require(is_right, f"{self.name}: {report['graphs']} graphs were recorded whole")
        return lost(self, report)


class Recorded(Traced):
    def start(self, trial: Trial, command: Command) -> Program:
        record = trial.gputrail("record", "-o", self.trace, *self.options)
        return Program(trial, [*record, "--", *command])

    def verify(self, program: Program) -> int:
        program.finish()
        return self.check(program.trial.report(self.trace))


class Watched(Traced):
    def start(self, trial: Trial, command: Command) -> Program:
        # The pauses between turns look like stalls, and saving them would disturb the others.
        options = ["-o", f"incidents-{self.graphs}", "--cooldown", "24h", *self.options]
        return Program(trial, trial.gputrail("watch", *options, "--", *command))

    def verify(self, program: Program) -> int:
        return self.check(program.snapshot(self.trace))


class Floor(Traced):
    """programs/floor.c"""

    def start(self, trial: Trial, command: Command) -> Program:
        machine = trial.machine
        tool = machine.built / "floor.so"
        require(tool.exists(), "the floor was not built")
        variables = {
            name: str(tool) for name in INJECTION_VARIABLES if "NVTX" not in name
        }
        variables["FLOOR_GRAPHS"] = self.graphs
        variables["FLOOR_CUPTI"] = os.fspath(machine.cupti() or "libcupti.so")
        return Program(trial, command, variables)

    def verify(self, program: Program) -> int:
        program.trial.wait_until(
            f"{self.name} gets records",
            lambda: "floor: records arrive" in program.process.errors(),
        )
        return 0


def lost(mode: Mode, report: Json) -> int:
    require(report["kernels"], f"{mode.name}: no kernel was recorded")
    return int(report["lost"])


NO_TOOL = Mode("no tool")
# What it differs by from the first is the noise.
NO_TOOL_AGAIN = Mode("no tool again")
WATCH_NODES = Watched("watch nodes")


def all_modes(machine: Machine) -> list[Mode]:
    modes = [
        NO_TOOL,
        NO_TOOL_AGAIN,
        Dormant("dormant"),
        AfterCapture("after a capture"),
    ]
    # Only CUPTI can trace a graph as a whole.
    for graphs in ["nodes", "whole"] if machine.is_cuda else ["nodes"]:
        modes += [
            Floor(f"floor {graphs}", graphs),
            Watched(f"watch {graphs}", graphs),
            Recorded(f"record {graphs}", graphs),
        ]
    return modes if machine.is_simulated else [*modes, Profiler("torch.profiler")]
