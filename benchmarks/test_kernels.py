"""The three core kernels and the machine's limits, for `pytest benchmarks`. The summary gives fractions of peak."""

import numpy as np
import pytest

from fastem import baseline
from fastem.data.chunk import Chunk, make_read_only
from fastem.distributions.covariances import COVARIANCE_TYPES
from fastem.distributions.gaussian import GaussianDistribution
from fastem.engine.blocks import BlockPartition
from fastem.engine.buffers import allocate_scratch
from fastem.engine.cpu import REGISTER_BLOCK_BYTES
from fastem.engine.jit import parallel_kernel
from fastem.engine.memory import broadcast_register_block, load_register_block, load_scalar
from fastem.engine.simd import multiply_add, reduce_sum
from fastem.kernels.checks import scan_extremes
from fastem.kernels.kmeans import assignment

from .datasets import Shape


def _run_multiply_adds(block, start, stop, out):
    values = allocate_scratch(256, out)
    a = b = c = d = broadcast_register_block(values, 0)
    for i in range(start, stop):
        x = load_register_block(values, i & 64)
        a, b = multiply_add(x, load_scalar(values, 0), a), multiply_add(x, load_scalar(values, 1), b)
        c, d = multiply_add(x, load_scalar(values, 2), c), multiply_add(x, load_scalar(values, 3), d)
    out[block] = reduce_sum(a + b + c + d)


def test_peak_arithmetic(benchmark, rate):
    kernel, out, n = parallel_kernel(_run_multiply_adds, is_builtin=False), np.ones(64), 20_000_000
    benchmark.pedantic(kernel, (BlockPartition(n, 64, n, 64), out), rounds=20, warmup_rounds=5)
    rate("multiply-adds", n * 4 * REGISTER_BLOCK_BYTES // 8)
    assert not out.any()


def test_peak_bandwidth(benchmark, rate):
    values = make_read_only(np.ones(64_000_000))
    assert benchmark.pedantic(scan_extremes, (values,), rounds=20, warmup_rounds=1)[0] == 1
    rate("bytes", values.nbytes)


@pytest.mark.parametrize(
    "shape", [Shape(200_000, 32, 48, center_scale=0), Shape(1_000_000, 64, 4, center_scale=0)], ids=str
)
def test_assignment(benchmark, rate, shape):
    X = shape.make_rows()
    arguments = Chunk(X).rows, X[: shape.k].copy()
    labels = benchmark.pedantic(assignment.assign_labels, arguments, rounds=20, warmup_rounds=1)
    rate(*("multiply-adds", X.size * shape.k) if shape.k > 8 else ("bytes", X.nbytes))
    assert (labels == baseline.assign(X, X[: shape.k])).all()


@pytest.mark.parametrize("with_statistics", [False, True], ids=["log-density", "and statistics"])
def test_gaussian(benchmark, rate, with_statistics):
    """The components overlap, so that no statistics are skipped."""
    shape = Shape(30_000, 64, 16, center_scale=0)
    X, distribution = shape.make_rows(), GaussianDistribution(COVARIANCE_TYPES["full"], shape.d)
    means, covariances = X[: shape.k] / 10, np.tile(np.eye(shape.d), (shape.k, 1, 1))
    params = distribution.pack_params({"weights": 1 / shape.k, "means": means, "covariances": covariances}, shape.k)
    call = (
        (distribution.accumulate_sums, (Chunk(X), distribution.compute_coefficients(params), None, X.dtype))
        if with_statistics
        else (distribution.evaluate_rows, (Chunk(X), params, "scores"))
    )
    result = benchmark.pedantic(*call, rounds=20, warmup_rounds=1)
    rate("multiply-adds", shape.n * shape.k * shape.d * (shape.d + 3) // 2 * (1 + with_statistics))
    expected = baseline.responsibilities(baseline.gaussian_log_density(X, means, covariances) - np.log(shape.k))[1]
    assert (result[1] if with_statistics else result.sum()) == pytest.approx(expected * shape.n)
