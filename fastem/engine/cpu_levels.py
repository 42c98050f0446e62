"""The CPU levels for which a wheel can contain precompiled kernels."""

import platform
from typing import NamedTuple

from . import cpu, integer_dot, lookup


class CpuLevel(NamedTuple):
    """An LLVM target. `features` lists each extension that `cpu_name` implies, so a CPU with all can run its code."""

    name: str
    cpu_name: str
    features: tuple[str, ...]

    def make_environment(self) -> dict[str, str]:
        """Return the environment variables that make this level Numba's target."""
        return {"NUMBA_CPU_NAME": self.cpu_name, "NUMBA_CPU_FEATURES": ",".join(self.features)}


_X86_64_V2 = "+cmov", "+cx8", "+cx16", "+popcnt", "+sahf", "+sse", "+sse2", "+sse3", "+ssse3", "+sse4.1", "+sse4.2"
_X86_64_V3 = *_X86_64_V2, "+avx", "+avx2", "+bmi", "+bmi2", "+f16c", "+fma", "+lzcnt", "+movbe", "+xsave"
_X86_64_V4 = *_X86_64_V3, "+avx512f", "+avx512bw", "+avx512cd", "+avx512dq", "+avx512vl"
# VNNI changes how centers are quantized, so CPUs that have it need levels of their own.
_X86_LEVELS = (
    CpuLevel("x86-64-v3", "x86-64-v3", _X86_64_V3),
    CpuLevel("x86-64-v3-vnni", "x86-64-v3", (*_X86_64_V3, "+avxvnni")),
    CpuLevel("x86-64-v4", "x86-64-v4", _X86_64_V4),
    CpuLevel("x86-64-v4-vnni", "x86-64-v4", (*_X86_64_V4, "+avx512vnni")),
)
_ARM_LEVELS = (CpuLevel("armv8-a", "generic", ("+neon",)),)
_LEVELS_BY_MACHINE = {"x86_64": _X86_LEVELS, "amd64": _X86_LEVELS, "aarch64": _ARM_LEVELS, "arm64": _ARM_LEVELS}

LEVELS = _LEVELS_BY_MACHINE.get(platform.machine().lower(), ())  # those of this architecture, the lowest first
FEATURE_DEPENDENT_MODULES = cpu, integer_dot, lookup  # all that read `cpu.FEATURES`


def list_supported_levels() -> list[CpuLevel]:
    """Return the levels whose instructions Numba's target CPU has, the highest first."""
    return [level for level in reversed(LEVELS) if cpu.FEATURES.issuperset(level.features)]


def get_cpu_constants() -> list[tuple[str, object]]:
    """Return the sizes, limits and dtypes that `FEATURE_DEPENDENT_MODULES` define.

    Python code lays out arrays by them, so a kernel is valid only with the values that it was compiled with.
    """
    return [
        (name, value)
        for module in FEATURE_DEPENDENT_MODULES
        for name, value in vars(module).items()
        if name.isupper() and isinstance(value, int | float | type)
    ]
