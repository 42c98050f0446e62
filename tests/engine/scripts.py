"""Runs test scripts in subprocesses, after a prelude that defines `X` and `fit`."""

import os
import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import os, numpy as np, fastem
X = np.random.default_rng(0).normal(size=(50_000, 4))
def fit(*_):
    return fastem.KMeans(8, init=X[:8], max_iter=5).fit(X).inertia_
"""


def make_command(code):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]


def run_script(code, cwd=None, **env):
    process = subprocess.run(
        make_command(code), env=os.environ | env, cwd=cwd, capture_output=True, text=True, timeout=600
    )
    if "No threading layer could be loaded" in process.stderr:
        pytest.skip("this threading layer is not installed")
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()
