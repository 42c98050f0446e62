"""The build hook that adds compiled kernels to a wheel if `FASTEM_PRECOMPILE=1`.

`FASTEM_PRECOMPILE_OPTIONS` holds further arguments for `release.build_kernels`.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def _should_precompile() -> bool:
    value = os.environ.get("FASTEM_PRECOMPILE") or "0"
    if value not in ("0", "1"):
        raise ValueError(f"FASTEM_PRECOMPILE must be 0 or 1, got {value!r}")
    return value == "1"


class PrecompileHook(BuildHookInterface):
    def dependencies(self) -> list[str]:
        return self.metadata.core.dependencies if _should_precompile() else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable" or not _should_precompile():
            return
        self._output_directory = tempfile.TemporaryDirectory()  # deleted when the build ends
        options = shlex.split(os.environ.get("FASTEM_PRECOMPILE_OPTIONS", ""))
        command = [sys.executable, "-m", "release.build_kernels", self._output_directory.name, *options]
        subprocess.run(command, cwd=self.root, check=True)
        build_data["force_include"][self._output_directory.name] = "fastem/precompiled"
        build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if hasattr(self, "_output_directory"):
            self._output_directory.cleanup()
