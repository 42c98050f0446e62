"""Check a wheel with precompiled kernels: `python -m release.check_wheel dist/fastem-*.whl`.

The wheel is unpacked outside the checkout, and runs on this environment's libraries with an empty, read-only cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

from fastem.engine.cpu_levels import LEVELS, list_supported_levels

MAX_WHEEL_BYTES = 25_000_000
OLDER_CPU = {"NUMBA_CPU_NAME": "nehalem", "NUMBA_CPU_FEATURES": "+sse4.2"}  # below every x86-64 level
FIRST_FIT = "result = fastem.KMeans(3, random_state=0).fit(X).inertia_"
ALL_TASKS = """
from fastem.cli.warmup_tasks import TASKS, run_task
result = [run_task(name, dtype) for name in TASKS for dtype in (np.float32, np.float64)]
"""
# Unlike the tasks, these use default arguments and threads, on other shapes.
DEFAULT_CALLS = """
for rows in X, X.astype(np.float32), np.random.default_rng(1).normal(size=(50_000, 20)):
    for name in "KMeans", "MiniBatchKMeans", "GaussianMixture", "BayesianGaussianMixture", "StudentMixture":
        model = getattr(fastem, name)(5, random_state=0).fit(rows)
        result = model.predict(rows[:1]).tolist(), model.score(rows), str(model.summary(rows))
"""
SCRIPT = """
import json, os, numpy as np, fastem
from numba.core import event
assert os.path.samefile(os.path.dirname(fastem.__file__), "fastem"), fastem.__file__
X = np.random.default_rng(0).normal(size=(600, 4)) + 5 * (np.arange(600) % 3)[:, None]
with event.install_recorder("numba:compile") as recorder:
    exec({code!r})
compiled = {{record.data["dispatcher"].py_func.__qualname__ for _, record in recorder.buffer}}
print(json.dumps([result, sorted(compiled)]))
"""


class Outcome(NamedTuple):
    result: object  # the variable `result` of the code
    compiled: list[str]  # the functions that Numba compiled


def run_unpacked(directory: Path, code: str, **variables: str) -> Outcome:
    """Run `code` in a new process, on the wheel unpacked in `directory`, with further environment `variables`."""
    # A regular file in the path makes the cache unwritable even for root.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {"NUMBA_CACHE_DIR": str(directory / "fastem" / "py.typed" / "cache")} | variables
    command = [sys.executable, "-c", SCRIPT.format(code=code)]
    process = subprocess.run(command, cwd=directory, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return Outcome(*json.loads(process.stdout))


def find_problems(wheel: Path, directory: Path) -> list[str]:
    """Unpack `wheel` in `directory`, and return a message for each failed check."""
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(directory)
    problems = []
    if wheel.stat().st_size >= MAX_WHEEL_BYTES:
        problems.append(f"The wheel has {wheel.stat().st_size:,} bytes, but the limit is {MAX_WHEEL_BYTES:,}")
    counts = {level.name: len(list(directory.glob(f"fastem/precompiled/{level.name}/*.nbc"))) for level in LEVELS}
    if len(set(counts.values())) > 1:
        problems.append(f"The levels have different numbers of kernels: {counts}")
    targets = {"this CPU": {}} | {level.name: level.make_environment() for level in list_supported_levels()}
    for target, variables in targets.items():
        if compiled := run_unpacked(directory, ALL_TASKS + DEFAULT_CALLS, **variables).compiled:
            problems.append(f"On {target}, these were compiled: {', '.join(compiled)}")
    if LEVELS[0].name.startswith("x86"):
        native, older = run_unpacked(directory, FIRST_FIT), run_unpacked(directory, FIRST_FIT, **OLDER_CPU)
        if not older.compiled or abs(older.result / native.result - 1) > 1e-9:
            problems.append(f"An older CPU must compile and get the inertia {native.result}, but gave {older}")
    return problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    wheel = parser.parse_args().wheel
    with tempfile.TemporaryDirectory() as directory:
        if problems := find_problems(wheel, Path(directory)):
            sys.exit("\n".join(problems))
    print(f"{wheel.name} passed: {wheel.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
