"""Kernels of the mixture of factor analyzers."""
