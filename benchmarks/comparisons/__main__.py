"""Run the comparisons and print them as Markdown tables."""

import argparse
import itertools
import os
import re
import statistics
import sys
import time
from typing import NamedTuple

from numpy._core._multiarray_umath import __cpu_features__

from ..worker import Worker
from . import (
    calls,
    embeddings,
    factors,
    files,
    grouped_fits,
    latent_classes,
    methods,
    mixed_types,
    models,
    random_shapes,
    regression_families,
    resampling,
    specialists,
    steps,
)
from .registry import Comparison
from .timing import describe_blas, format_milliseconds, measure_call, stop_joblib_workers

COMPARISONS = [
    comparison
    for module in (
        steps,
        calls,
        methods,
        models,
        specialists,
        files,
        embeddings,
        grouped_fits,
        resampling,
        mixed_types,
        latent_classes,
        regression_families,
        factors,
    )
    for comparison in module.COMPARISONS
]
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
    "OPENBLAS_CORETYPE": "Haswell",
    "FAISS_OPT_LEVEL": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
# These have no build for the project's Python, and run in `--peer-python`.
OLD_PYTHON_LIBRARIES = "intelex", "daal4py", "superkmeans", "ckwrap", "k-means-constrained", "pylance", "rabitqlib"
R_LIBRARIES = "mclust", "flexmix", "poLCA"


class Speedup(NamedTuple):
    """The time of the fastest reference library over fastem's."""

    ratio: float
    library: str


def start_library_worker(library: str, options: argparse.Namespace) -> Worker:
    # The first two would slow the reference libraries.
    environment = {name: os.environ[name] for name in os.environ.keys() - {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"}}
    if library.startswith("faiss"):  # its OpenBLAS selects SSE3 kernels on CPUs that are newer than itself
        environment["OPENBLAS_CORETYPE"] = "SkylakeX" if __cpu_features__.get("AVX512_SKX") else "Haswell"
    python = options.peer_python if library.startswith(OLD_PYTHON_LIBRARIES) else sys.executable
    return Worker(python, environment | (AVX2 if options.avx2 else {}))


def _run_comparison(comparison: Comparison, workers: dict[str, Worker], failures: list[str]) -> Speedup | None:
    """Print the table row of `comparison`. Append the error of each library that fails to `failures`."""
    times, fields = {}, dict.fromkeys(workers, "")
    for library in (name for name in workers if name in comparison.libraries):
        try:
            times[library], objective = workers[library].call_function(measure_call, comparison, library)
            fields[library] = f"{format_milliseconds(times[library])} ({objective:.6g})"
        except RuntimeError as error:
            fields[library] = "failed"
            failures.append(f"{library} failed on {comparison.group}: {comparison.label}\n{error}")
        time.sleep(0.2)  # lets the previous library's threads stop spinning
    fastem_time = times.pop("fastem", None)
    speedup = Speedup(min(times.values()) / fastem_time, min(times, key=times.get)) if fastem_time and times else None
    ratio_text = f"{speedup.ratio:.1f}x" if speedup else ""
    print(f"| {' | '.join([comparison.label, ratio_text, *fields.values()])} |", flush=True)
    return speedup


def _summarize_speedups(speedups: list[Speedup]) -> str:
    ratios = [speedup.ratio for speedup in speedups]
    return f"geometric mean {statistics.geometric_mean(ratios):.1f}x, median {statistics.median(ratios):.1f}x"


def _run_group(
    group: str, comparisons: list[Comparison], options: argparse.Namespace, failures: list[str]
) -> list[Speedup]:
    libraries = dict.fromkeys(name for comparison in comparisons for name in comparison.libraries)
    workers = {name: start_library_worker(name, options) for name in libraries if name not in options.skip}
    print(f"## {group}\n\n| | Speedup | {' | '.join(workers)} |\n|---|{'--:|' * (len(workers) + 1)}")
    speedups = [speedup for comparison in comparisons if (speedup := _run_comparison(comparison, workers, failures))]
    if speedups:
        print(f"\nSpeedup: {_summarize_speedups(speedups)}.")
    kernels = {name: worker.call_function(describe_blas) for name, worker in workers.items() if name != "fastem"}
    print(f"BLAS kernels: {'; '.join(f'{name} {text}' for name, text in kernels.items() if text) or 'none'}.\n")
    for worker in workers.values():
        worker.call_function(stop_joblib_workers)
        worker.close()
    return speedups


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only comparisons whose group or label matches")
    parser.add_argument("--skip", nargs="*", default=[], help="libraries to leave out; any other must run")
    parser.add_argument("--avx2", action="store_true", help="limit the libraries to AVX2, where they allow it")
    parser.add_argument("--seed", type=int, default=0, help="seed of the random shapes")
    parser.add_argument("--peer-python", default=sys.executable, help=f"for {', '.join(OLD_PYTHON_LIBRARIES)}")
    options = parser.parse_args()
    comparisons = [
        comparison
        for comparison in [*COMPARISONS, *random_shapes.draw_comparisons(options.seed)]
        if re.search(options.pattern, f"{comparison.group}: {comparison.label}")
    ]
    speedups, failures = [], []
    for group, members in itertools.groupby(comparisons, lambda comparison: comparison.group):
        speedups += _run_group(group, list(members), options, failures)
    for name, is_in_r in (("Python, C++ and Rust", False), ("R", True)):
        if selected := [speedup for speedup in speedups if (speedup.library in R_LIBRARIES) == is_in_r]:
            print(f"{len(selected)} comparisons with libraries in {name}: {_summarize_speedups(selected)}.")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
