"""The latency of every inference method, against plain NumPy. The worst ratios come first.

Each label is "estimator size method rows". A time marked "~" is extrapolated from fewer rows.
"""

import argparse
import re
import time
import timeit
import warnings
from typing import NamedTuple

from .latency_cases import CASES, MAX_ROWS, Comparison

BATCH_SIZES = 1, 8, 64, 1000, MAX_ROWS
MIN_EXTRAPOLATED_ROWS = 1000  # from here on, the time is proportional to the row count
SECONDS_PER_BATCH = 0.08  # a longer batch is shortened
SECONDS_PER_SAMPLE = 0.002
N_SAMPLES = 3


class Result(NamedTuple):
    ratio: float
    label: str
    reference_name: str
    times: list[str]


def measure_seconds(function, rows):
    """Return the best time of `function(rows)`, after a call that compiles and fills caches."""
    function(rows)
    timer = timeit.Timer(lambda: function(rows))
    seconds = timer.timeit(1)
    if seconds > N_SAMPLES * SECONDS_PER_SAMPLE:
        return seconds
    n_calls = int(SECONDS_PER_SAMPLE / seconds) + 1
    return min(timer.repeat(N_SAMPLES, n_calls)) / n_calls


def measure_batches(function, make_input, batch_sizes):
    """Return (seconds, whether they are extrapolated) for each of the ascending `batch_sizes`."""
    results, n_rows, seconds = [], 0, 0.0
    for batch_size in batch_sizes:
        if batch_size > MIN_EXTRAPOLATED_ROWS > n_rows:
            n_rows = MIN_EXTRAPOLATED_ROWS
            seconds = measure_seconds(function, make_input(n_rows))
        limit = int(n_rows * SECONDS_PER_BATCH / 2 / seconds) if batch_size > MIN_EXTRAPOLATED_ROWS else batch_size
        if limit > n_rows:
            n_rows = min(batch_size, limit)
            seconds = measure_seconds(function, make_input(n_rows))
        results.append((seconds * batch_size / n_rows, n_rows < batch_size))
    return results


def format_time(seconds, is_extrapolated):
    return "~" * is_extrapolated + (f"{1e6 * seconds:,.0f}" if seconds >= 1e-4 else f"{1e6 * seconds:.1f}")


def compare_batches(label: str, comparison: Comparison, batch_sizes: list[int]) -> list[Result]:
    sides = [
        measure_batches(function, comparison.make_input, batch_sizes)
        for function in (comparison.function, comparison.reference)
    ]
    return [
        Result(
            ours[0] / theirs[0],
            f"{label} {size}",
            comparison.reference_name,
            [format_time(*ours), format_time(*theirs)],
        )
        for size, ours, theirs in zip(batch_sizes, *sides, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help='a regular expression, such as "KMeans.* large .* 1$"')
    pattern, results, start_time = re.compile(parser.parse_args().pattern), [], time.perf_counter()
    warnings.simplefilter("ignore")
    for name, case in CASES.items():
        labels = {f"{name} {method}": method for method in case.methods}
        sizes = {label: [size for size in BATCH_SIZES if pattern.search(f"{label} {size}")] for label in labels}
        comparisons = case.prepare() if any(sizes.values()) else {}
        for label, method in labels.items():
            if method in comparisons:
                batch_sizes = [size for size in sizes[label] if size <= comparisons[method].max_rows]
                results += compare_batches(label, comparisons[method], batch_sizes)
    print("| Call | Time ratio | fastem, µs | Reference, µs | Reference |\n|---|--:|--:|--:|---|")
    for ratio, label, reference_name, times in sorted(results, reverse=True):
        print(f"| {label} | {ratio:.2f} | {' | '.join(times)} | {reference_name} |")
    n_slower = sum(result.ratio > 1 for result in results)
    print(f"\n{n_slower} of {len(results)} calls are slower; {time.perf_counter() - start_time:.0f} s in all.")


if __name__ == "__main__":
    main()
