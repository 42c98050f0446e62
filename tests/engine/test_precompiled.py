"""Wheels with precompiled kernels: they are loaded on a full match, and never otherwise."""

import importlib.machinery
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import llvmlite
import numba
import pytest
from numba import types

from fastem.engine import cache, cpu, cpu_levels, integer_dot
from fastem.engine.cpu_levels import LEVELS, list_supported_levels
from release.check_wheel import OLDER_CPU, run_unpacked

ROOT = Path(__file__).parents[2]
KERNEL = "fastem.kernels.example", (types.float64[::1],)
RIDGE_FIT = "result = fastem.BayesianRidge().fit(X[:, 1:], X[:, 0]).predict(X[:3, 1:]).tolist()"
needs_level = pytest.mark.skipif(not list_supported_levels(), reason="no level is defined for this CPU")
needs_x86 = pytest.mark.skipif(len(LEVELS) < 2, reason="simulates x86-64 CPUs")


def build_wheel(output_directory, **variables):
    pytest.importorskip("hatchling")
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", output_directory]
    subprocess.run(command, cwd=ROOT, env=os.environ | variables, check=True)
    return next(output_directory.glob("*.whl"))


def test_plain_wheel_is_pure_python(tmp_path):
    wheel = build_wheel(tmp_path, FASTEM_PRECOMPILE="")
    assert wheel.name.endswith("-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert not [name for name in archive.namelist() if name.endswith(".nbc") or name.startswith("release")]


@pytest.mark.slow
@needs_level
def test_precompiled_wheel(tmp_path):
    """Builds a few kernels for the lowest level, and for the highest, which this CPU need not support."""
    options = f"--tasks ridge --levels {LEVELS[0].name} {LEVELS[-1].name}"
    wheel = build_wheel(tmp_path, FASTEM_PRECOMPILE="1", FASTEM_PRECOMPILE_OPTIONS=options)
    assert f"-cp{sys.version_info.major}{sys.version_info.minor}-" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(directory := tmp_path / "unpacked")
    lowest, highest = (list(directory.glob(f"fastem/precompiled/{LEVELS[i].name}/*.nbc")) for i in (0, -1))
    assert len(lowest) == len(highest) > 0
    loaded = run_unpacked(directory, RIDGE_FIT, **LEVELS[0].make_environment())
    assert not loaded.compiled
    if len(LEVELS) > 1:
        older = run_unpacked(directory, RIDGE_FIT, **OLDER_CPU)
        assert older.compiled
        assert older.result == pytest.approx(loaded.result)


@pytest.fixture
def make_path(monkeypatch):
    """Return a function that computes the path of `KERNEL` as a new process would."""
    monkeypatch.setattr(cache, "_compute_portable_fingerprint", cache._compute_portable_fingerprint.__wrapped__)
    return lambda: cache.make_precompiled_path(KERNEL, LEVELS[0])


@needs_level
@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (numba, "__version__", "0.0.1"),
        (llvmlite, "__version__", "0.0.1"),
        (importlib.machinery, "EXTENSION_SUFFIXES", [".cpython-399-x86_64-linux-gnu.so"]),
        (numba.config, "BOUNDSCHECK", 1),
        (cache, "COMPILED_PACKAGES", ("engine",)),
        (cpu, "REGISTERS_PER_BLOCK", 3),
        (integer_dot, "MAX_CODE", 5),
    ],
)
def test_mismatch_changes_the_path(owner, name, value, make_path, monkeypatch):
    expected = make_path()
    monkeypatch.setattr(owner, name, value)
    assert make_path() != expected


@needs_level
def test_patch_releases_of_python_and_numpy_keep_the_path(make_path, monkeypatch):
    expected = make_path()
    monkeypatch.setattr(sys, "version", "3.15.99")
    monkeypatch.setattr(cache.np, "__version__", "2.5.99")
    assert make_path() == expected


@needs_x86
def test_level_needs_each_of_its_features(monkeypatch):
    for level in LEVELS:
        monkeypatch.setattr(cpu, "FEATURES", frozenset(level.features))
        assert list_supported_levels()[0] == level
        for feature in level.features:
            monkeypatch.setattr(cpu, "FEATURES", frozenset(level.features) - {feature} | {f"-{feature[1:]}"})
            assert level not in list_supported_levels()


def test_all_modules_that_read_features_are_listed():
    readers = {path.stem for path in (ROOT / "fastem").rglob("*.py") if re.search(rb"\bFEATURES\b", path.read_bytes())}
    readers.remove("cpu_levels")
    assert readers == {module.__name__.rpartition(".")[2] for module in cpu_levels.FEATURE_DEPENDENT_MODULES}


@needs_level
def test_export_needs_the_level_as_target(tmp_path):
    with pytest.raises(ValueError, match="NUMBA_CPU_NAME"):
        cache.export_entry(KERNEL, LEVELS[0]._replace(cpu_name="other"), tmp_path)
