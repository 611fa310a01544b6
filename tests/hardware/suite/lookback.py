"""The flight recorder: its window, its triggers and work that hangs."""

from __future__ import annotations

from pathlib import Path

from .compare import expect_ledger, expect_on_the_clock, own_kernels
from .program import Ledger, Program, watched, workload
from .timeline import expect_slow_kernel
from .trial import Case, Json, Trial, require


def saved(trial: Trial) -> list[Path]:
    return sorted((trial.directory / "incidents").glob("incident-*.pftrace"))


def incidents(program: Program) -> list[Json]:
    program.finish()
    trial = program.trial
    require(saved(trial), f"no incident was saved. {program.process.last_words()}")
    return [trial.report(path) for path in saved(trial)]


def window(trial: Trial) -> str:
    program = watched(trial, workload(trial), "--lookback", "2s")
    program.do("open; tick 500; sync; sleep 4000")
    program.ledger = Ledger(facts=program.ledger.facts)
    program.do("push recent; node 300; pop; transfers 1 65536; sync")
    report = program.snapshot("snapshot.pftrace")
    totals = expect_ledger(trial.machine, report, program.ledger)
    program.finish()
    require(not saved(trial), "an idle program gave an incident")
    return totals


def slow_kernel(trial: Trial) -> str:
    options = ["--trigger", "kernel:spin>300ms", "--after", "200ms"]
    program = watched(trial, workload(trial), *options)
    program.do("open; steps 50 2000; steps 1 500000")
    trial.wait_until("an incident is saved", lambda: saved(trial))
    reports = incidents(program)
    require(len(reports) == 1, f"{len(reports)} incidents were saved, not 1")
    require(reports[0]["triggers"], "the incident does not name its trigger")
    expect_ledger(trial.machine, reports[0], program.ledger)
    return expect_slow_kernel(reports[0], program.ledger)


def slow_step(trial: Trial) -> str:
    options = ["--trigger", "step", "--after", "200ms", "--cooldown", "200ms"]
    program = watched(trial, workload(trial), *options)
    program.do("open; steps 200 5000; steps 1 5000 700000; steps 300 5000")
    stalls = [stall for report in incidents(program) for stall in report["stalls"]]
    found = [stall for stall in stalls if stall["duration_ns"] > 600e6]
    require(found and found[0]["side"] == "host", f"no stall on the host: {stalls}")
    return str(found[0]["sentence"])


def hang(trial: Trial) -> str:
    """The kernel ends by itself, so that a failure leaves the GPU usable."""
    options = ["--trigger", "hang>1s", "--after", "200ms"]
    program = watched(trial, workload(trial), *options)
    program.do("open; steps 20 2000; push step; spin 4000000; node 3; sync; pop")
    report = incidents(program)[0]
    expect_on_the_clock(report, program.ledger)
    # CUPTI never gives the queued kernels again, so they may count as lost.
    require(report["lost"] <= 3, f"records were lost: {report['losses']}")
    unfinished = report["unfinished"]
    require(unfinished == 1, f"{unfinished} kernels are unfinished, not 1")
    require(own_kernels(report)["tick"] == 21, "the work before the hang is not whole")
    causes = [stall["cause"] for stall in report["stalls"] if not stall["ended"]]
    require(causes == ["spin"], f"the running kernel is not named: {report['stalls']}")
    return f"the running kernel is marked; {report['lost']} of 3 queued ones are lost"


CASES = [
    Case("lookback/window", 25, window),
    Case("lookback/slow-kernel", 20, slow_kernel),
    Case("lookback/slow-step", 25, slow_step),
    Case("lookback/hang", 25, hang),
]
