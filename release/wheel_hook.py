"""Fills the wheel with what `stage` lays out, and tags it as `platform` says."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class WheelHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.prefix = Path(tempfile.mkdtemp(prefix="gputrail-wheel-"))
        try:
            self.run("stage")
            platform = self.run("platform")
        except BaseException:
            shutil.rmtree(self.prefix)
            raise
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform}"
        # File by file, since hatchling would filter a directory as it does source.
        for file in filter(Path.is_file, sorted(self.prefix.rglob("*"))):
            inner = file.relative_to(self.prefix)
            if inner.parts[0] == "bin":
                # The command is the program itself: a Python launcher would change
                # the environment and the signals that a traced program inherits.
                build_data["shared_scripts"][str(file)] = file.name
            else:
                build_data["shared_data"][str(file)] = str(inner)

    def finalize(
        self, version: str, build_data: dict[str, Any], artifact_path: str
    ) -> None:
        shutil.rmtree(self.prefix)

    def run(self, script: str) -> str:
        path = Path(self.root, "release", script)
        done = subprocess.run([path, self.prefix], stdout=subprocess.PIPE, text=True)
        if done.returncode != 0:
            raise SystemExit(f"release/{script} failed; the lines above say why")
        return done.stdout.strip()
