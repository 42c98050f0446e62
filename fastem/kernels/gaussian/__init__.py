"""Kernels for Gaussian components."""
