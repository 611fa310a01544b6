"""Times loops under each mode. A figure never fails a case, but a mode that is not on does."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from .program import TRACE, Program, decode, recorded, watched, workload
from .trial import Case, Command, Trial, require

MODES = ["none", "dormant", "recording", "lookback", "torch.profiler"]
# Each loop's command, by its name in the table.
NATIVE = {"launch": "time 5000 50"}
PYTORCH = {"launch": "launches 2000", "decode": "eager 1000", "graph": "graph 2000"}

# With no tool, in nanoseconds, by command.
medians: dict[str, int] = {}


def start(trial: Trial, mode: str, command: Command) -> Program:
    if mode == "recording":
        return recorded(trial, command)
    if mode == "lookback":
        return watched(trial, command)
    variables = trial.machine.injection() if mode == "dormant" else None
    return Program(trial, command, variables)


def figures(mode: str, loop: str, timings: list[int]) -> str:
    # The first tenth is the warm-up.
    timings = sorted(timings[len(timings) // 10 :])
    median, tail = (timings[len(timings) * share // 100] for share in (50, 99))
    if mode == "none":
        medians[loop] = median
    has_base = mode != "none" and loop in medians
    change = f" ({median / medians[loop] - 1:+.0%})" if has_base else ""
    return f"p50 {median / 1e3:.2f}{change} p99 {tail / 1e3:.2f} us"


def expect_mode(program: Program, mode: str) -> str:
    """Says what was lost, since a tool that drops records is cheaper."""
    trial = program.trial
    if mode == "dormant":
        maps = Path(f"/proc/{program.pid()}/maps").read_text()
        require("libgputrail.so" in maps, "the library was not loaded")
    if mode == "lookback":
        report = program.snapshot(TRACE)
    elif mode == "recording":
        program.finish()
        report = trial.report(TRACE)
    else:
        return ""
    require(report["kernels"], "no kernel was recorded")
    return f"; {report['lost']} records lost" if report["lost"] else ""


def time_loops(
    command: Callable[[Trial], Command], loops: dict[str, str], mode: str, trial: Trial
) -> str:
    program = start(trial, mode, command(trial))
    program.do("open" if loops is NATIVE else "open; capture")
    if mode == "torch.profiler":
        # It is never stopped, which would take longer than the loops.
        program.do("profile")
    found = "\n".join(
        f"{name:6} {figures(mode, loop, program.do(loop))}"
        for name, loop in loops.items()
    )
    # On the simulators PyTorch runs on the CPU, and loads no tool.
    uses_gpu = loops is NATIVE or not trial.machine.is_simulated
    return found + (expect_mode(program, mode) if uses_gpu else "")


CASES = [
    Case(f"time/{name}/{mode}", seconds, partial(time_loops, *how, mode), "timed")
    for name, seconds, modes, how in [
        ("native", 20, MODES[:-1], (workload, NATIVE)),
        ("pytorch", 45, MODES, (decode, PYTORCH)),
    ]
    for mode in modes
]
