"""Register sizes and instruction set features of the CPU that Numba targets."""

import platform
from typing import NamedTuple

from numba import config

from .numba_compat import get_host_cpu_features


class RegisterTiling(NamedTuple):
    """The size of a SIMD register, and the number of registers in a register block.

    A kernel keeps five blocks in registers: four of accumulators and one of input.
    """

    register_bytes: int
    registers_per_block: int


TILINGS = {
    "+avx512f": RegisterTiling(64, 4),  # 32 registers
    "+avx": RegisterTiling(32, 2),  # 16 registers
    "+neon": RegisterTiling(16, 4),  # 32 registers
}
FALLBACK_TILING = RegisterTiling(16, 2)
CACHE_LINE_BYTES = 64

_feature_list = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = frozenset(_feature_list.split(","))
if "+avx2" in FEATURES:
    FEATURES |= {"+avx"}
if platform.machine().lower() in ("aarch64", "arm64"):  # NEON is mandatory, but LLVM does not always list it
    FEATURES |= {"+neon"}

REGISTER_BYTES, REGISTERS_PER_BLOCK = next((TILINGS[flag] for flag in TILINGS if flag in FEATURES), FALLBACK_TILING)
REGISTER_BLOCK_BYTES = REGISTER_BYTES * REGISTERS_PER_BLOCK
# LLVM's cycle counter is the time stamp counter on x86 and CNTVCT_EL0 on Arm. Other CPUs may forbid reading it.
HAS_CYCLE_COUNTER = platform.machine().lower() in ("x86_64", "amd64", "aarch64", "arm64")
