"""Counter-based random numbers: each depends only on a seed and a position, so any thread can generate it."""

import math

import numpy as np

from ..engine.blocks import partition_rows
from ..engine.buffers import allocate_scratch
from ..engine.jit import parallel_kernel
from ..engine.jit_functions import jit_inline
from ..engine.memory import (
    broadcast_register_block,
    get_register_block_lanes,
    get_register_lanes,
    load_masked_vector,
    load_register_block,
    load_scalar,
    store_scalar,
    store_vector,
)
from ..engine.simd import compute_log, compute_sqrt, multiply_add
from .rows import MAX_BLOCK_LANES, MAX_FLOAT64_LANES

# Taylor coefficients in descending order; 11 terms reach float64 precision for |x| <= pi / 2.
_SINE_COEFFICIENTS = tuple((-1) ** i / math.factorial(2 * i + 1) for i in reversed(range(11)))
_COSINE_COEFFICIENTS = tuple((-1) ** i / math.factorial(2 * i) for i in reversed(range(11)))


@jit_inline
def draw_uniform(seed: int, position: int) -> float:
    """Return the SplitMix64 output at `position` for `seed`, as a float in [0, 1)."""
    z = np.uint64(seed) + np.uint64(position) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ z >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53


@jit_inline
def _fill_normal(noise: np.ndarray, seed: int, position: int) -> None:
    """Fill the 1-D `noise` with standard normal variates by the Box-Muller transform, from `position` on.

    The sine and cosine of the half angle come from their Taylor series. `len(noise)` must be a multiple of two register
    blocks.
    """
    width = get_register_block_lanes(noise)
    for offset in range(len(noise)):
        store_scalar(noise, offset, draw_uniform(seed, position + offset))
    for offset in range(0, len(noise), 2 * width):
        radius = compute_sqrt(
            compute_log(broadcast_register_block(noise, 1) / (load_register_block(noise, offset) + 2.0**-53)) * 2
        )
        half_angle = (load_register_block(noise, offset + width) - 0.5) * np.pi
        sine = cosine = broadcast_register_block(noise, 0)
        for term in range(len(_SINE_COEFFICIENTS)):
            sine = multiply_add(sine, half_angle * half_angle, _SINE_COEFFICIENTS[term])
            cosine = multiply_add(cosine, half_angle * half_angle, _COSINE_COEFFICIENTS[term])
        store_vector(noise, offset, radius * 2 * sine * half_angle * cosine)
        store_vector(noise, offset + width, radius * multiply_add(cosine * 2, cosine, -1))


@parallel_kernel
def _draw_gaussian_rows_kernel(
    block: int,
    start: int,
    stop: int,
    components: np.ndarray,
    means: np.ndarray,
    roots: np.ndarray,
    seed: int,
    out: np.ndarray,
) -> None:
    """Fill `out[start:stop]`, (n_rows, d), as `draw_gaussian_rows` describes; `roots` is flattened."""
    d = out.shape[1]
    noise, row = allocate_scratch(MAX_BLOCK_LANES * d, out), allocate_scratch(d + MAX_FLOAT64_LANES, out)
    for first in range(start, stop, MAX_BLOCK_LANES):
        _fill_normal(noise, seed, first * d)
        for i in range(first, min(first + MAX_BLOCK_LANES, stop)):
            k, offset = load_scalar(components, i), (i - first) * d
            for j in range(0, d, get_register_lanes(out)):
                value = load_masked_vector(out, means, k * d + j, d - j)
                if roots.size == means.size:
                    value = multiply_add(
                        load_masked_vector(out, roots, k * d + j, d - j),
                        load_masked_vector(out, noise, offset + j, d - j),
                        value,
                    )
                for c in range(0 if roots.size == means.size else min(j + get_register_lanes(out), d)):
                    value = multiply_add(
                        load_masked_vector(out, roots, (k * d + c) * d + j, d - j),
                        load_scalar(noise, offset + c),
                        value,
                    )
                store_vector(row, j, value)
            for j in range(d):
                store_scalar(out, i * d + j, load_scalar(row, j))


def draw_gaussian_rows(components: np.ndarray, means: np.ndarray, roots: np.ndarray, seed: int) -> np.ndarray:
    """Return (n_rows, d) samples, row i from the Gaussian with index `components[i]`.

    `means` is (n_components, d). `roots` holds standard deviations, (n_components, d), or upper triangular factors R
    with R'R = covariance, (n_components, d, d).
    """
    out, d = np.empty((len(components), means.shape[1])), means.shape[1]
    means, roots = np.require(means, requirements=("C", "W")), np.require(roots, requirements=("C", "W")).ravel()
    _draw_gaussian_rows_kernel(
        partition_rows(len(out), 100 * d + 4 * roots.size // len(means)), components, means, roots, seed, out
    )
    return out


@parallel_kernel
def _draw_weighted_indices_kernel(
    block: int, start: int, stop: int, cumulative_weights: np.ndarray, seed: int, out: np.ndarray
) -> None:
    """Fill `out[start:stop]` by branchless binary search of uniform variates in the 1-D `cumulative_weights`."""
    for i in range(start, stop):
        target, low, size = draw_uniform(seed, i) * cumulative_weights[-1], 0, len(cumulative_weights)
        while size > 1:
            low += size // 2 * (load_scalar(cumulative_weights, low + size // 2 - 1) <= target)
            size -= size // 2
        store_scalar(out, i, low)


def draw_weighted_indices(weights: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Return `size` indices drawn with replacement, with probabilities proportional to `weights`."""
    out = np.empty(size, np.intp)
    _draw_weighted_indices_kernel(partition_rows(size, 100), weights.cumsum(), seed, out)
    return out
