"""Kernels common to all mixtures, and the kernels of the discrete distributions."""
