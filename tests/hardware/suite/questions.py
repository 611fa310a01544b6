"""What NVIDIA's documents leave open about CUPTI. The programs are in probes/."""

from __future__ import annotations

import os
import re
import signal
from dataclasses import replace
from functools import partial

from .trial import Case, Skipped, TimedOut, Trial, require

TRYING, NOT_ASKED = "trying ", "not asked: "
# CUPTI's errors for no privilege and for counters that another tool holds.
NOT_ALLOWED = re.compile(r"cupti.* error (35|26)")


def ask(program: str, argument: str, trial: Trial) -> str:
    machine = trial.machine
    path, cupti = machine.built / program, machine.cupti()
    require(path.exists(), "the probe was not built")
    # libcupti does not look beside itself for its other libraries.
    libraries = [str(cupti.parent) if cupti else "", os.environ.get("LD_LIBRARY_PATH")]
    variables = {"LD_LIBRARY_PATH": ":".join(filter(None, libraries))}
    if program == "injected":
        variables |= {"CUDA_INJECTION64_PATH": f"{path}.so", "PROBE": argument}
    process = trial.start([path, argument], variables)
    try:
        status = process.wait()
        end = f"ends with {signal.Signals(-status).name}" if status < 0 else ""
    except TimedOut:
        status, end = -1, "hangs"
    lines = process.unread.decode(errors="replace").splitlines()
    tried = [line for line in lines if line.startswith(TRYING)]
    answer = " ".join(line for line in lines if not line.startswith(TRYING))
    if program == "counters" and NOT_ALLOWED.fullmatch(answer or process.last_words()):
        raise Skipped(f"the counters are not ours: {answer or process.last_words()}")
    if answer.startswith(NOT_ASKED):
        raise Skipped(answer.removeprefix(NOT_ASKED))
    if end and tried:
        return f"{end} on {tried[-1]}"
    require(status == 0 and answer, f"it {end or 'failed'}: {process.last_words()}")
    require(tried or program != "injected", "the driver did not call the tool")
    return answer


def ids(trial: Trial) -> str:
    return ask("ids", str(trial.time_left() - 10), trial)


def question(name: str, program: str, argument: str, seconds: float = 15) -> Case:
    return Case(f"cupti/{name}", seconds, partial(ask, program, argument), "answer")


STATES = ["callbacks", "api-records", "kernel-records", "idle", "disabled"]
CALLS = ["cuDriverGetVersion", "cuDeviceGetCount", "cuInit", "cuDevicePrimaryCtxRetain"]
RANGES = ["one-thread", "enable-elsewhere", "start-elsewhere", "disable-elsewhere"]
RANGES += ["availability", "capture", "concurrent"]

CASES = [
    question("forced-flush", "records", "forced-flush"),
    question("clocks", "records", "clocks"),
    question("names", "records", "names", 25),
    question("channels", "records", "channels"),
    *(question(f"cost/{state}", "cost", state) for state in STATES),
    *(question(f"injection/{call}", "injected", call, 8) for call in CALLS),
    *(question(f"injection/result-{n}", "injected", n, 8) for n in "01"),
    *(question(f"ranges/{name}", "counters", name) for name in RANGES),
    question("tracing-after/ranges", "counters", "after-ranges"),
    replace(
        question("tracing-after/sampling", "counters", "after-sampling"),
        locks_clocks=True,
    ),
    # Last, since it takes whatever time is left.
    Case("cupti/ids", 3600, ids, "answer"),
]
