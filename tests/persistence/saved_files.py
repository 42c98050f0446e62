"""Saved models that represent users' files, with their expected outputs. Never regenerate them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import fastem

from ..estimator_helpers import compute_output

# Rounding depends on the CPU's vector width and its fused multiply-add, and an update amplifies it.
OUTPUT_TOL, UPDATE_TOL = 1e-7, 1e-5


def get_directory(version):
    return Path(__file__).parent / f"format{version}"


def read_expected(version):
    return json.loads((get_directory(version) / "expected.json").read_text())


def load_case(version, name):
    """Return the loaded fixture, and the X and y of its expected outputs."""
    expected = read_expected(version)[name]
    X = pd.DataFrame(expected["X"]) if isinstance(expected["X"], dict) else np.array(expected["X"])
    return fastem.load(get_directory(version) / f"{name}.fastem"), X, np.array(expected["y"])


def assert_output_matches(model, X, y, expected, tol):
    output = model.score_samples(X, y) if isinstance(model, fastem.RegressionMixture) else compute_output(model, X)
    assert_allclose(output, expected, rtol=tol, atol=tol)
