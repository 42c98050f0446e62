"""The on-disk kernel cache: its keys, its invalidation and its eviction."""

import collections
import os
import shutil
import sys
import time
import zipfile
from pathlib import Path

import pytest

import fastem
from fastem.engine import cache
from fastem.engine.jit import serial_kernel

from .scripts import run_script

PACKAGE_DIRECTORY = Path(fastem.__file__).parent
COUNT_COMPILES = """
from numba.core import event
with event.install_recorder("numba:compile") as compiles:
    fastem.KMeans(1, init=X[:1]).fit(X)
print(len(compiles.buffer))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="moves the user cache with XDG_CACHE_HOME")
def test_cache_reuse_and_invalidation(tmp_path):
    shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "fastem", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "fastem" / "__pycache__").touch()  # a regular file at the directory's path blocks writes even by root
    unwritable = str(tmp_path / "fastem" / "__pycache__" / "home")
    cache_env = {"XDG_CACHE_HOME": str(tmp_path / "home"), "NUMBA_CACHE_DIR": ""}
    assert run_script(COUNT_COMPILES, tmp_path, **cache_env) != "0"
    assert run_script(COUNT_COMPILES, tmp_path, **cache_env) == "0"
    damaged = next((tmp_path / "home").rglob("*checks*.nbc"))
    damaged.write_bytes(damaged.read_bytes()[:-99])
    unused = write_aged_file(damaged.with_name(f"unused-{'1' * 24}.nbc"), 40)
    assert run_script(COUNT_COMPILES, tmp_path, **cache_env) != "0"
    assert not unused.exists()
    assert run_script(COUNT_COMPILES, tmp_path, **cache_env | {"XDG_CACHE_HOME": unwritable}) != "0"
    with open(tmp_path / "fastem" / "engine" / "simd.py", "a") as source_file:
        source_file.write("# edited\n")
    assert run_script(COUNT_COMPILES, tmp_path, **cache_env) != "0"


def write_aged_file(path, days, content=b"code"):
    path.write_bytes(content)
    os.utime(path, (time.time() - days * cache.SECONDS_PER_DAY,) * 2)
    return path


def test_eviction_removes_only_stale_entries_of_other_builds(tmp_path):
    expected_paths = {
        write_aged_file(tmp_path / f"ours-{cache._get_build_id()}{'0' * 16}.nbc", 900),
        write_aged_file(tmp_path / f"recent-{'1' * 24}.nbc", 20),
        write_aged_file(tmp_path / f"{'2' * 32}.tmp", 0),
        write_aged_file(tmp_path / "module.function-12.py311.1.nbc", 900),
        write_aged_file(tmp_path / "module.cpython-311.pyc", 900),
    }
    write_aged_file(tmp_path / f"unused-{'1' * 24}.nbc", 40)
    write_aged_file(tmp_path / f"{'3' * 32}.tmp", 40)
    cache.evict_entries(tmp_path)
    assert set(tmp_path.iterdir()) == expected_paths


def test_lru_size_limit_for_other_builds(tmp_path, monkeypatch):
    paths = [tmp_path / f"kernel-{str(build) * 24}.nbc" for build in range(4)]
    for days, path in enumerate(paths, 2):
        cache._write_entry(path, b"code")
        write_aged_file(path, days, path.read_bytes())
    assert cache._read_and_touch_entry(paths[3]) == b"code"
    monkeypatch.setattr(cache, "MAX_OTHER_BUILD_BYTES", 2 * paths[0].stat().st_size)
    cache.evict_entries(tmp_path)
    assert set(tmp_path.iterdir()) == {paths[0], paths[3]}


def compute_fingerprint(monkeypatch, package):
    monkeypatch.setattr(cache.importlib.resources, "files", lambda _: package)
    return cache._compute_portable_fingerprint.__wrapped__()


@pytest.mark.parametrize("subdirectory", ["engine", "engine/nested", "kernels", "kernels/nested/deeper"])
def test_fingerprint_covers_contents_and_paths(subdirectory, tmp_path, monkeypatch):
    for name in ("engine/__pycache__", "kernels", subdirectory):
        (tmp_path / name).mkdir(parents=True, exist_ok=True)
    module, fingerprints = tmp_path / subdirectory / "module.py", []
    for content in ("LIMIT = 1", "LIMIT = 2"):
        module.write_text(content)
        fingerprints.append(compute_fingerprint(monkeypatch, tmp_path))
    module.rename(module.with_name("renamed.py"))
    fingerprints.append(compute_fingerprint(monkeypatch, tmp_path))
    assert len(set(fingerprints)) == 3
    (tmp_path / "engine" / "__pycache__" / "module.cpython-315.pyc").touch()
    assert compute_fingerprint(monkeypatch, tmp_path) == fingerprints[-1]


@pytest.mark.slow
def test_zip_import_has_the_fingerprint_of_the_directory(tmp_path):
    with zipfile.ZipFile(tmp_path / "package.zip", "w") as archive:
        for path in PACKAGE_DIRECTORY.rglob("*.py"):
            archive.write(path, path.relative_to(PACKAGE_DIRECTORY.parent))
    code = "from fastem.engine import cache; print('package.zip' in cache.__file__, cache._compute_fingerprint())"
    assert (
        run_script(code, tmp_path, PYTHONPATH=str(tmp_path / "package.zip")) == f"True {cache._compute_fingerprint()}"
    )


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "get_cache_directories", lambda: [tmp_path])
    return tmp_path


def define_kernel(module_name, expression):
    namespace = {"__name__": module_name}
    exec(f"def compute_value(x): return {expression}", namespace)
    return serial_kernel(namespace["compute_value"])


@pytest.mark.parametrize("is_terminal", [False, True])
def test_compilation_is_announced_once_on_a_terminal(is_terminal, cache_directory, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    cache._announce_compilation.cache_clear()
    for value in (1, 1.5):
        define_kernel(__name__, "x")(value)
    assert capsys.readouterr().err.count("compiling") == is_terminal
    cache._announce_compilation.cache_clear()
    define_kernel(__name__, "x")(1)  # loaded from the cache
    assert not capsys.readouterr().err


def test_equal_function_names_do_not_share_entries(cache_directory):
    assert define_kernel(cache.__name__, "x + 1")(10) == 11
    assert define_kernel(__name__, "x + 2")(10) == 12
    assert len(list(cache_directory.iterdir())) == 2


def test_field_order_of_an_argument_is_in_the_key(cache_directory):
    """A NamedTuple may be defined outside the fingerprinted packages, and its field offsets are compiled in."""
    for fields in (["low", "high"], ["high", "low"]):
        interval = collections.namedtuple("Interval", fields)(low=1, high=5)
        assert define_kernel(__name__, "x[0].high")((interval,)) == 5


@pytest.mark.slow
def test_compiled_code_is_fingerprinted_and_uniquely_named():
    """Cache entries are named after kernels, and symbols after JIT functions and their arguments' class names."""
    code = """
        import collections, gc, importlib, pkgutil, sys
        from fastem.engine import cache, jit_functions
        for module in pkgutil.walk_packages(fastem.__path__, "fastem."):
            if module.name != "fastem.__main__":
                importlib.import_module(module.name)
        prefixes = tuple(f"fastem.{package}." for package in cache.COMPILED_PACKAGES)
        functions = [cache.get_qualified_name(function) for function in jit_functions._OPTIONS]
        kernels = [value._name for value in gc.get_objects() if type(value) is cache.KernelCache]
        classes = [cls.__name__ for cls in tuple.__subclasses__() if cls.__module__.startswith(prefixes)]
        assert not [name for name in functions + kernels if not name.startswith(prefixes)]
        for names in (functions, kernels, classes):
            assert len(names) > 20
            print([name for name, count in collections.Counter(names).items() if count > 1])
    """
    assert run_script(code).splitlines() == ["[]"] * 3
