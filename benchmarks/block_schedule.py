"""Time every block of a call's parallel loops on one thread, and schedule the blocks on any number of cores.

The result is an upper bound on the speedup: it ignores memory bandwidth, the GIL and the cost of waking threads.
"""

import contextlib
import heapq
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple
from unittest import mock


class BlockSchedule(NamedTuple):
    """The seconds outside parallel calls, and those of each block of each parallel call."""

    serial_seconds: float
    calls: list[list[float]]

    def compute_seconds(self, n_cores: int) -> float:
        """Return the duration if each idle core claims the next block, as the threads of a kernel do."""
        seconds = self.serial_seconds
        for blocks in self.calls:
            finish_times = [0.0] * n_cores
            for block_seconds in blocks:
                heapq.heapreplace(finish_times, finish_times[0] + block_seconds)
            seconds += max(finish_times)
        return seconds


class _BlockRecorder:
    """Replaces the thread pools. A parallel call inside a block is part of that block."""

    def __init__(self) -> None:
        self.calls: list[list[float]] = []
        self._is_inside_block = False

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        if self._is_inside_block:
            return list(map(function, items))
        self._is_inside_block, results, blocks = True, [], []
        for item in items:
            start_time = time.perf_counter()
            results.append(function(item))
            blocks.append(time.perf_counter() - start_time)
        self._is_inside_block = False
        self.calls.append(blocks)
        return results

    def run_blocks(self, driver: Callable[..., float], n_blocks: int, *arguments: object) -> None:
        self.map(lambda block: driver(1, block, block + 1, *arguments), range(n_blocks))

    @contextlib.contextmanager
    def open_executor(self, *_: object, **__: object) -> Iterator[_BlockRecorder]:
        yield self


def record_parallel_calls(call: Callable[[], object]) -> BlockSchedule:
    """Run `call`, which must allow several threads, on the calling thread alone."""
    recorder = _BlockRecorder()
    with (
        mock.patch("fastem.engine.jit.run_on_pool", recorder.run_blocks),
        mock.patch("fastem.engine.threads.ThreadPoolExecutor", recorder.open_executor),
    ):
        start_time = time.perf_counter()
        call()
        seconds = time.perf_counter() - start_time
    return BlockSchedule(seconds - sum(map(sum, recorder.calls)), recorder.calls)
