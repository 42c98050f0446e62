"""A fine-grained mixture that is saved in place of a short stream's reservoir.

A short stream's own components may span several clusters. Rows drawn from them would confirm that error after every
reload, whereas rows drawn from smaller components preserve the structure that later refits need.
"""

import numpy as np

from ...data.chunk import Chunk
from ...distributions.base import Distribution, normalize_last_axis
from ...kernels.em import EMOptions
from ..sampling import merge_duplicate_rows
from .initialization import MixtureInitializer
from .runner import make_runner
from .sample import MixtureSample

SUMMARY_SIZE_FACTOR = 4  # summary components per component of the model
MIN_COMPONENT_ROWS = 3  # the mean and covariance of two rows determine both
# Per component of the model. Each reload adds sampling error to a summary, but none to the stream's own statistics.
MAX_SUMMARIZED_ROWS = 128
SUMMARY_OPTIONS = EMOptions(1e-3, 8, False)  # enough to align the components of a K-means partition with the clusters


def _remove_small_components(
    distribution: Distribution, params: np.ndarray, sample: MixtureSample
) -> tuple[np.ndarray, np.ndarray]:
    """Return the remaining `params` and the rows' labels, once no component is dominated by one observation or row."""
    while True:
        labels = distribution.evaluate_rows(sample.chunk, params, "labels")
        max_weights = np.full(len(params), 1 / sample.n_observations)
        np.maximum.at(max_weights, labels, sample.weights)
        sizes = (np.bincount(labels, sample.weights, len(params)) / max_weights).round(6)
        if sizes.min() >= MIN_COMPONENT_ROWS or len(params) == 1:
            return params, labels
        params = np.delete(params, sizes.argmin(), 0)
        params[:, 0] = normalize_last_axis(params[:, 0])


def fit_summary(distribution: Distribution, rows: Chunk, n_components: int) -> np.ndarray | None:
    """Return the parameters of a mixture with more than `n_components` components for `rows`, or None if none exists.

    The result depends only on the arguments. `rows` represent `distribution.n_observations` observations.
    """
    if not (family := distribution.make_summary_distribution()):
        return None
    rows = distribution.mask_fill_values(rows)
    rows = merge_duplicate_rows(Chunk(rows.X.astype(float), rows.weights, None, rows.has_missing))
    sample = MixtureSample(rows, distribution.n_observations, None)
    size = min(SUMMARY_SIZE_FACTOR * n_components, int(min(sample.n_observations, rows.n_rows) / MIN_COMPONENT_ROWS))
    if size <= n_components:
        return None
    runner = make_runner(family, sample.source)
    initializer = MixtureInitializer(runner, sample, size, np.random.default_rng(int(sample.n_observations)))
    partitions = initializer.draw_partitions(initializer.coordinates.raw, "kmeans", 1)
    fit = runner.run_em(initializer.initialize_from_partitions(partitions), SUMMARY_OPTIONS)[0]
    if not np.isfinite(fit.objective):
        return None
    params, labels = _remove_small_components(family, initializer.smooth_params(fit.params), sample)
    params = runner.initialize_from_labels(labels[None].astype(np.int32), params[None])[0]
    return params if len(params) > n_components and np.isfinite(params).all() else None
