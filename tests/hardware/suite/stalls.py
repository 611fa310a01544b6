"""Real stalls of a Python server with no ranges, which `watch` must save and explain."""

from __future__ import annotations

import importlib.util
from dataclasses import dataclass
from functools import partial

from .lookback import incidents
from .program import decode, watched
from .trial import Case, Json, Skipped, Trial, require

NEAR_NS = 900_000_000


@dataclass(frozen=True)
class Expected:
    side: str
    # Any of these.
    reasons: tuple[str, ...]
    # Part of the name of the call or kernel, or of a function on the stack.
    place: str
    rank: int = 0


def places(stall: Json) -> str:
    functions = [frame["function"] for frame in stall["stack"] or []]
    return " ".join([stall["cause"] or "", *functions]).lower()


def explained(name: str, trial: Trial, in_whole_graphs: bool = False) -> str:
    expected = EXPECTED[name]
    ranks = expected.rank + 1
    if trial.machine.is_simulated and (ranks > 1 or name == "triton"):
        raise Skipped("it needs a GPU")
    if name == "triton" and importlib.util.find_spec("triton") is None:
        raise Skipped("Triton is not installed")
    if in_whole_graphs and not trial.machine.is_cuda:
        raise Skipped("only CUPTI records a graph whole")
    options = ["--after", "200ms", "--cooldown", "0"]
    opening = "open"
    if in_whole_graphs:
        options += ["--graphs", "whole"]
        opening += "; capture"
    program = watched(trial, [*decode(trial), str(ranks)], *options)
    program.do(f"{opening}; stall {name}")
    began = program.ledger.facts["stall_began_ns"]
    reports = incidents(program)
    if in_whole_graphs:
        has_graphs = any(report["graphs"] for report in reports)
        require(has_graphs, f"none of {len(reports)} incidents holds a whole graph")
    stalls = [stall for report in reports for stall in report["stalls"]]
    # Loading the model, getting the stall ready and exiting may count as stalls too.
    near = [found for found in stalls if abs(found["start_ns"] - began) < NEAR_NS]
    require(near, f"it was not found, among {len(stalls)} stalls")
    stall = max(near, key=lambda found: int(found["duration_ns"]))
    is_right = (
        (stall["rank"], stall["side"]) == (expected.rank, expected.side)
        and stall["reason"] in expected.reasons
        and expected.place in places(stall)
    )
    require(is_right, f"the reason is {stall['reason']}, in: {stall['sentence']}")
    return str(stall["sentence"])


# By their functions in programs/stalls.py.
EXPECTED = {
    "collection": Expected("host", ("gc",), "trim_sessions"),
    "gil": Expected("host", ("gil",), "hold_the_gil"),
    "allocation": Expected("host", ("api_call",), "alloc"),
    # Triton compiles in Python and C++, and waits for an assembler and a C compiler.
    "triton": Expected("host", ("running", "io", "lock"), "compile_and_launch"),
    "kernel": Expected("gpu", ("kernel",), "spin"),
    "late_rank": Expected("host", ("sleep",), "fall_behind", rank=1),
}

CASES = [
    *(
        Case(f"stalls/{name.replace('_', '-')}", 45, partial(explained, name))
        for name in EXPECTED
    ),
    Case(
        "stalls/whole-graphs",
        45,
        partial(explained, "allocation", in_whole_graphs=True),
    ),
]
