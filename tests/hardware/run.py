#!/usr/bin/env python3
"""Checks prebuilt gputrail binaries on this machine's GPU. See docs/hardware.md."""

from __future__ import annotations

import argparse
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

from suite import (
    building,
    counters,
    lookback,
    overhead,
    pytorch,
    questions,
    runner,
    stalls,
    timeline,
)
from suite.machine import FINDERS, Machine, forget_settings
from suite.trial import Case


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("binaries", type=Path, help="a directory such as target/release")
    add("--vendor", choices=list(FINDERS), help="default: that of the GPU")
    add("--only", action="append", metavar="GLOB", help="run these cases; repeatable")
    add("--budget", type=float, default=450, metavar="SECONDS", help="default: 450")
    add("--keep", type=Path, metavar="DIR", help="keep traces and logs under DIR")
    add("--lock-clocks", action="store_true", help="allow cases that lock the clocks")
    add("--build-only", action="store_true", help="only compile; needs no GPU")
    add("--simulated", action="store_true", help="run on the simulators")
    add("--profile", type=Path, help="a torch.profiler trace for them to replay")
    options = parser.parse_args()
    if (options.simulated or options.build_only) and not options.vendor:
        parser.error("--simulated and --build-only need --vendor")
    if options.profile and not options.simulated:
        parser.error("--profile needs --simulated")
    for name in ["gputrail", "libgputrail.so"]:
        if not (options.binaries / name).is_file():
            parser.error(f"{options.binaries} has no {name}")
    return options


def find_gpu(options: argparse.Namespace) -> tuple[str, str]:
    """Its vendor and its name."""
    if options.simulated or options.build_only:
        return options.vendor, f"no GPU was used; this is no test of {options.vendor}"
    for vendor, find in FINDERS.items():
        if options.vendor in (None, vendor) and (name := find()):
            return vendor, name
    sys.exit("no GPU was found, so nothing was tested; --simulated tries the suite out")


def choose(machine: Machine, options: argparse.Namespace) -> list[Case]:
    """The checks come first, so that a slow machine misses only timings and questions."""
    cases = [*timeline.CASES, *counters.CASES]
    cases += [] if machine.is_cuda else [counters.THREAD_TRACE]
    cases += lookback.CASES
    cases += [pytorch.REPLAY] if machine.is_simulated else pytorch.CASES
    cases += [*stalls.CASES, *overhead.CASES]
    has_probes = machine.is_cuda and not machine.is_simulated
    builds = [building.WORKLOAD, building.LIBRARIES]
    if options.build_only:
        return [*builds, building.ALL_PROBES] if has_probes else builds
    if has_probes:
        cases += questions.CASES

    chosen: list[Case] = []
    for case in cases:
        if any(fnmatchcase(case.name, glob) for glob in options.only or ["*"]):
            chosen += [
                build for build in building.needed_by(case) if build not in chosen
            ]
            chosen.append(case)
    return chosen


def main() -> int:
    options = parse_options()
    began = time.monotonic()
    # The programs have process groups of their own, and must end with us.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    forget_settings()
    vendor, gpu = find_gpu(options)
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    work = Path(tempfile.mkdtemp(prefix="gputrail-", dir=options.keep)).resolve()
    profile = options.profile and options.profile.resolve()
    binaries = options.binaries.resolve()
    may_lock_clocks = options.lock_clocks or options.simulated
    machine = Machine(
        vendor, options.simulated, binaries, work, profile, may_lock_clocks
    )
    cases = choose(machine, options)
    if not cases:
        work.rmdir()
        sys.exit("no case matches --only")
    machine.built.mkdir()
    rows = runner.run(machine, cases, began + options.budget)
    results = Counter(row.result for row in rows)
    summary = ", ".join(f"{count} {result}" for result, count in results.items())
    print(f"{gpu}\n\n{runner.table(rows)}\n")
    print(f"{summary}, in {time.monotonic() - began:.0f} s")
    if options.keep or results[runner.FAILED]:
        print(f"traces and logs are in {work}")
    else:
        shutil.rmtree(work)
    return 1 if results[runner.FAILED] else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("interrupted")
