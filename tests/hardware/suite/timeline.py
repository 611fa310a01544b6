"""Traces of whole runs and of sessions, against the workload's ledger."""

from __future__ import annotations

from functools import partial

from .compare import CLOCK_SLACK_NS, expect_ledger, own_kernels
from .program import TRACE, Ledger, Program, dormant, recorded, workload
from .trial import Case, Json, Trial, require


def expect_recorded(program: Program) -> tuple[Json, str]:
    program.finish()
    require(not program.complaints(), " / ".join(program.complaints()))
    report = program.trial.report(TRACE)
    return report, expect_ledger(program.trial.machine, report, program.ledger)


def record(trial: Trial, commands: str) -> tuple[Json, Ledger, str]:
    program = recorded(trial, workload(trial))
    program.do(f"open; {commands}")
    report, totals = expect_recorded(program)
    return report, program.ledger, totals


def matching(name: str, commands: str) -> Case:
    return Case(f"timeline/{name}", 20, lambda trial: record(trial, commands)[2])


def streams(trial: Trial) -> str:
    spins = "; ".join(f"spin 300000 {stream}" for stream in range(3))
    report, ledger, _ = record(trial, f"{spins}; sync")
    spun = own_kernels(report, "time_ns")["spin"]
    ratio = spun / ledger.tables["nanoseconds"]["spin"]
    require(0.99 < ratio < 1.05, f"kernels took {ratio:.3f} of their own measure")
    overlap = spun / report["gpus"][0]["busy_ns"]
    require(overlap > 1.3, "kernels on three streams ran one at a time")
    return f"{overlap:.1f} kernels at once, for {ratio:.4f} of their own measure"


def expect_slow_kernel(report: Json, ledger: Ledger) -> str:
    """The ledger's last step must be a stall, between its launch and the wait for it."""
    stalls = [stall for stall in report["stalls"] if stall["cause"] == "spin"]
    require(stalls, f"the slow kernel is no stall: {report['stalls']}")
    start, length = stalls[0]["start_ns"], stalls[0]["duration_ns"]
    after = start - ledger.facts["launched_ns"]
    before = ledger.facts["finished_ns"] - start - length
    found = f"it starts {after / 1e3:.0f} us after its launch"
    found += f", and ends {before / 1e3:.0f} us before the wait does"
    require(min(after, before) > -CLOCK_SLACK_NS, found)
    return found


def clock(trial: Trial) -> str:
    report, ledger, _ = record(trial, "steps 30 2000; steps 1 500000")
    return expect_slow_kernel(report, ledger)


def fork(trial: Trial) -> str:
    program = recorded(trial, workload(trial))
    # The mark loads the library. Only a child forked before the GPU is open can use it.
    program.do("mark loaded; fork 30", children=1)
    program.do("open; tick 100; fork; tick 100; fork; sync")
    report, totals = expect_recorded(program)
    pids = {gpu["pid"] for gpu in report["gpus"]}
    require(len(pids) == 2, f"{len(pids)} processes have GPU work, not 2")
    return totals


def sessions(count: int, inside: str, trial: Trial) -> str:
    program = dormant(trial, workload(trial))
    program.do("open; capture 10")
    for index in range(count):
        program.do("push outside; tick 50; replay 2; pop; sync; sleep 300")
        with program.captured(f"{index}.pftrace"):
            program.do(f"push inside; tick {100 + index}; {inside}; pop")
            program.do("replay 3; transfers 2 65536; sync")
        report = trial.report(f"{index}.pftrace")
        totals = expect_ledger(trial.machine, report, program.ledger)
    program.do("tick 50; sync")
    program.finish()
    return totals


NESTED = "push outer; tick 3; push inner; tick 5; mark here; pop; tick 7; pop; tick 11"

CASES = [
    matching("eager", "push all; tick 5000; pop; sync"),
    matching("graph", "capture 100; push all; replay 50; pop; sync"),
    Case("timeline/streams", 20, streams),
    matching("copies", "transfers 10 4096; transfers 10 2097152; sync"),
    matching("ranges", f"{NESTED}; threads 4 500; sync"),
    Case("timeline/clock", 20, clock),
    matching("exit", "spin 200000; tick 10"),
    matching("reset", "tick 100; sync; reset"),
    Case("timeline/fork", 30, fork),
    Case("sessions/late", 30, partial(sessions, 1, "replay 5")),
    Case("sessions/repeated", 40, partial(sessions, 4, "node 5")),
    # Apart, since CUPTI before 13.1 Update 1 is known to give these graphs wrong ids.
    Case("sessions/graphs", 30, partial(sessions, 2, "replay 5")),
]
