"""Runs `gputrail capture` on this process, for the length of a block."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ._command import CaptureError, find_command
from ._library import attach, cannot_attach

# The words of `capture --embedded`.
RECORDING = b"recording"
NO_GPU_EVENTS = b"none"


@dataclass
class Capture:
    """`path` is the trace's file once the block has ended, and None if none was written."""

    path: Path | None = None


class Recorder:
    """A `gputrail capture` that records until it is sent a line."""

    def __init__(self, command: list[str]) -> None:
        # A file, since nobody reads a pipe while the block runs.
        self.errors = tempfile.TemporaryFile()
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            bufsize=0,
            # Ctrl-C is for the program, which may go on with the block.
            start_new_session=True,
        )

    def first_line(self) -> bytes:
        assert self.process.stdout
        return self.process.stdout.readline().rstrip(b"\n")

    def finish(self) -> subprocess.CompletedProcess[bytes]:
        # A line, since a forked child may keep the pipe from closing.
        output, _ = self.process.communicate(b"\n")
        with self.errors:
            self.errors.seek(0)
            return subprocess.CompletedProcess(
                self.process.args, self.process.returncode, output, self.errors.read()
            )


@contextlib.contextmanager
def capture(
    path: str | os.PathLike[str] = "gputrail.pftrace", *, categories: str = "*"
) -> Iterator[Capture]:
    """Records all threads of this process while the block runs.

    Recording has begun when the block begins, and the trace is whole when the block has
    ended, by an exception too. Wait for the GPU inside the block: work that needs over
    0.8 s more is counted as lost. An earlier trace is never replaced; the new one then
    gets a number. `categories` is as `gputrail capture --categories` takes it.

    Raises CaptureError if the process cannot be recorded, or the trace not be written.
    """
    command = find_command()
    was_attached_late = attach(command)
    pid = os.getpid()
    options = [f"--output={os.fspath(path)}", f"--categories={categories}"]
    recorder = Recorder(
        [command, "capture", str(pid), "--embedded", "--duration=24h", *options]
    )
    word, _, refusal = recorder.first_line().partition(b" ")
    if word != RECORDING or refusal:
        ended = recorder.finish()
        raise CaptureError(text(refusal or ended.stderr))

    result = Capture()
    finished = None
    try:
        yield result
    finally:
        # A child that was forked in the block leaves the recording to its parent.
        if os.getpid() == pid:
            finished = recorder.finish()
            events, _, written = finished.stdout.partition(b" ")
            result.path = Path(os.fsdecode(written)) if written else None
            if finished.returncode == 0:
                print(text(finished.stderr), file=sys.stderr)
    if finished and finished.returncode != 0:
        raise CaptureError(text(finished.stderr))
    if finished and was_attached_late and events == NO_GPU_EVENTS:
        raise cannot_attach("no GPU runtime loaded it, so the trace has no GPU work")


def text(message: bytes) -> str:
    return message.decode(errors="replace").strip()
