"""The sample size and cost limit of the K-means search.

Cost is counted in multiply-adds instead of elapsed time, so the result depends only on the seed.
"""

import math
from typing import NamedTuple

from ...data.base import Source
from ..projections import PROJECTION_WIDTH

BASELINE_STEPS = 8  # the search may cost about as much as k-means++ plus this many steps on all rows
SAMPLE_STEPS = 500  # the sample is sized so that the budget covers this many steps on it
MIN_ROWS, MIN_ROWS_PER_CENTER = 4096, 40  # the optimum of a smaller sample is a poor estimate of that of all rows
# on synthetic problems, larger samples take longer and do not lower the inertia
TARGET_ROWS, TARGET_ROWS_PER_CENTER = 16_000, 1000
NARROW_ELEMENTS_PER_CENTER = 1024  # with few features, rows are cheap and local optima are close in inertia

# Within these limits a fit takes milliseconds, so a better optimum justifies a larger budget.
SMALL_ROWS, SMALL_ELEMENTS, SMALL_STEPS, SMALL_MAX_COST = 30_000, 2**17, 2000, 1e10

CACHED_ELEMENTS = 2**20  # keeps the sample in the cache, unless the number of centers requires more rows
MAX_ELEMENTS, GUARANTEED_ROWS_PER_CENTER = 2**25, 10

# Two-level K-means. A sample of m rows per center adds at most about 1 / m to the inertia.
TWO_LEVEL_ROWS_PER_CENTER = 128
MAX_UNSAMPLED_ROWS_PER_CENTER = 384  # below this, drawing a sample costs as much time and memory as it saves
MAX_CODED_ELEMENTS, MAX_FLOAT_ELEMENTS = 2**30, 2**27  # each up to 1 GiB


class SearchBudget(NamedTuple):
    """The number of rows to sample, and the cost limit in multiply-adds."""

    sample_size: int
    max_cost: float


def compute_search_budget(source: Source, n_centers: int) -> SearchBudget:
    """Return the budget for fitting `n_centers` to `source`. A sample of half the rows or more becomes all rows."""
    n_rows = source.weight_and_count[1]
    d = min(source.n_features, PROJECTION_WIDTH) if source.is_sparse else source.n_features
    step_cost = (d + 2) * (n_centers + 8)  # per row
    seeding_cost = 80 * n_centers * math.log(n_centers + 1) + 400
    max_cost = n_rows * (BASELINE_STEPS * step_cost + seeding_cost)
    min_center_rows = MIN_ROWS_PER_CENTER * n_centers
    min_narrow_rows = min(NARROW_ELEMENTS_PER_CENTER * n_centers // (d + 2), SMALL_ROWS)
    budget_rows = min(max_cost / (SAMPLE_STEPS * step_cost), max(TARGET_ROWS, TARGET_ROWS_PER_CENTER * n_centers))
    target_rows = max(budget_rows, MIN_ROWS, min_center_rows, min_narrow_rows)
    if n_rows <= SMALL_ROWS:
        target_rows = max(target_rows, SMALL_ELEMENTS // d)
        max_cost = max(max_cost, min(SMALL_STEPS * n_rows * step_cost, SMALL_MAX_COST))
    max_rows = max(
        CACHED_ELEMENTS // d, min(MAX_ELEMENTS // d, min_center_rows), GUARANTEED_ROWS_PER_CENTER * n_centers
    )
    size = int(min(target_rows, max_rows))
    return SearchBudget(size if 2 * size < n_rows else max(size, n_rows), max_cost)


def count_affordable_rows(source: Source, n_centers: int) -> int:
    """Return the number of rows of `source` that two-level K-means may hold as floats."""
    return max(MAX_FLOAT_ELEMENTS // source.n_features, GUARANTEED_ROWS_PER_CENTER * n_centers)


def compute_two_level_sample_size(source: Source, n_centers: int) -> int | None:
    """Return the sample size for two-level K-means, or None if it should use all rows."""
    max_rows = max(MAX_CODED_ELEMENTS // source.n_features, GUARANTEED_ROWS_PER_CENTER * n_centers)
    if source.n_rows <= min(MAX_UNSAMPLED_ROWS_PER_CENTER * n_centers, max_rows):
        return None
    return min(max(TWO_LEVEL_ROWS_PER_CENTER * n_centers, TARGET_ROWS), count_affordable_rows(source, n_centers))
