"""Partitioning of rows into blocks. A partition depends only on the problem size, never on the thread count."""

import functools
from typing import NamedTuple

# Costs are in multiply-adds; a core executes a few tens of them per nanosecond.
MIN_BLOCK_COST = 400_000  # a cheaper block does not amortize another thread
MAX_CALL_COST = 8_000_000_000  # per call into compiled code; Python handles Ctrl-C between calls
ROW_OVERHEAD_COST = 40  # fixed cost of a row, independent of its length
MIN_THREADED_ROWS = 100_000  # from this row count, NumPy operations amortize starting Python threads
MAX_BLOCKS = 256  # a few per thread on a large machine

# Zeroing and adding the per-block partial sums is serial, so it must remain a small fraction of the total cost.
COST_PER_PARTIAL_SUM = 4000
ROWS_PER_REDUCTION_BLOCK = 4096
BASE_REDUCTION_BLOCKS = 8  # allowed even with fewer rows per block, so that short, wide data still uses threads
MAX_PARTIAL_SUM_BYTES = 1 << 28  # total over all blocks


class BlockPartition(NamedTuple):
    """A split of `n_rows` rows into calls of `rows_per_call` rows, each of `n_blocks` blocks.

    Within a call, every block starts at a multiple of `grain`.
    """

    n_rows: int
    n_blocks: int
    rows_per_call: int
    grain: int


@functools.lru_cache(maxsize=256)
def make_serial_partition(n_rows: int) -> BlockPartition:
    """Return a partition with one block, which runs on the calling thread."""
    return BlockPartition(n_rows, 1, max(n_rows, 1), 1)


def partition_rows(n_rows: int, row_cost: float, n_partial_sums: int = 0, grain: int = 64) -> BlockPartition:
    """Partition `n_rows` rows that cost `row_cost` multiply-adds each into blocks aligned to `grain` rows.

    `n_partial_sums` is the number of float64 accumulators per block; a larger value lowers the block count.
    """
    row_cost += ROW_OVERHEAD_COST
    if n_rows * row_cost < 2 * MIN_BLOCK_COST:
        return make_serial_partition(n_rows)
    rows_per_call = min(n_rows, max(int(MAX_CALL_COST / row_cost), 2 * grain))
    total_cost = n_rows * row_cost
    max_blocks = min(total_cost / MIN_BLOCK_COST, rows_per_call / grain, MAX_BLOCKS)
    if n_partial_sums:
        max_reduction_blocks = min(total_cost / COST_PER_PARTIAL_SUM, MAX_PARTIAL_SUM_BYTES / 8) / n_partial_sums
        max_blocks = min(
            max_blocks, max(2, max_reduction_blocks), max(BASE_REDUCTION_BLOCKS, n_rows / ROWS_PER_REDUCTION_BLOCK)
        )
    n_blocks = 1 << max(int(max_blocks).bit_length() - 1, 0)  # a power of two divides evenly among most pool sizes
    return BlockPartition(n_rows, n_blocks, rows_per_call, grain)
