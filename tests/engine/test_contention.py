"""Under CPU contention the thread pool is temporarily bypassed. These tests use a fake clock."""

import pytest

from fastem.engine import contention, threads


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(contention.time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(threads, "_contention_monitor", contention.ContentionMonitor())
    monkeypatch.setattr(threads, "_count_usable_cores", lambda: 2)
    monkeypatch.setattr(threads, "_count_allowed_threads", lambda _: 2)
    monkeypatch.setattr(threads, "_get_numba_thread_limit", lambda: 2)
    return now


def simulate_calls(clock, seconds, stalls):
    """Run one eight-block call per entry of `stalls`, and return the elapsed time divided by the serial time."""
    start_time = clock[0]
    for stall in stalls:
        completed_blocks = []

        def run_blocks(n_threads, first, stop, completed_blocks=completed_blocks, stall=stall):
            serial_seconds = seconds * (stop - first) / 8
            elapsed = serial_seconds / n_threads + stall * (n_threads > 1)
            clock[0] += elapsed
            completed_blocks.extend(range(first, stop))
            return serial_seconds / elapsed

        threads.run_on_pool(run_blocks, 8)
        assert completed_blocks == list(range(8))
    return (clock[0] - start_time) / (seconds * len(stalls))


def test_serial_fallback_and_recovery(clock):
    assert simulate_calls(clock, 1e-4, [0, 0, 4e-3] * 3000) < 1.1
    assert simulate_calls(clock, 1e-4, [0] * 20_000) < 0.6


def test_single_stall_keeps_pool_enabled(clock):
    assert simulate_calls(clock, 1e-3, [0] * 50 + [5e-3] + [0] * 50) < 0.56


def test_long_calls_stay_parallel_under_contention(clock):
    simulate_calls(clock, 1e-4, [0.02])
    assert simulate_calls(clock, 0.1, [4e-3]) < 0.65
