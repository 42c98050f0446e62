import pytest

_RATES = []


@pytest.fixture
def rate(benchmark, request):
    """Return a function that records the `amount` of `unit` that one benchmarked call processes."""

    def record_rate(unit, amount):
        if benchmark.stats:
            _RATES.append((request.node.name, unit, amount / benchmark.stats.stats.min))

    return record_rate


def pytest_terminal_summary(terminalreporter):
    peaks = {unit: rate for name, unit, rate in _RATES if "peak" in name}
    for name, unit, rate in _RATES:
        peak_fraction = f", {rate / peaks[unit]:.0%} of the peak" if unit in peaks else ""
        terminalreporter.write_line(f"{name}: {rate / 1e9:.0f} billion {unit} a second{peak_fraction}")
