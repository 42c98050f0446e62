"""The time of a new process: with a saved model, with an empty kernel cache, and with a release wheel.

python -m benchmarks.startup [--wheel dist/fastem-*.whl]
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODELS = "KMeans", "GaussianMixture"
N_REPEATS = 5
ROWS = "import numpy as np, fastem; X = np.random.default_rng(0).normal(size=(1000, 4)); X[::2] += 4"


def time_process(arguments: list[str], package_root: Path, directory: Path, n_repeats: int = N_REPEATS) -> float:
    """Return the least wall time of Python with `arguments`, run in `directory`, which also holds its kernel cache."""
    environment = os.environ | {"PYTHONPATH": str(package_root), "NUMBA_CACHE_DIR": str(directory)}
    directory.mkdir(exist_ok=True)
    times = []
    for _ in range(n_repeats):
        start_time = time.perf_counter()
        subprocess.run([sys.executable, *arguments], cwd=directory, env=environment, stdout=subprocess.PIPE, check=True)
        times.append(time.perf_counter() - start_time)
    return min(times)


def report_model(name: str, package_root: Path, directory: Path, import_time: float) -> None:
    """Print the time of a first fit with an empty cache, and then of loading that model and predicting."""
    fit = f"{ROWS}; model = fastem.{name}(3, random_state=0).fit(X)"
    seconds = time_process(["-c", fit], package_root, directory, 1)
    print(f"{name}, first fit: {seconds:.2f} s", flush=True)
    time_process(["-c", f"{fit}; fastem.save(model, 'model.fastem')"], package_root, directory, 1)
    seconds = time_process(["-c", f"{ROWS}; fastem.load('model.fastem').predict(X[:1])"], package_root, directory)
    print(f"{name}, load and predict: {seconds:.2f} s, {seconds / import_time:.2f} times the imports", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheel", type=Path, help="time this wheel instead of the checkout")
    wheel = parser.parse_args().wheel
    with tempfile.TemporaryDirectory() as temporary:
        directory, package_root = Path(temporary), ROOT
        if wheel:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(package_root := directory / "wheel")
        compileall.compile_dir(package_root / "fastem", quiet=1)  # as pip does
        import_time = time_process(["-c", "import numba, sklearn.base"], package_root, directory)
        print(f"Importing Numba and sklearn.base: {import_time:.2f} s")
        for name in MODELS:
            report_model(name, package_root, directory / name, import_time)
        write_csv = f"{ROWS}; np.savetxt('data.csv', X[:150], delimiter=',', header='a,b,c,d', comments='')"
        time_process(["-c", write_csv], package_root, directory / "KMeans", 1)
        seconds = time_process(["-m", "fastem", "fit", "data.csv"], package_root, directory / "KMeans")
        print(f"fastem fit, 150 rows: {seconds:.2f} s, {seconds / import_time:.2f} times the imports")


if __name__ == "__main__":
    main()
