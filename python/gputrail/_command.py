"""Finds the `gputrail` command, which does the work."""

from __future__ import annotations

import shutil
from importlib import metadata
from pathlib import Path


class CaptureError(RuntimeError):
    """The process cannot be recorded, or its trace cannot be written."""


def find_command() -> str:
    """The wheel's own comes first, since its environment may not be activated."""
    try:
        files = metadata.files("gputrail") or []
    except metadata.PackageNotFoundError:
        files = []
    for file in files:
        path = Path(str(file.locate()))
        if path.name == "gputrail" and path.parent.name == "bin" and path.is_file():
            return str(path)
    found = shutil.which("gputrail")
    if not found:
        raise CaptureError("the gputrail command is not on the PATH; install the wheel")
    return found
