"""Times loops under each mode. A figure never fails a case, but a mode that is not on does.

Every mode has a process of its own, and they take turns on the GPU, in a new order each
round. So a GPU that warms up or a neighbour that comes and goes weighs on all alike.
"""

from __future__ import annotations

import json
import random
import statistics
import time
from dataclasses import dataclass
from functools import partial

from .modes import NO_TOOL, NO_TOOL_AGAIN, WATCH_NODES, Mode, Profiler, all_modes
from .program import Program, decode, workload
from .trial import Case, Command, Trial

MIN_ROUNDS = 3
# Of a turn's timings, this share is its warm-up.
WARM_UP = 0.2
# Over this much of the larger model's step, `watch` should trace whole graphs by default.
NODES_LIMIT = 0.01

# The mean of each turn in nanoseconds: by mode, then by loop, then by round.
Means = dict[str, dict[str, list[float]]]


@dataclass(frozen=True)
class Change:
    """Against no tool in the same round: the median over rounds, and its standard error."""

    median: float
    error: float

    @staticmethod
    def of(means: Means, mode: Mode, loop: str) -> Change:
        pairs = zip(means[mode.name][loop], means[NO_TOOL.name][loop])
        changes = [mean / base - 1 for mean, base in pairs]
        median = statistics.median(changes)
        deviation = statistics.median(abs(change - median) for change in changes)
        # For normal noise, the standard deviation is 1.48 median deviations, and a median
        # varies 1.25 times as much as a mean.
        return Change(median, 1.48 * 1.25 * deviation / len(changes) ** 0.5)

    def __str__(self) -> str:
        return f"{self.median:+.2%} +-{self.error * 100:.2f}"


def run_rounds(
    programs: dict[Mode, Program], loops: dict[str, str], seconds: float
) -> Means:
    means: Means = {mode.name: {loop: [] for loop in loops} for mode in programs}
    shuffler = random.Random(0)
    order = list(programs)
    deadline = time.monotonic() + seconds
    rounds = 0
    while rounds < MIN_ROUNDS or time.monotonic() < deadline:
        rounds += 1
        for loop, work in loops.items():
            shuffler.shuffle(order)
            for mode in order:
                timings = mode.turn(programs[mode], work)
                # The mean, since a median would hide a cost that comes now and then.
                mean = statistics.mean(timings[int(len(timings) * WARM_UP) :])
                means[mode.name][loop].append(mean)
    return means


def table(means: Means, lost: dict[Mode, int], loops: list[str]) -> list[str]:
    def row(name: str, cells: list[str]) -> str:
        return f"{name:16}" + "".join(f"{cell:>19}" for cell in cells)

    base = means[NO_TOOL.name]
    times = [f"{statistics.median(base[loop]) / 1e3:.2f} us" for loop in loops]
    lines = [row(f"{len(base[loops[0]])} rounds", loops), row(NO_TOOL.name, times)]
    for mode, count in lost.items():
        if mode != NO_TOOL:
            changes = [str(Change.of(means, mode, loop)) for loop in loops]
            lines.append(row(mode.name, changes) + (f"  {count} lost" if count else ""))
    return lines


def verdict(means: Means) -> str:
    """Whether watching each node of a graph is cheap enough to stay the default."""
    loops = ["graph", "ahead"]
    loop = max(loops, key=lambda loop: Change.of(means, WATCH_NODES, loop).median)
    cost = Change.of(means, WATCH_NODES, loop)
    noise = max(2 * cost.error, abs(Change.of(means, NO_TOOL_AGAIN, loop).median))
    if abs(cost.median - NODES_LIMIT) <= noise:
        side = f"within the noise ({noise:.2%}) of"
    else:
        side = "over" if cost.median > NODES_LIMIT else "under"
    return f"watching nodes costs {cost.median:+.2%}, which is {side} {NODES_LIMIT:.0%}"


def compare(
    trial: Trial,
    modes: list[Mode],
    command: Command,
    opening: str,
    loops: dict[str, str],
    seconds: float,
) -> tuple[Means, list[str]]:
    programs = {mode: mode.start(trial, command) for mode in modes}
    # All load at once, which takes longer than any other part.
    for program in programs.values():
        program.begin(opening)
    for mode, program in programs.items():
        program.end()
        mode.prepare(program, "; ".join(loops.values()))
    # The simulators' figures mean nothing, and on a slow machine half the time is enough.
    seconds = 0 if trial.machine.is_simulated else min(seconds, trial.time_left() / 2)
    means = run_rounds(programs, loops, seconds)
    (trial.directory / "means.json").write_text(json.dumps(means))
    lost = {mode: mode.verify(program) for mode, program in programs.items()}
    return means, table(means, lost, list(loops))


def time_launches(trial: Trial) -> str:
    modes = [
        mode
        for mode in all_modes(trial.machine)
        if not isinstance(mode, Profiler) and not mode.name.endswith("whole")
    ]
    loops = {"launch": "time 100 50"}
    return "\n".join(compare(trial, modes, workload(trial), "open", loops, 3)[1])


def time_decode(model: str, seconds: float, trial: Trial) -> str:
    steps = 2 if trial.machine.is_simulated else 15
    loops = {loop: f"{loop} {steps}" for loop in ["eager", "graph", "ahead"]}
    opening = f"open {model}; capture; graph 3"
    modes = all_modes(trial.machine)
    means, lines = compare(trial, modes, decode(trial), opening, loops, seconds)
    decides = model == "8b" and trial.machine.is_cuda
    return "\n".join([*lines, verdict(means)] if decides else lines)


CASES = [
    Case("time/pytorch/8b", 130, partial(time_decode, "8b", 50), "timed"),
    Case("time/pytorch/0.6b", 90, partial(time_decode, "0.6b", 25), "timed"),
    Case("time/native/launch", 40, time_launches, "timed"),
]
