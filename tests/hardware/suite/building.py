"""Compiles the workload and the probes."""

from __future__ import annotations

from pathlib import Path

from .machine import SOURCES, Machine
from .trial import Case, Command, Failed, Trial, require

PROGRAMS, PROBES = SOURCES / "programs", SOURCES / "probes"


def compiler(machine: Machine) -> list[str | Path]:
    found = machine.compiler()
    if not found:
        raise Failed(f"{'nvcc' if machine.is_cuda else 'hipcc'} is not on the PATH")
    return [found, "-O2", "-std=c++17", *(["-arch=native"] if machine.is_cuda else [])]


def include(machine: Machine, header: str) -> list[str]:
    """It is searched last, since a wheel's directory has another toolkit's headers too."""
    directory = machine.directory_with(header)
    return ["-Xcompiler", f"-idirafter,{directory}"] if directory else []


def build_workload(trial: Trial) -> str:
    machine = trial.machine
    command: Command
    if machine.is_simulated:
        command = ["c++", "-x", "c", PROGRAMS / "simulated.c", "-x", "none"]
    else:
        command = [*compiler(machine), PROGRAMS / "gpu.cu"]
        if machine.is_cuda:
            command += include(machine, "nvtx3/nvToolsExt.h")
        else:
            libraries = f"{machine.variables()['ROCM_PATH']}/lib"
            command += [f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
            command += ["-lrocprofiler-sdk-roctx"]
    rest: Command = [PROGRAMS / "workload.cc", "-ldl", "-lpthread"]
    trial.start([*command, *rest, "-o", machine.built / "workload"]).finish()
    return f"with {command[0]}"


def build_libraries(trial: Trial) -> str:
    machine = trial.machine
    names = ["floor", "simulated"] if machine.is_simulated else ["floor"]
    for name in names:
        options = ["-O2", "-std=gnu17", "-shared", "-fPIC", "-pthread"]
        files: Command = [
            PROGRAMS / f"{name}.c",
            "-o",
            machine.built / f"{name}.so",
            "-ldl",
        ]
        trial.start(["cc", *options, *files]).finish()
    return f"{' and '.join(names)}, with cc"


def build_probes(trial: Trial) -> str:
    machine = trial.machine
    nvcc, cupti = compiler(machine), machine.cupti()
    if not cupti:
        raise Failed("neither the toolkit nor a wheel has CUPTI's headers and library")
    options = [*include(machine, "cupti.h"), "-Xlinker", str(cupti), "-ldl"]
    commands: dict[str, Command] = {
        source.stem: [*nvcc, source, *options] for source in PROBES.glob("*.cu")
    }
    plain: Command = [*nvcc, "-cudart", "none", PROBES / "injected.cc", "-ldl"]
    commands["injected"] = plain
    commands["injected.so"] = [*plain, "-shared", "-Xcompiler", "-fPIC"]
    builds = {
        name: trial.start([*command, "-o", machine.built / name])
        for name, command in commands.items()
    }
    broken = [
        f"{name}: {build.last_words()}"
        for name, build in builds.items()
        if build.wait()
    ]
    require(not broken, "; ".join(broken))
    return f"against {cupti}"


WORKLOAD = Case("build/workload", 60, build_workload)
LIBRARIES = Case("build/libraries", 30, build_libraries)
ALL_PROBES = Case("build/probes", 90, build_probes)


def needed_by(case: Case) -> list[Case]:
    beginnings = {
        "cupti/": [ALL_PROBES],
        "pytorch/": [],
        "stalls/": [LIBRARIES],
        "time/pytorch/": [LIBRARIES],
        "time/native/": [WORKLOAD, LIBRARIES],
    }
    for beginning, builds in beginnings.items():
        if case.name.startswith(beginning):
            return builds
    return [WORKLOAD]
