"""The GPU or simulator that the cases run on, and the tools around it."""

from __future__ import annotations

import ctypes
import os
import shutil
import site
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent
SIMULATORS = {
    "cuda": "libgputrail_sim_cuda.so",
    "hip": "libgputrail_sim_rocprofiler.so",
}
INJECTION_VARIABLES = [
    "CUDA_INJECTION64_PATH",
    "NVTX_INJECTION64_PATH",
    "ROCP_TOOL_LIBRARIES",
]


def forget_settings() -> None:
    """Keeps the user's own settings from every program. The simulators' faults stay."""
    for name in list(os.environ):
        is_ours = name.startswith(("GPUTRAIL_", "INJECTION_", "__TRACE_STARTUP"))
        if (is_ours or name in INJECTION_VARIABLES) and name != "GPUTRAIL_SIM":
            del os.environ[name]


def nvidia_gpu() -> str | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    name, version = ctypes.create_string_buffer(256), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetName(name, len(name), 0):
        return None
    driver.cuDriverGetVersion(ctypes.byref(version))
    major, minor = divmod(version.value // 10, 100)
    return f"{name.value.decode()}, driver for CUDA {major}.{minor}"


def amd_gpu() -> str | None:
    if not os.access("/dev/kfd", os.R_OK | os.W_OK):
        return None
    for node in sorted(Path("/sys/class/kfd/kfd/topology/nodes").glob("*/properties")):
        try:
            words = node.read_text().split()
        except OSError:
            # A container lists the GPUs that it may not use too.
            continue
        properties = dict(zip(words[::2], words[1::2]))
        if properties.get("simd_count", "0") != "0":
            return f"AMD GPU, target version {properties.get('gfx_target_version')}"
    return None


FINDERS = {"cuda": nvidia_gpu, "hip": amd_gpu}


@dataclass(frozen=True)
class Machine:
    vendor: str
    is_simulated: bool
    binaries: Path
    # Where programs are built and each case has a directory.
    work: Path
    # A profile for gputrail-sim to replay, in place of PyTorch on a GPU.
    profile: Path | None
    may_lock_clocks: bool

    @property
    def is_cuda(self) -> bool:
        return self.vendor == "cuda"

    @property
    def built(self) -> Path:
        return self.work / "built"

    def compiler(self) -> Path | None:
        name, variable, usual = (
            ("nvcc", "CUDA_HOME", "/usr/local/cuda")
            if self.is_cuda
            else ("hipcc", "ROCM_PATH", "/opt/rocm")
        )
        home = Path(os.environ.get(variable, usual))
        found = shutil.which(name) or shutil.which(home / "bin" / name)
        return Path(found) if found else None

    def toolkit(self) -> Path | None:
        compiler = self.compiler()
        return compiler.resolve().parent.parent if compiler else None

    def directory_with(self, header: str) -> Path | None:
        """A toolkit may lack CUPTI and NVTX, which PyTorch's wheels then bring."""
        inner = ["include", "targets/*/include", "extras/CUPTI/include"]
        toolkit = self.toolkit()
        places = [(toolkit, pattern) for pattern in inner] if toolkit else []
        places += [(Path(root), "nvidia/*/include") for root in site.getsitepackages()]
        directories = (found for root, glob in places for found in root.glob(glob))
        return next((found for found in directories if (found / header).exists()), None)

    def cupti(self) -> Path | None:
        headers = self.directory_with("cupti.h")
        libraries = headers.parent.glob("lib*/libcupti.so.??") if headers else []
        return min(libraries, default=None)

    def variables(self) -> dict[str, str]:
        """For every program. Neither a daemon nor a `capture` reaches other processes."""
        variables = {
            "GPUTRAIL_GROUP": f"hardware-{os.getpid()}",
            "PERFETTO_PRODUCER_SOCK_NAME": str(self.work / "no-daemon"),
        }
        if self.is_simulated:
            variables["SIM_LIBRARY"] = str(self.binaries / SIMULATORS[self.vendor])
            variables["SIM_PREFIX"] = self.vendor
        elif toolkit := self.toolkit():
            home = "CUDA_HOME" if self.is_cuda else "ROCM_PATH"
            variables[home] = os.environ.get(home, str(toolkit))
        return variables

    def injection(self) -> dict[str, str]:
        return dict.fromkeys(INJECTION_VARIABLES, str(self.binaries / "libgputrail.so"))

    def block_counter(self) -> str:
        """A counter whose value follows from a short kernel's blocks alone."""
        if self.is_simulated:
            return "sm__cycles_active.avg" if self.is_cuda else "SQ_WAVES_min"
        return "sm__ctas_launched.sum" if self.is_cuda else "SQ_WAVES"

    def block_counter_value(self, blocks: int, block_waves: int) -> int:
        if self.is_simulated:
            # The rule of sim/common/src/counters.rs, for simulated.c's short kernels.
            return len(self.block_counter().removesuffix("_min")) * (blocks + 1000)
        return blocks if self.is_cuda else blocks * block_waves
