"""Integer dot products of quantized vectors, against int64 NumPy."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastem.engine.cpu import REGISTER_BLOCK_BYTES
from fastem.engine.integer_dot import CODE_DTYPE, CODE_OFFSET, CODES_PER_WORD
from fastem.engine.memory import store_vector
from fastem.kernels.kmeans import codes
from fastem.kernels.rows import round_up_to_multiple

LANES = REGISTER_BLOCK_BYTES // 4


@numba.njit
def multiply_codes(X, origin, centered, signed, shifted, panels, out):
    """Write the products of all LANES rows of X with its first four to `out`."""
    d, stride = X.shape[1], len(origin) // CODES_PER_WORD
    for i in range(len(X)):
        step, _ = codes.center_row(X, i, np.float32(1), origin, 1.0, centered)
        codes.encode_row(centered, d, step, 0, signed, i * len(origin))
        codes.encode_row(centered, d, step, CODE_OFFSET, shifted, i * len(origin))
        codes.store_lane(signed.view(np.int32), i * stride, d, panels, i)
    codes.finish_panel(panels, 0, d)
    dots = codes.compute_dot_products(panels, 0, d, shifted.view(np.int32), 0, stride, (X, 0, 0))
    for r in range(4):
        store_vector(out, r * LANES, dots[r])


@pytest.mark.parametrize("d", [1, 3, 4, 17, 127, 128, 129, 700, 4100])
def test_partial_sums_do_not_overflow(d):
    X = np.random.default_rng(d).standard_normal((LANES, d), np.float32)
    X[0], X[1], X[2] = 1, np.arange(d) % 4 < 2, np.arange(d) < 2  # each has the largest possible sum with itself
    X[4:8] = -X[:4]
    size = round_up_to_multiple(d, codes.COLUMN_MULTIPLE)
    signed, shifted = np.zeros((2, LANES * size), CODE_DTYPE)
    panels, out = np.zeros(LANES * codes.get_panel_length(d), np.int32), np.empty((4, LANES), np.float32)
    multiply_codes(X, *np.zeros((2, size), np.float32), signed, shifted, panels, out)
    integers = signed.reshape(LANES, size).astype(np.int64)
    expected = integers[:4] @ integers.T
    assert_allclose(out, expected, atol=2e-7 * expected.max())
    cosines = np.sum(integers[:, :d] * X, axis=1) / np.linalg.norm(integers, axis=1) / np.linalg.norm(X, axis=1)
    assert cosines.min() > 0.999
