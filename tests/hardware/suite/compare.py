"""Holds a trace's report against a program's ledger, or against torch.profiler's trace."""

from __future__ import annotations

import gzip
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from .machine import Machine
from .program import Ledger
from .trial import Json, require

# HIP's own kernels, which a program does not launch.
BUILT_IN = "__amd_rocclr_"
COUNTED_CALLS = ["LaunchKernel", "GraphLaunch", "MemcpyAsync", "MemsetAsync"]
# The vendors interpolate GPU times onto the host's clock.
CLOCK_SLACK_NS = 200_000


def column(rows: Iterable[Json], key: str = "count") -> Counter[str]:
    return Counter({row["name"]: row.get(key, 0) for row in rows})


def same(what: str, traced: Mapping[str, int], expected: Mapping[str, int]) -> None:
    differences = [
        f"{name[:60]}: {traced.get(name, 0)}, not {expected.get(name, 0)}"
        for name in sorted({*traced, *expected})
        if traced.get(name, 0) != expected.get(name, 0)
    ]
    require(not differences, f"{what} differ: {'; '.join(differences[:4])}")


def own_kernels(report: Json, key: str = "count") -> Counter[str]:
    rows = report["top_kernels"]
    return column((row for row in rows if not row["name"].startswith(BUILT_IN)), key)


def expect_whole(report: Json) -> None:
    require(not report["lost"], f"records were lost: {report['losses']}")
    require(not report["warnings"], f"the report warns: {report['warnings']}")


def expect_on_the_clock(report: Json, ledger: Ledger) -> None:
    early = ledger.began - report["start_ns"]
    late = report["start_ns"] + report["duration_ns"] - ledger.ended
    require(early < CLOCK_SLACK_NS, f"the trace starts {early} ns before the work")
    require(late < CLOCK_SLACK_NS, f"the trace ends {late} ns after the work")


def expect_ledger(machine: Machine, report: Json, ledger: Ledger) -> str:
    tables = ledger.tables
    require(tables["kernels"], "the program launched nothing")
    require(report["simulated"] == machine.is_simulated, "it is another GPU's trace")
    same("kernels", own_kernels(report), tables["kernels"])
    same("bytes", column(report["transfers"], "bytes"), tables["bytes"])
    # HIP may carry out one call in several pieces, or add some with no size.
    if machine.is_cuda:
        same("transfers", column(report["transfers"]), tables["transfers"])
    calls = column(report["api"])
    counted = {name: calls[machine.vendor + name] for name in COUNTED_CALLS}
    same("calls", counted, tables["calls"])
    # Work gets its range through its call, so this checks correlation too.
    same("the ranges' kernels", column(report["ranges"]), tables["ranges"])
    expect_whole(report)
    expect_on_the_clock(report, ledger)
    return totals(report)


def totals(report: Json) -> str:
    keys = ["kernels", "copies", "memsets", "api_calls"]
    found = (f"{report[key]} {key.removeprefix('api_')}" for key in keys if report[key])
    return ", ".join(found)


def function_name(signature: str, known: Collection[str]) -> str:
    """The first of our bare names that stands for a function in the signature."""
    if signature.startswith("_Z"):
        # torch.profiler could not demangle it. Each name in it follows its length.
        places = ((signature.find(f"{len(name)}{name}"), name) for name in known)
        found = [name for place, name in sorted(places) if place >= 0]
    else:
        found = re.findall(r"([^\s:<>(),*&]+)\s*(?:[<(\[]|$)", signature)
    return next((name for name in [signature, *found] if name in known), signature)


def expect_profile(machine: Machine, report: Json, profile: Path) -> str:
    with (gzip.open if profile.suffix == ".gz" else open)(profile, "rb") as file:
        events = json.load(file)["traceEvents"]

    def of(category: str) -> list[Json]:
        return [event for event in events if event.get("cat") == category]

    # A row's name is the function's, and then what tells it from its namesakes.
    ours = Counter[str]()
    for label, count in own_kernels(report).items():
        ours[re.split("[< ]", label)[0].rpartition("::")[2]] += count
    kernels = [
        event for event in of("kernel") if not event["name"].startswith(BUILT_IN)
    ]
    require(kernels, "torch.profiler saw no kernel")
    theirs = Counter[str]()
    for signature, count in Counter(event["name"] for event in kernels).items():
        theirs[function_name(signature, ours)] += count
    same("kernels", ours, theirs)
    # On AMD the two disagree by design on what is a copy and what a kernel.
    if machine.is_cuda:
        transfers = {"copies": len(of("gpu_memcpy")), "memsets": len(of("gpu_memset"))}
        same("transfers", {key: report[key] for key in transfers}, transfers)
    their_time = 1000 * sum(float(event["dur"]) for event in kernels)
    ratio = sum(own_kernels(report, "time_ns").values()) / their_time
    # They are two runs, between which the GPU's clocks may change.
    require(2 / 3 < ratio < 3 / 2, f"kernel time is {ratio:.2f} of torch.profiler's")
    expect_whole(report)
    return f"{len(kernels)} kernels of {len(ours)} names; {ratio:.3f} of its time"
