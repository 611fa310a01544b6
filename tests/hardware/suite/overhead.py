"""Times loops under each mode. A figure never fails a case, but a mode that is not on does.

Every mode has a process of its own, and they take turns on the GPU, in a new order each
round. So a GPU that warms up or a neighbour that comes and goes weighs on all alike.
"""

from __future__ import annotations

import json
import random
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from .modes import NO_TOOL, NO_TOOL_AGAIN, WATCH_NODES, Mode, Profiler, all_modes
from .program import Program, decode, workload
from .trial import Case, Command, Failed, Trial, require

MIN_ROUNDS = 3
# Of a turn's timings, this share is its warm-up.
WARM_UP = 0.2
# Over this much of the larger model's step, `watch` should trace whole graphs by default.
NODES_LIMIT = 0.01

# The mean of each turn in nanoseconds: by mode, then by loop, then by round.
Means = dict[str, dict[str, list[float]]]


@dataclass(frozen=True)
class Change:
    """Against no tool in the same round: the mean over rounds, and its standard error.

    A turn is shorter than the time between two flushes, so a median would hide their cost.
    """

    mean: float
    error: float

    @staticmethod
    def of(means: Means, mode: Mode, loop: str) -> Change:
        bases = means[NO_TOOL.name][loop]
        usual = statistics.mean(bases)
        pairs = zip(means[mode.name][loop], bases)
        changes = [(mean - base) / usual for mean, base in pairs]
        error = statistics.stdev(changes) / len(changes) ** 0.5
        return Change(statistics.mean(changes), error)

    def __str__(self) -> str:
        return f"{self.mean:+.2%} +-{self.error * 100:.2f}"


class Contest:
    """The modes that still run. One that fails drops out, so the others' figures are not lost."""

    def __init__(self, trial: Trial, modes: list[Mode], command: Command) -> None:
        self.programs = {mode: mode.start(trial, command) for mode in modes}
        self.failures: list[str] = []

    @contextmanager
    def attempt(self, mode: Mode) -> Iterator[Program]:
        try:
            yield self.programs[mode]
        except Failed as why:
            if mode == NO_TOOL:
                raise
            self.failures.append(f"{mode.name} failed: {why}")
            self.programs.pop(mode).process.kill()

    def prepare(self, opening: str, work: str) -> None:
        # All load at once, which takes longer than any other part.
        for program in self.programs.values():
            program.begin(opening)
        for mode in list(self.programs):
            with self.attempt(mode) as program:
                program.end()
                mode.prepare(program, work)

    def run_rounds(self, loops: dict[str, str], seconds: float) -> Means:
        means: Means = {
            mode.name: {loop: [] for loop in loops} for mode in self.programs
        }
        shuffler = random.Random(0)
        deadline = time.monotonic() + seconds
        rounds = 0
        while rounds < MIN_ROUNDS or time.monotonic() < deadline:
            rounds += 1
            for loop, work in loops.items():
                for mode in shuffler.sample(list(self.programs), len(self.programs)):
                    with self.attempt(mode) as program:
                        timings = mode.turn(program, work)
                        counted = timings[int(len(timings) * WARM_UP) :]
                        means[mode.name][loop].append(statistics.mean(counted))
        return means

    def verify(self) -> dict[Mode, int]:
        """Gives the records that each mode lost."""
        lost = {}
        for mode in list(self.programs):
            with self.attempt(mode) as program:
                lost[mode] = mode.verify(program)
        return lost


def table(means: Means, lost: dict[Mode, int], loops: list[str]) -> list[str]:
    def row(name: str, cells: list[str]) -> str:
        return f"{name:16}" + "".join(f"{cell:>19}" for cell in cells)

    base = means[NO_TOOL.name]
    times = [f"{statistics.mean(base[loop]) / 1e3:.2f} us" for loop in loops]
    lines = [row(f"{len(base[loops[0]])} rounds", loops), row(NO_TOOL.name, times)]
    for mode, count in lost.items():
        if mode != NO_TOOL:
            changes = [str(Change.of(means, mode, loop)) for loop in loops]
            lines.append(row(mode.name, changes) + (f"  {count} lost" if count else ""))
    return lines


def verdict(means: Means) -> str:
    """Whether watching each node of a graph is cheap enough to stay the default."""
    loops = ["graph", "ahead"]
    loop = max(loops, key=lambda loop: Change.of(means, WATCH_NODES, loop).mean)
    cost = Change.of(means, WATCH_NODES, loop)
    noise = max(2 * cost.error, abs(Change.of(means, NO_TOOL_AGAIN, loop).mean))
    if abs(cost.mean - NODES_LIMIT) <= noise:
        side = f"within the noise ({noise:.2%}) of"
    else:
        side = "over" if cost.mean > NODES_LIMIT else "under"
    return f"watching nodes costs {cost.mean:+.2%}, which is {side} {NODES_LIMIT:.0%}"


def compare(
    trial: Trial,
    modes: list[Mode],
    command: Command,
    opening: str,
    loops: dict[str, str],
    seconds: float,
    decides: bool = False,
) -> str:
    contest = Contest(trial, modes, command)
    contest.prepare(opening, "; ".join(loops.values()))
    # The simulators' figures mean nothing, and on a slow machine half the time is enough.
    seconds = 0 if trial.machine.is_simulated else min(seconds, trial.time_left() / 2)
    means = contest.run_rounds(loops, seconds)
    (trial.directory / "means.json").write_text(json.dumps(means))
    lost = contest.verify()
    lines = table(means, lost, list(loops))
    if decides and WATCH_NODES in lost and NO_TOOL_AGAIN in lost:
        lines.append(verdict(means))
    text = "\n".join([*contest.failures, *lines])
    require(not contest.failures, text)
    return text


def time_launches(trial: Trial) -> str:
    modes = [
        mode
        for mode in all_modes(trial.machine)
        if not isinstance(mode, Profiler) and not mode.name.endswith("whole")
    ]
    loops = {"launch": "time 100 50"}
    return compare(trial, modes, workload(trial), "open", loops, 3)


def time_decode(model: str, seconds: float, trial: Trial) -> str:
    steps = 2 if trial.machine.is_simulated else 15
    loops = {loop: f"{loop} {steps}" for loop in ["eager", "graph", "ahead"]}
    opening = f"open {model}; capture; graph 3"
    modes = all_modes(trial.machine)
    decides = model == "8b" and trial.machine.is_cuda
    return compare(trial, modes, decode(trial), opening, loops, seconds, decides)


CASES = [
    Case("time/pytorch/8b", 130, partial(time_decode, "8b", 50), "timed"),
    Case("time/pytorch/0.6b", 90, partial(time_decode, "0.6b", 25), "timed"),
    Case("time/native/launch", 40, time_launches, "timed"),
]
