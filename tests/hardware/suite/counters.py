"""Per-kernel counters, periodic samples and thread trace."""

from __future__ import annotations

from .compare import same
from .program import Program, recorded, workload
from .timeline import expect_recorded
from .trial import Case, Json, Skipped, Trial, require

# gputrail's words for a machine that does not allow it.
NOT_ALLOWED = ["need a privilege", "holds this GPU's counters", "between two forms"]


def run(trial: Trial, commands: str, *options: str) -> tuple[Program, Json]:
    program = recorded(trial, workload(trial), *options)
    program.do(f"open; {commands}; sync")
    for line in program.complaints():
        if any(words in line for words in NOT_ALLOWED):
            raise Skipped(line)
    return program, expect_recorded(program)[0]


def counters_by_kernel(report: Json) -> dict[str, list[Json]]:
    return {row["name"]: row.get("counters", []) for row in report["top_kernels"]}


def values(trial: Trial) -> str:
    """Each launch has its own size, so a value on the wrong kernel shows."""
    machine = trial.machine
    name = machine.block_counter()
    launches = "tick 1 3; node 1 500; tick 1 40; spin 1000; node 1 7"
    filters = ["--kernel", "tick", "--kernel", "node", "--in-range", "measured"]
    commands = f"tick 1 900; push measured; {launches}; pop"
    program, report = run(trial, commands, "--counters", name, *filters)
    found = counters_by_kernel(report)
    require(not found["spin"], "a kernel outside the filter was measured")
    waves = program.ledger.facts["block_waves"]
    for kernel, blocks in {"tick": (3, 40), "node": (7, 500)}.items():
        low, high = (machine.block_counter_value(count, waves) for count in blocks)
        require(found[kernel], f"{kernel} has no {name}")
        row = {key: found[kernel][0][key] for key in ["count", "min", "max"]}
        same(f"{kernel}'s values", row, {"count": 2, "min": low, "max": high})
    return f"{name} is exact on 4 kernels"


def defaults(trial: Trial) -> str:
    """They need replay on NVIDIA, and must leave a capture and a graph unharmed."""
    commands = "tick 8 100; capture 5; replay 2; tick 8 100"
    _, report = run(trial, commands, "--counters", "default", "--kernel", "tick")
    found = counters_by_kernel(report)["tick"]
    require(len(found) >= 8, f"only {len(found)} counters have values")
    # On AMD, the passes of a large set take turns.
    if trial.machine.is_cuda:
        # The warm-up launches one too.
        require(max(row["count"] for row in found) == 17, "not every launch has values")
    return f"{len(found)} counters"


def samples(trial: Trial) -> str:
    machine = trial.machine
    busy = "gr__cycles_active" if machine.is_cuda else "GRBM_GUI_ACTIVE"
    # Setting up the counters can take seconds, and the program does not wait for it.
    rounds = "; ".join(["spin 300000; sync; sleep 300"] * 2)
    if not machine.is_simulated:
        rounds = f"sleep 4000; {rounds}"
    _, report = run(trial, rounds, "--sample", "default", "--sample-period", "5ms")
    rows = [row for row in report["samples"] if row["name"].startswith(busy)]
    require(rows and rows[0]["count"] >= 20, f"{busy} has too few samples: {rows}")
    found = "{count} of {name}, from {min:.0f} to {max:.0f}".format(**rows[0])
    # The simulators' values do not follow the load.
    follows = machine.is_simulated or rows[0]["min"] < rows[0]["max"] / 2
    require(rows[0]["max"] > 0 and follows, f"they do not follow the load: {found}")
    return found


def thread_trace(trial: Trial) -> str:
    """The span outlasts the program, so the data must be saved at exit."""
    _, report = run(trial, "tick 20 2000", "--thread-trace", "5-1000")
    require(len(report["thread_traces"]) == 1, "the timeline does not mark it")
    files = trial.directory / "trace.thread-trace"
    sizes = [
        sum(file.stat().st_size for file in files.glob(pattern))
        for pattern in ["*.att", "*.out"]
    ]
    found = "{} bytes of instructions and {} of code".format(*sizes)
    require(all(sizes), found)
    return found


CASES = [
    Case("counters/values", 40, values),
    Case("counters/defaults", 40, defaults),
    Case("counters/samples", 30, samples, locks_clocks=True),
]
THREAD_TRACE = Case("counters/thread-trace", 30, thread_trace)
