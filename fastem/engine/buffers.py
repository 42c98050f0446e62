"""Buffers aligned to a cache line, so that no vector access spans two lines."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from .cpu import CACHE_LINE_BYTES
from .jit_functions import jit_allocating
from .memory import store_scalar
from .numba_compat import cgutils, get_struct_value

ARENA_BYTES = 120_000  # just below the size at which glibc's malloc calls mmap


@jit_allocating
def _align_buffer(padded: np.ndarray, size: int) -> np.ndarray:
    """Return the first cache-line-aligned slice of `size` elements in `padded`."""
    n_skipped = -np.intp(padded.ctypes.data) % CACHE_LINE_BYTES // padded.itemsize
    return padded[n_skipped : n_skipped + size]


@jit_allocating
def allocate_scratch(size: int, like: np.ndarray) -> np.ndarray:
    """Return `size` aligned zeros with the dtype of `like`."""
    return _align_buffer(np.zeros(size + CACHE_LINE_BYTES, like.dtype), size)


def allocate_aligned_zeros(size: int, dtype: DTypeLike) -> np.ndarray:
    """Return `size` aligned zeros of `dtype`; for Python callers."""
    return allocate_scratch(size, np.empty(0, dtype))


@jit_allocating
def allocate_arena(n_bytes: int) -> np.ndarray:
    """Allocate an arena of `n_bytes` for `allocate_buffer`.

    On about a hundred rows, allocating many small buffers separately would take longer than the computation. Element 0
    holds the number of bytes in use. Buffers hold no reference to the arena, so the caller must keep it alive by using
    it after their last use.
    """
    arena = np.empty(n_bytes // 8 + 1, np.intp)
    arena[0] = 8 + -np.intp(arena.ctypes.data + 8) % CACHE_LINE_BYTES
    return arena


@intrinsic
def _make_borrowed_view(_: Any, owner: Any, offset: Any, size: Any, like: Any) -> Any:
    """Return a view without reference counting: `size` elements of `like.dtype`, `offset` bytes into `owner`."""
    array_type = types.Array(like.dtype, 1, "C")

    def emit_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        array, itemsize = context.make_array(array_type)(context, builder), cgutils.intp_t(like.dtype.bitwidth // 8)
        data = cgutils.pointer_add(
            builder, context.make_array(owner)(context, builder, args[0]).data, args[1], array.data.type
        )
        context.populate_array(array, data=data, shape=[args[2]], strides=[itemsize], itemsize=itemsize, meminfo=None)
        return get_struct_value(array)

    return array_type(owner, types.intp, types.intp, like), emit_ir


@jit_allocating
def borrow_arena(arena: np.ndarray) -> np.ndarray:
    """Return a view of `arena` that can be passed to other functions without reference counting."""
    return _make_borrowed_view(arena, 0, len(arena), arena)


@jit_allocating
def allocate_buffer(arena: np.ndarray, size: int, like: np.ndarray) -> np.ndarray:
    """Return `size` aligned, uninitialized elements of `like.dtype`, from `arena` or, if that is full, the heap."""
    offset = arena[0]
    stop = offset + (size * like.itemsize // CACHE_LINE_BYTES + 1) * CACHE_LINE_BYTES
    if stop > 8 * len(arena):
        return _align_buffer(np.empty(size + CACHE_LINE_BYTES, like.dtype), size)
    arena[0] = stop
    return _make_borrowed_view(arena, offset, size, like)


@jit_allocating
def allocate_zeroed_buffer(arena: np.ndarray, size: int, like: np.ndarray) -> np.ndarray:
    """Like `allocate_buffer`, but filled with zeros."""
    buffer = allocate_buffer(arena, size, like)
    for i in range(size):
        store_scalar(buffer, i, 0)
    return buffer
