"""Compiled loops over rows. Kernels read and write arrays, and import only from `engine`."""
