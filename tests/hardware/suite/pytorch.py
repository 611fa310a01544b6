"""Traces of the transformer's decode, against torch.profiler's of the same work."""

from __future__ import annotations

from .compare import column, expect_on_the_clock, expect_profile
from .program import TRACE, Program, decode, dormant, recorded
from .trial import Case, Skipped, Trial, require

PROFILE = "profile.json"


def whole_run(trial: Trial, steps: str) -> str:
    """CUPTI takes one client, so each has a process of its own."""
    ours = recorded(trial, decode(trial))
    ours.do(f"open; push decode; {steps}; pop")
    ours.finish()
    theirs = Program(trial, decode(trial))
    theirs.do(f"profile; open; {steps}; export {PROFILE}")
    theirs.finish()
    report = trial.report(TRACE)
    found = expect_profile(trial.machine, report, trial.directory / PROFILE)
    expect_on_the_clock(report, ours.ledger)
    # On ROCm, PyTorch may link the older ROCTx library, which tells the sdk nothing.
    if trial.machine.is_cuda:
        require(column(report["ranges"])["decode"], "PyTorch's range has no work")
    return found


def handover(trial: Trial) -> str:
    """Both in one process: each must work after the other."""
    steps = "eager 10; graph 10"
    program = dormant(trial, decode(trial))
    program.do("open; capture")
    with program.captured("before.pftrace"):
        program.do(steps)
    program.do(f"profile; {steps}; export {PROFILE}")
    profile = trial.directory / PROFILE
    found = expect_profile(trial.machine, trial.report("before.pftrace"), profile)
    with program.captured("after.pftrace"):
        program.do(steps)
    program.finish()
    after = trial.report("after.pftrace")
    # Some releases of torch.profiler stay subscribed, which gputrail must then say.
    if "holds CUPTI" in program.process.errors() and not after["kernels"]:
        return f"{found}; torch.profiler then keeps CUPTI, and gputrail says so"
    expect_profile(trial.machine, after, profile)
    expect_on_the_clock(after, program.ledger)
    return found


def replay(trial: Trial) -> str:
    """Stands in for the other cases on the simulators, where PyTorch has no GPU."""
    machine = trial.machine
    if not machine.profile:
        raise Skipped("no --profile to replay")
    simulator = machine.binaries / "gputrail-sim"
    recorded(trial, [simulator, "replay", machine.profile, "--speed", "max"]).finish()
    return expect_profile(machine, trial.report(TRACE), machine.profile)


CASES = [
    Case("pytorch/eager", 60, lambda trial: whole_run(trial, "eager 50")),
    Case("pytorch/graph", 60, lambda trial: whole_run(trial, "capture; graph 50")),
    Case("pytorch/handover", 45, handover),
]
REPLAY = Case("pytorch/replay", 60, replay)
