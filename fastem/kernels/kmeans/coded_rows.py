"""Rows that stay in memory as codes, and their distances to centers, with a float equivalent.

The codes are in row order, and any rows are transposed into a panel when they are searched. Resident panels would
need one copy of a row for each region that it probes.
"""

from typing import NamedTuple

import numpy as np

from ...engine.blocks import partition_rows
from ...engine.buffers import allocate_scratch
from ...engine.cpu import REGISTER_BYTES
from ...engine.integer_dot import CODE_DTYPE, CODE_OFFSET
from ...engine.jit import parallel_kernel
from ...engine.jit_functions import JitValue, generic, jit_allocating, jit_function, jit_inline
from ...engine.memory import (
    broadcast_scalar,
    get_register_block_lanes,
    get_register_lanes,
    load_masked_vector,
    load_register_block,
    load_scalar,
    store_scalar,
    store_vector,
)
from ...engine.simd import add_square, multiply_add, reduce_sum
from ..draws import draw_uniform
from ..rows import MAX_BLOCK_LANES, Rows, get_row_scale, load_scaled_tile, load_tile, round_up_to_multiple
from .codes import (
    COLUMN_MULTIPLE,
    SEGMENT_WORDS,
    center_row,
    compute_dot_products,
    encode_row,
    finish_panel,
    get_panel_length,
)
from .nearest import compute_four_tile_distances

ENCODING_COST = 16  # of one element, in float32 multiply-adds


class CodedRows(NamedTuple):
    """Vectors `rows.scales[i] * rows.data[i]`, whose data are codes, padded with zeros to whole float32 registers."""

    rows: Rows
    words: np.ndarray  # the codes, viewed as int32
    squared_norms: np.ndarray


class FloatRows(NamedTuple):
    """Vectors at full precision."""

    rows: Rows


Points = CodedRows | FloatRows


class EncodedRows(NamedTuple):
    """The output of `encode_rows`. All but `codes` are (n_rows,)."""

    codes: np.ndarray
    steps: np.ndarray
    squared_norms: np.ndarray  # of the decoded rows
    squared_errors: np.ndarray
    keys: np.ndarray  # a uint64 hash of the codes


def allocate_encoded_rows(n_rows: int, n_features: int) -> EncodedRows:
    codes = np.zeros((n_rows, round_up_to_multiple(n_features, REGISTER_BYTES // 4)), CODE_DTYPE)
    steps, squared_norms, squared_errors = np.empty((3, n_rows), np.float32)
    return EncodedRows(codes, steps, squared_norms, squared_errors, np.empty(n_rows, np.uint64))


@parallel_kernel
def _encode_rows_kernel(
    block: int, start: int, stop: int, rows: Rows, origin: np.ndarray, out: EncodedRows, words: np.ndarray
) -> None:
    d, width, n_words = rows.data.shape[1], out.codes.shape[1], words.shape[1]
    centered, multipliers = allocate_scratch(len(origin), origin), np.empty(n_words, np.uint32)
    for w in range(n_words):
        store_scalar(multipliers, w, np.uint32(draw_uniform(1, w) * 2.0**32))
    for i in range(start, stop):
        step = center_row(rows.data, i, get_row_scale(rows, i), origin, np.float32(1), centered)[0]
        error = encode_row(centered, d, step, 0, out.codes, i * width)
        squares, key = broadcast_scalar(out.steps, 0), np.uint64(0)
        for j in range(0, width, get_register_lanes(out.steps)):
            squares = add_square(load_masked_vector(out.steps, out.codes, i * width + j, MAX_BLOCK_LANES), squares)
        for w in range(n_words):
            key += np.uint64(load_scalar(words, i * n_words + w)) * np.uint64(load_scalar(multipliers, w))
        store_scalar(out.steps, i, step)
        store_scalar(out.squared_norms, i, reduce_sum(squares) * step * step)
        store_scalar(out.squared_errors, i, error * error)
        store_scalar(out.keys, i, key)


def encode_rows(rows: Rows, origin: np.ndarray) -> EncodedRows:
    """Return the codes of the dense, scaled `rows` minus `origin`, (n_features,)."""
    n_rows, d = rows.data.shape
    padded_origin = np.zeros(round_up_to_multiple(d, COLUMN_MULTIPLE), rows.data.dtype)
    padded_origin[:d] = origin
    out = allocate_encoded_rows(n_rows, d)
    _encode_rows_kernel(partition_rows(n_rows, ENCODING_COST * d), rows, padded_origin, out, out.codes.view(np.uint32))
    return out


def make_coded_rows(codes: np.ndarray, weights: np.ndarray, steps: np.ndarray, squared_norms: np.ndarray) -> CodedRows:
    return CodedRows(Rows(codes, weights, steps), codes.view(np.int32), squared_norms)


def gather_search_centers(centers: Points, order: np.ndarray) -> Points:
    """Return `centers[order]` in the form that `write_four_distances` requires, with three rows of padding."""
    order = np.append(order, (0, 0, 0))
    data, weights = centers.rows.data.take(order, axis=0), centers.rows.weights[:0]
    if isinstance(centers, FloatRows):
        return FloatRows(Rows(data, weights, centers.rows.scales))
    data.view(f"u{data.itemsize}")[:] += CODE_OFFSET
    return make_coded_rows(data, weights, centers.rows.scales[order], centers.squared_norms[order])


@generic
def allocate_point_tile(points: Points) -> JitValue:
    """Return the buffers for one register block of `points`."""


@generic
def load_point_tile(points: Points, row_indices: np.ndarray, tile: JitValue) -> None:
    """Transpose one register block of ascending `row_indices` into `tile`."""


@generic
def write_four_distances(centers: Points, k: int, tile: JitValue, out: np.ndarray, index: int) -> None:
    """Write the squared distances from `tile` to centers `k:k + 4` to four register blocks at `out[index:]`."""


@allocate_point_tile.register(FloatRows)
@jit_allocating
def _allocate_float_tile(points: FloatRows) -> np.ndarray:
    X = points.rows.data
    return allocate_scratch((X.shape[1] + 4) * get_register_block_lanes(X), X)


@load_point_tile.register(FloatRows)
@jit_inline
def _load_float_tile(points: FloatRows, row_indices: np.ndarray, tile: np.ndarray) -> None:
    load_scaled_tile(points.rows, row_indices, 0, tile, 0)


@write_four_distances.register(FloatRows)
@jit_inline
def _write_float_distances(centers: FloatRows, k: int, tile: np.ndarray, out: np.ndarray, index: int) -> None:
    squared_distances = compute_four_tile_distances(tile, 0, centers.rows.data, k, (tile, 0, 0))
    for c in range(4):
        store_vector(out, index + c * get_register_block_lanes(out), squared_distances[c])


@allocate_point_tile.register(CodedRows)
@jit_allocating
def _allocate_coded_tile(points: CodedRows) -> JitValue:
    """Return a panel, and two register blocks for the steps and the squared norms."""
    width = get_register_block_lanes(points.words)
    return (
        allocate_scratch((get_panel_length(points.rows.data.shape[1]) + 4) * width, points.words),
        allocate_scratch(2 * width, points.squared_norms),
    )


@load_point_tile.register(CodedRows)
@jit_function
def _load_coded_tile(points: CodedRows, row_indices: np.ndarray, tile: JitValue) -> None:
    panel, lanes = tile
    d, n_words, width = points.rows.data.shape[1], points.words.shape[1], get_register_block_lanes(panel)
    n_segments = get_panel_length(d) - n_words
    load_tile(points.words, row_indices, 0, panel, n_segments * width)
    for segment in range(n_segments - 1):  # shifts each segment to just after its initial partial sums
        for w in range(segment * SEGMENT_WORDS, (segment + 1) * SEGMENT_WORDS):
            store_vector(panel, (w + segment + 1) * width, load_register_block(panel, (w + n_segments) * width))
    finish_panel(panel, 0, d)
    for lane in range(width):
        i = load_scalar(row_indices, lane)
        store_scalar(lanes, lane, np.float32(-2) * load_scalar(points.rows.scales, i))
        store_scalar(lanes, width + lane, load_scalar(points.squared_norms, i))


@jit_inline
def _convert_products(centers: CodedRows, k: int, products: JitValue, lanes: np.ndarray) -> JitValue:
    """Return the squared distances to center `k`, from the `products` of the codes."""
    return multiply_add(
        products * load_scalar(centers.rows.scales, k),
        load_register_block(lanes, 0),
        load_register_block(lanes, get_register_block_lanes(lanes)) + load_scalar(centers.squared_norms, k),
    )


@write_four_distances.register(CodedRows)
@jit_inline
def _write_coded_distances(centers: CodedRows, k: int, tile: JitValue, out: np.ndarray, index: int) -> None:
    (panel, lanes), words, width = tile, centers.words, get_register_block_lanes(out)
    p0, p1, p2, p3 = compute_dot_products(
        panel, 0, centers.rows.data.shape[1], words, k * words.shape[1], words.shape[1], (panel, 0, 0)
    )
    store_vector(out, index, _convert_products(centers, k, p0, lanes))
    store_vector(out, index + width, _convert_products(centers, k + 1, p1, lanes))
    store_vector(out, index + 2 * width, _convert_products(centers, k + 2, p2, lanes))
    store_vector(out, index + 3 * width, _convert_products(centers, k + 3, p3, lanes))
