"""The search for subcomponents: small clusters that share a parent component with another cluster.

The sample has too few of their rows, and those are not the lowest-scoring. If the fit is correct, rows weighted by a
component's responsibilities follow that component's distribution. So a subcomponent is detected by fitting two
components to those rows. This involves no other component, and is cheap on more rows than the search uses.

Each parent is tested twice: for a few rows along a skewed direction, with a probe that shares the covariance; and for
two clusters of similar size, which skew nothing, from a split along its principal axis.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ...data.base import Source
from ...data.chunk import Chunk
from ...distributions.base import Distribution, NamedArrays
from ...engine.threads import get_thread_pools, map_on_threads
from ...kernels.em import EMOptions
from ...kernels.search.backend import SearchState
from ...kernels.search.config import DEFAULT_SEARCH_CONFIG, SearchConfig
from ...kernels.search.moves import compute_overfitting_threshold
from ..sampling import collect_or_sample_rows
from .initialization import MixtureInitializer
from .penalty import EVALUATE_ONLY
from .redundant_components import free_component
from .runner import make_runner
from .sample import MixtureSample
from .search import SampleBackend

LOCATION_FIELDS = "means", "probs", "rates"  # a subcomponent has few rows, so it copies all other fields
MAX_ROWS, MAX_ELEMENTS = 1 << 16, 1 << 24  # bound the memory of the rows that are drawn to detect a subcomponent
MIN_PARALLEL_ELEMENTS = 100_000  # per component, above which Python threads are faster
POWER_ITERATIONS = 12  # enough for an axis with 1.5 times the variance of the others to dominate
TINY = 1e-30  # prevents division by 0, also in float32


class Subcomponent(NamedTuple):
    improvement: float  # in nats, beyond the overfitting threshold
    parent: int
    fraction: float  # of the parent's weight
    locations: NamedArrays  # each of length 2: the rest of the parent, then the subcomponent


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + TINY)


def find_skew_directions(
    Z: np.ndarray, weights: np.ndarray, config: SearchConfig = DEFAULT_SEARCH_CONFIG
) -> np.ndarray:
    """Return two unit directions, (2, n_features), along which the standardized rows `Z` may contain a cluster.

    They are initialized from the skewness and from the farthest row. Weighting Gaussian rows by exp(z.u) shifts
    their mean by exactly u, so each iteration moves to the direction of the remaining shift.
    """
    squared_norms = np.einsum("ij,ij->i", Z, Z)
    skew = (weights * (squared_norms - weights @ squared_norms / weights.sum())) @ Z
    excess = np.stack([skew, Z[(squared_norms * (2 * weights > weights.mean())).argmax()]])
    for _ in range(config.direction_iterations):
        directions = _normalize_rows(excess)
        tilted_weights = np.exp(np.minimum(directions @ Z.T, config.max_projection)) * weights
        excess = tilted_weights @ Z / (tilted_weights.sum(1, keepdims=True) + TINY) - directions
    return _normalize_rows(excess)


def _label_skewed_rows(backend: SampleBackend) -> np.ndarray:
    """Return labels, (n_directions, n_rows), that are 1 for the rows farthest along each direction and 0 otherwise."""
    Z, config = backend.initializer.isotropic_points.X, backend.config
    projections = find_skew_directions(Z, backend.weights.astype(Z.dtype), config) @ Z.T
    rank = -max(int(config.subcomponent_initial_fraction * len(Z)), config.subcomponent_min_rows)
    return (projections >= np.partition(projections, rank)[:, rank, None]).astype(np.int32)


def _label_split_rows(backend: SampleBackend) -> np.ndarray:
    """Return labels, (1, n_rows), that are 1 on the smaller side of the mean along the principal axis."""
    Z = backend.initializer.coordinates.standardized.X
    weights, projections = backend.weights.astype(Z.dtype), Z.sum(1)
    for _ in range(POWER_ITERATIONS):
        projections = Z @ _normalize_rows((weights * projections)[None] @ Z)[0]
    sides = projections > 0
    return (sides != (sides.mean() > 0.5)).astype(np.int32)[None]


def _fit_subcomponent(
    probe: Distribution,
    make_labels: Callable[[SampleBackend], np.ndarray],
    parent: int,
    sample: MixtureSample,
    outer: SampleBackend,
) -> Subcomponent:
    """Fit two components of `probe` to `sample`, the rows of `parent`, from each partition that `make_labels` gives."""
    config, n_rows = outer.config, sample.chunk.n_rows
    runner = make_runner(
        probe.copy_with_n_observations(sample.n_observations), sample.source, outer.initializer.runner.dtype
    )
    backend = SampleBackend(MixtureInitializer(runner, sample, 2, outer.initializer.rng), config)
    single = runner.initialize_from_labels(np.zeros((1, n_rows), np.int32), probe.make_placeholder_params(1)[None])
    initial_params = backend.initializer.initialize_from_partitions(make_labels(backend))
    fits = runner.run_em(initial_params, EMOptions(0.0, config.subcomponent_iterations, True))
    scores = backend.scorer.score_fits(fits)
    improvement = (scores.max() - runner.run_em(single, EVALUATE_ONLY)[0].objective) * sample.n_observations
    params = fits[scores.argmax()].params
    locations = {name: values for name, values in probe.unpack_params(params).items() if name in LOCATION_FIELDS}
    n_parameters = probe.count_parameters(2) - probe.count_parameters(1)
    threshold = compute_overfitting_threshold(n_parameters, len(outer.weights), config)
    return Subcomponent(float(np.nan_to_num(improvement - threshold)), parent, params[1, 0], locations)


def _find_best_subcomponent(
    backend: SampleBackend, params: np.ndarray, rows: Chunk, n_observations: float
) -> Subcomponent | None:
    """Return the subcomponent with the largest improvement over all parents, or None if no parent has enough rows.

    `rows` is dense and represents `n_observations` observations.
    """
    distribution, config = backend.distribution, backend.config
    weights = rows.get_all_weights() * (n_observations / rows.total_weight)
    probe = distribution.make_subcomponent_probe()
    probabilities = distribution.evaluate_rows(rows, params, "probabilities")

    def fit_in_parent(k: int) -> Subcomponent | None:
        members = np.flatnonzero(probabilities[:, k] > config.min_parent_responsibility)
        if len(members) < 2 * config.subcomponent_min_rows:
            return None
        parent_rows = Chunk(
            rows.X.take(members, 0), probabilities[members, k] * weights[members], None, rows.has_missing
        )
        sample = MixtureSample(parent_rows, parent_rows.total_weight, None)
        return max(
            _fit_subcomponent(probe, _label_skewed_rows, k, sample, backend),
            _fit_subcomponent(distribution, _label_split_rows, k, sample, backend),
            key=attrgetter("improvement"),
        )

    with get_thread_pools("blas").limit(limits=1):  # more BLAS threads would change the rounding
        subcomponents = map_on_threads(
            fit_in_parent, range(len(params)), rows.X.size > MIN_PARALLEL_ELEMENTS * len(params)
        )
    return max(filter(None, subcomponents), key=attrgetter("improvement"), default=None)


def _sample_detection_rows(initializer: MixtureInitializer, source: Source) -> tuple[Chunk, float]:
    """Return as many rows as the source and the memory bounds allow, and the observations they represent."""
    sample = initializer.sample
    size = min(MAX_ROWS, MAX_ELEMENTS // max(source.n_features, initializer.n_components))
    if sample.origin is None or size <= sample.n_observations:
        return sample.chunk, sample.n_observations
    rows = collect_or_sample_rows(source, size, initializer.rng)
    return rows, source.n_observations if size >= source.weight_and_count[1] else min(size, source.n_observations)


def supports_subcomponents(source: Source, config: SearchConfig) -> bool:
    """Return whether `source` is dense, and has enough features for a subcomponent to be missed by splits."""
    return not source.is_sparse and source.n_features >= config.subcomponent_min_features


def try_subcomponent(
    backend: SampleBackend, state: SearchState, stats: np.ndarray, source: Source
) -> np.ndarray | None:
    """Return the parameters of `state` with a redundant component reinitialized as the best subcomponent.

    Return None if no component is redundant, or if the improvement is below the overfitting threshold.
    """
    initializer, distribution, params, config = backend.initializer, backend.distribution, state.params, backend.config
    if not supports_subcomponents(source, config):
        return None
    has_overlap = state.scores.separations.min() < config.redundant_separation
    if not (has_overlap or params[:, 0].min() < config.max_redundant_loss):
        return None
    freed = free_component(backend, state, stats)
    if not freed.loss < config.max_redundant_loss:
        return None
    subcomponent = _find_best_subcomponent(backend, params, *_sample_detection_rows(initializer, source))
    if subcomponent is None or subcomponent.improvement <= 0:
        return None
    # If the parent is the freed component, its partner holds its rows.
    parent = (
        state.scores.merge_partners[freed.component] if subcomponent.parent == freed.component else subcomponent.parent
    )
    pair, weight = [parent, freed.component], subcomponent.fraction * params[subcomponent.parent, 0]
    freed.params[freed.component] = params[subcomponent.parent]
    freed.params[pair, 0] = freed.params[parent, 0] - weight, weight
    for name, locations in subcomponent.locations.items():
        distribution.unpack_params(freed.params)[name][pair] = locations
    return initializer.smooth_params(freed.params)
