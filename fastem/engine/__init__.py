"""SIMD vector type, JIT compilation, kernel cache and threading. No other package depends on LLVM."""
