"""Compare the working tree with a commit on the ASV suite; exit with 1 on a slowdown, more memory or a worse objective.

Each side has a process, and the two take turns of a few calls, so that a change in the machine's load affects both.
The time ratio is the median over the pairs of turns. While it is far from 1, in either direction, it is measured again
in new processes.
"""

import argparse
import io
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from . import gate_calls
from .worker import ROOT, Worker
from .workloads import WORKLOADS

QUICK_WORKLOADS = "assignment", "log-density", "gaussian-full", "gaussian-small", "select-small"
MAX_RATIOS = {"time": 1.25, "memory": 1.15, "objective": 1.002}
MEMORY_TOLERANCE_BYTES = 1 << 20
PAIRS_PER_ROUND, MAX_ROUNDS = 8, 5
CONCLUSIVE_RATIO = 1.1  # a time ratio within this factor of 1 needs no further round


def _start_workers(base_tree: Path) -> list[Worker]:
    """Return processes that import fastem from `base_tree` and from the working tree, with the same benchmarks."""
    paths = (os.pathsep.join(map(str, (tree, ROOT))) for tree in (base_tree, ROOT))
    return [Worker(sys.executable, os.environ | {"PYTHONSAFEPATH": "1", "PYTHONPATH": path}) for path in paths]


def _measure_time_ratios(workers: list[Worker], name: str) -> list[float]:
    """Return the tree's time over the base's for each of PAIRS_PER_ROUND pairs of turns. The first side alternates."""
    ratios = []
    for pair in range(PAIRS_PER_ROUND):
        order = (1, 0) if pair % 2 else (0, 1)
        seconds = {side: workers[side].call_function(gate_calls.time_turn, name) for side in order}
        ratios.append(seconds[1] / seconds[0])
    return ratios


def is_conclusive(ratios: list[float]) -> bool:
    return bool(ratios) and 1 / CONCLUSIVE_RATIO <= statistics.median(ratios) <= CONCLUSIVE_RATIO


def exceeds_limit(metric: str, old: float, new: float) -> bool:
    """Return whether the `new` value of `metric` is a regression from `old`. NaN is one."""
    return not new <= old + abs(old) * (MAX_RATIOS[metric] - 1) + MEMORY_TOLERANCE_BYTES * (metric == "memory")


def compare_trees(base_tree: Path, names: list[str]) -> dict[tuple[str, str], tuple[float, float]]:
    """Return (base's value, tree's value) by (workload, metric). Times are relative to the base's."""
    results, time_ratios = {}, {name: [] for name in names}
    for round_index in range(MAX_ROUNDS):
        pending = [name for name, ratios in time_ratios.items() if not is_conclusive(ratios)]
        workers = _start_workers(base_tree) if pending else []
        for name in pending:
            if not round_index:
                new = workers[1].call_function(gate_calls.track_metrics, name)
                try:
                    old = workers[0].call_function(gate_calls.track_metrics, name)
                except RuntimeError as error:  # the base predates the feature
                    print(f"{name} is skipped, since it fails on the base: {str(error).splitlines()[-1]}")
                    del time_ratios[name]
                    continue
                results |= {(name, metric): (old[metric], new[metric]) for metric in new}
            time_ratios[name] += _measure_time_ratios(workers, name)
            results[name, "time"] = 1.0, statistics.median(time_ratios[name])
        for worker in workers:
            worker.close()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(WORKLOADS), metavar="WORKLOAD", help="default: all")
    parser.add_argument("--base", default="main", help="the commit to compare with")
    parser.add_argument("--quick", action="store_true", help="only the three core kernels, a small fit and select")
    options = parser.parse_args()
    os.environ.setdefault("NUMBA_CACHE_DIR", str(ROOT / ".asv" / "kernels"))  # keyed by source, so the sides can share
    sources = subprocess.check_output(["git", "archive", options.base, "fastem"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as directory, tarfile.open(fileobj=io.BytesIO(sources)) as archive:
        archive.extractall(directory, filter="data")
        results = compare_trees(Path(directory), options.names or [*(QUICK_WORKLOADS if options.quick else WORKLOADS)])
    regressions = [key for key, values in results.items() if exceeds_limit(key[1], *values)]
    for (name, metric), (old, new) in results.items():
        print(
            f"{name:20} {metric:10} {new / old:7.3f} of {options.base}'s{'  WORSE' * ((name, metric) in regressions)}"
        )
    sys.exit(bool(regressions) or not results)


if __name__ == "__main__":
    main()
