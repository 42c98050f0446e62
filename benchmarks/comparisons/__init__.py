"""Timings of fastem and reference libraries: `python -m benchmarks.comparisons`."""
