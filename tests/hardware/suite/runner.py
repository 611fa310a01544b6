"""Runs cases within their limits, and lays out the table."""

from __future__ import annotations

import sys
import textwrap
import time
import traceback
from dataclasses import dataclass

from .machine import Machine
from .trial import Case, Failed, Skipped, Trial

FAILED = "FAIL"
DETAIL_WIDTH = 90
MAX_FAILURE_LINES = 30


@dataclass(frozen=True)
class Row:
    name: str
    result: str
    seconds: float
    detail: str


def attempt(machine: Machine, case: Case, seconds: float) -> tuple[str, str]:
    if case.locks_clocks and machine.is_cuda and not machine.may_lock_clocks:
        return "skip", "it locks the GPU's clocks, which --lock-clocks allows"
    if seconds < 1:
        return FAILED, "not run: the budget is spent"
    trial = Trial(machine, machine.work / case.name.replace("/", "-"), seconds)
    try:
        return case.success, case.run(trial)
    except Skipped as why:
        return "skip", str(why)
    except Failed as why:
        return FAILED, str(why)
    except Exception as error:
        # Such as a report with no such key. It too must not end the run.
        (trial.directory / "traceback.log").write_text(traceback.format_exc())
        return FAILED, repr(error)
    finally:
        trial.close()


def run(machine: Machine, cases: list[Case], deadline: float) -> list[Row]:
    rows = []
    for case in cases:
        began = time.monotonic()
        result, detail = attempt(machine, case, min(case.seconds, deadline - began))
        rows.append(Row(case.name, result, time.monotonic() - began, detail))
        # For a run that is killed before its table.
        print(f"{case.name}: {result}", file=sys.stderr, flush=True)
    return rows


def table(rows: list[Row]) -> str:
    width = max(len(row.name) for row in rows)
    lines = [f"{'Case':{width}}  Result  Seconds  Detail"]
    for row in rows:
        start = f"{row.name:{width}}  {row.result:6}  {row.seconds:7.1f}  "
        paragraphs = row.detail.splitlines()
        if row.result == FAILED:
            paragraphs = [text[:600] for text in paragraphs[:MAX_FAILURE_LINES]]
        pieces = [
            piece for text in paragraphs for piece in textwrap.wrap(text, DETAIL_WIDTH)
        ]
        lines.append(start + f"\n{' ' * len(start)}".join(pieces))
    return "\n".join(lines)
