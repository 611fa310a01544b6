"""Gets the library into this process. A GPU runtime takes a tool only as it starts."""

from __future__ import annotations

import ctypes
import os
import shlex
import subprocess
from pathlib import Path

from ._command import CaptureError

LIBRARY = "libgputrail.so"
CUDA_DRIVER = "libcuda.so.1"
CUDA_TOOL = "CUDA_INJECTION64_PATH"
AMD_TOOLS = "ROCP_TOOL_LIBRARIES"

HOW_TO_START = (
    'start the program after `eval "$(gputrail env)"`, or under `gputrail watch`'
)


def attach(command: str) -> bool:
    """Starts the library. True if the program was not started with its variables."""
    library = mapped_file(LIBRARY)
    is_late = False
    if not library:
        if cuda_has_started():
            raise cannot_attach("CUDA has started without it")
        tool = os.environ.get(CUDA_TOOL)
        if tool and Path(tool).name != LIBRARY:
            raise cannot_attach(f"{CUDA_TOOL} names another tool, {tool}")
        # HIP looks for tools when the first library with kernels is loaded.
        has_hip = mapped_file("libamdhip64") or is_loaded("librocprofiler-sdk.so.1")
        if has_hip and LIBRARY not in os.environ.get(AMD_TOOLS, ""):
            raise cannot_attach("HIP has been loaded without it")
        if not tool:
            os.environ.update(loading_variables(command))
            is_late = True
        library = os.environ[CUDA_TOOL]
    try:
        # With no table of NVTX's, this entry only starts the library, if need be.
        ctypes.CDLL(library).InitializeInjectionNvtx2(None)
    except OSError as error:
        raise cannot_attach(str(error)) from error
    return is_late


def cannot_attach(why: str) -> CaptureError:
    return CaptureError(f"gputrail cannot be attached: {why}; {HOW_TO_START}")


def mapped_file(name: str) -> str | None:
    """The path of a file in this process's memory whose name begins so."""
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        path = os.fsdecode(line.split(maxsplit=5)[-1]).replace(" (deleted)", "")
        if os.path.basename(path).startswith(name):
            return path
    return None


def is_loaded(soname: str) -> bool:
    try:
        ctypes.CDLL(soname, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def cuda_has_started() -> bool:
    """It asks without starting CUDA, which would then miss the library."""
    if not is_loaded(CUDA_DRIVER):
        return False
    count = ctypes.c_int()
    return bool(ctypes.CDLL(CUDA_DRIVER).cuDeviceGetCount(ctypes.byref(count)) == 0)


def loading_variables(command: str) -> dict[str, str]:
    printed = subprocess.run([command, "env"], capture_output=True, text=True)
    if printed.returncode != 0:
        raise CaptureError(printed.stderr.strip())
    words = [word for word in shlex.split(printed.stdout) if word != "export"]
    return dict(word.split("=", 1) for word in words)
