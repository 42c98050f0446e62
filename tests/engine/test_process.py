"""Threads, forks, signals and other CPU targets, tested in subprocesses."""

import collections
import os
import platform
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import joblib
import pytest

from .scripts import make_command, run_script

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and mprotect")]
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="tests fork under GNU OpenMP; macOS has no safe fork")
needs_two_cores = pytest.mark.skipif(joblib.cpu_count() < 2, reason="needs two cores")
TWO_THREADS = {"OMP_NUM_THREADS": "2", "NUMBA_NUM_THREADS": "2"}


@pytest.mark.slow
@needs_linux
@pytest.mark.parametrize("layer", ["omp", "workqueue", "tbb"])
def test_python_threads_and_forks(layer):
    code = """
        import multiprocessing, concurrent.futures
        first = fit()
        multiprocessing.set_start_method("fork")
        with concurrent.futures.ThreadPoolExecutor(4) as threads:
            results = list(threads.map(fit, range(16)))
        with multiprocessing.Pool(2) as pool:
            results += pool.map_async(fit, range(4)).get(120)
        print(set(results) == {first})
    """
    assert run_script(code, NUMBA_THREADING_LAYER=layer) == "True"


@pytest.mark.slow
@needs_linux
@needs_two_cores
@pytest.mark.parametrize(
    ("parent", "n_threads"), [("", 2), ("numba.njit(parallel=True)(lambda a: (a * a).sum())(np.ones(9999))", 1)]
)
def test_first_use_in_forked_child(parent, n_threads):
    """The child runs serially if its parent has used the OpenMP pool, and otherwise starts a new pool."""
    code = f"""
        import numba, sys
        {parent}
        assert "fastem.engine" not in sys.modules
        if not os.fork():
            fit()
            print(fastem.engine.threads.count_available_threads(), flush=True)
            os._exit(0)
        print(os.wait()[1])
    """
    assert run_script(code, NUMBA_THREADING_LAYER="omp", **TWO_THREADS).split() == [str(n_threads), "0"]


FORK_SERVER_SCRIPT = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numba
import numpy as np

import fastem

{module_level_code}


@numba.njit(parallel=True)
def sum_squares(values):
    return (values * values).sum()


def run_task():
    total = sum_squares(np.ones(1000))
    from fastem.engine.threads import count_available_threads

    X = np.random.default_rng(0).normal(size=(50_000, 4))
    fastem.KMeans(8, init=X[:8], max_iter=5).fit(X)
    return total, count_available_threads()


if __name__ == "__main__":
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        print(*pool.submit(run_task).result())
"""
MODULE_LEVEL_FITS = {
    "single-threaded": "fastem.KMeans(2, n_threads=1, random_state=0).fit(np.arange(20.0).reshape(10, 2))",
    "multi-threaded": "fastem.KMeans(2, init=np.eye(2), n_threads=2).fit(np.arange(1e6).reshape(-1, 2))",
    "none": "",  # the worker starts the pool before it imports the engine
}


@pytest.mark.slow
@needs_linux
@needs_two_cores
@pytest.mark.parametrize("case", MODULE_LEVEL_FITS)
def test_fork_server_workers_get_their_threads(case, tmp_path):
    """The fork server runs the module-level fit too. If that started GNU OpenMP, the worker would be terminated."""
    script = tmp_path / "script.py"
    script.write_text(FORK_SERVER_SCRIPT.format(module_level_code=MODULE_LEVEL_FITS[case]))
    environment = os.environ | TWO_THREADS
    process = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, timeout=600)
    assert process.stdout.split() == ["1000.0", "2"], process.stderr


@pytest.mark.slow
@needs_two_cores
def test_only_a_multi_threaded_call_starts_the_pool():
    code = """
        from fastem.engine import threads
        with threads.limit_threads(1):
            fit()
        fastem.KMeans(2, init=X[:2]).fit(X[:50])
        print(threads.count_available_threads(), threads._get_threading_layer())
        fit()
        print(threads._get_threading_layer())
    """
    assert run_script(code, NUMBA_THREADING_LAYER="workqueue", **TWO_THREADS).split() == ["2", "None", "workqueue"]


@pytest.mark.slow
@needs_two_cores
@pytest.mark.parametrize("layer", ["omp", "workqueue"])
def test_numba_and_threadpoolctl_limits(layer):
    code = """
        import numba, threadpoolctl
        from fastem.engine.threads import run_on_pool, limit_threads
        def print_thread_count():
            run_on_pool(lambda n_threads, *blocks: print(n_threads), 8)
        with threadpoolctl.threadpool_limits(1):
            print_thread_count()
        print_thread_count()
        with threadpoolctl.threadpool_limits(1, "blas"):
            print_thread_count()
        numba.set_num_threads(1)
        print_thread_count()
        with limit_threads(2):
            print_thread_count()
        print(numba.get_num_threads())
    """
    assert run_script(code, NUMBA_THREADING_LAYER=layer, **TWO_THREADS).split() == ["1", "2", "2", "1", "2", "1"]


@pytest.mark.slow
def test_disabled_jit_raises():
    code = """
        try:
            fit()
        except RuntimeError as error:
            print(error)
    """
    assert "NUMBA_DISABLE_JIT" in run_script(code, NUMBA_DISABLE_JIT="1")


@pytest.mark.slow
def test_thread_limits_are_respected():
    code = "from fastem.engine.threads import count_available_threads; print(count_available_threads())"
    assert run_script(code, OMP_NUM_THREADS="1") == "1"
    assert run_script(code, LOKY_MAX_CPU_COUNT="1") == "1"  # joblib applies this variable as it does a CPU quota


@pytest.mark.slow
def test_sigint_interrupts_fit_and_preserves_model():
    code = """
        X = np.random.default_rng(0).normal(size=(400_000, 64))
        model = fastem.GaussianMixture(2, means_init=X[:2], max_iter=1, tol=0).fit(X[:999])
        model.set_params(n_components=200, means_init=X[:200], max_iter=10**6)
        try:
            print("ready", flush=True)
            model.fit(X)
        except KeyboardInterrupt:
            print(len(model.weights_))
    """
    with subprocess.Popen(make_command(code), stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        time.sleep(2)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0].strip() == "2"


SIMD_TEST_FILES = "kernels/test_nearest.py", "distributions/test_gaussian.py", "algorithms/test_kmeans.py"
SIMD_TEST_FILTER = (
    "every_small_shape or screening or expanded or (bounds_give and euclid)"
    " or (textbook and not 400 and (full or diag) and not tied)"
)


def make_simd_test_script(*options):
    """Return a script that runs pytest with `options` on the tests that depend on the register width."""
    paths = [str(Path(__file__).parents[1] / name) for name in SIMD_TEST_FILES]
    arguments = [*paths, "-k", SIMD_TEST_FILTER, "-p", "no:cacheprovider", *options]
    return f"import pytest; raise SystemExit(pytest.main({arguments!r}))"


@pytest.mark.slow
def test_simd_filter_selects_the_expected_tests():
    """Renaming a test or a parameter would otherwise silently remove it from `test_kernels_on_narrower_cpus`."""
    output = run_script(make_simd_test_script("--collect-only", "--verbosity=-1"))
    assert collections.Counter(re.findall(r"::(test_\w+)\[", output)) == {
        "test_every_small_shape": 2,
        "test_every_small_shape_of_wide_rows": 16,
        "test_screening_is_exact": 18,
        "test_textbook_steps": 12,
        "test_bounds_give_exact_lloyd_steps": 9,
        "test_expanded_search_matches_differences": 18,
    }


@pytest.mark.slow
@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs Linux on x86-64")
@pytest.mark.parametrize(
    ("cpu", "features", "machine"),
    [("haswell", "+avx2,+fma", ""), ("x86-64", "+sse2", ""), ("x86-64", "+sse2", "arm64")],
)
def test_kernels_on_narrower_cpus(cpu, features, machine, tmp_path):
    """The last case runs NEON's tile sizes on SSE registers."""
    if cpu == "haswell" and "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this CPU has no AVX2")
    code = make_simd_test_script()
    if machine:
        patch_code = f"with mock.patch('platform.machine', lambda: {machine!r}): import fastem.engine.cpu"
        code = f"import numba; from unittest import mock\n{patch_code}\n{code}"
    assert " passed" in run_script(code, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features, NUMBA_CACHE_DIR=str(tmp_path))


@pytest.mark.slow
def test_kernels_stay_within_array_bounds():
    """Place X directly after and before PROT_NONE guard pages, so that an out-of-bounds access crashes."""
    code = """
        import ctypes, mmap
        pages = mmap.mmap(-1, 66 * mmap.PAGESIZE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        for page in (0, 65):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address + page * mmap.PAGESIZE), mmap.PAGESIZE, 0) == 0
        for dtype in (np.float32, np.float64):
            elements = np.frombuffer(pages, dtype, 64 * mmap.PAGESIZE // dtype().itemsize, mmap.PAGESIZE)
            elements[:] = np.random.default_rng(0).integers(9, size=len(elements))
            for n, d in [(n, d) for d in (1, 2, 3, 4, 5, 9, 17, 99) for n in (5, 64, 301)]:
                for X in (elements[: n * d].reshape(n, d), elements[-n * d :].reshape(n, d)):
                    k = min(n, 200) if d == 99 else 2
                    fastem.KMeans(k, init=X[:k]).fit(X).transform(X)
                    fastem.MiniBatchKMeans(2, init=X[:2]).partial_fit(X)
                    fastem.BayesianRidge().fit(X, X[:, 0]).predict(X)
                    for covariance_type in ("full", "diag"):
                        model = fastem.GaussianMixture(2, means_init=X[:2], covariance_type=covariance_type, max_iter=2)
                        model.fit(X).predict(X)
        print("done")
    """
    assert run_script(code) == "done"
