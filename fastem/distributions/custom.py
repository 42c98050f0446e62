"""The public base class for user-defined component families, and its adapter to `Distribution`."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from ..data.base import Source
from ..data.chunk import Chunk, make_read_only
from ..docstrings import fill_docstrings, parse_entries
from ..engine.blocks import make_serial_partition
from ..kernels.mixture.distribution import TINY
from ..kernels.mixture.responsibilities import MIN_LOG_PROB, NO_LABELS, NO_OUTPUTS, RowOutputs
from ..kernels.mixture.tabulated import TabulatedDensity
from ..kernels.search.config import SUBCOMPONENT, SearchConfig
from .base import Distribution, RowOutputName, normalize_last_axis
from .compiled import FLOAT64, DensitySpec, allocate_outputs, make_e_step_pass, run_e_step_pass
from .penalty import EXTRA_ROWS, CustomPenalty, Penalty, PenaltyContext

ArrayTuple = tuple[np.ndarray, ...]
SLICE_ELEMENTS = 1 << 16  # limit on rows times components in one call of the user's code
MIN_SLICE_ROWS = 256  # with fewer, the overhead of that call dominates

ARGUMENTS = parse_entries("""
X : ndarray of shape (n_rows, n_features)
    A read-only block of rows, with NaN only if `allows_missing`.
params : tuple of arrays
    The parameters. The first axis of each is the component.
resp : ndarray of shape (n_rows, n_components)
    The responsibility of each component for each row.
""")


@fill_docstrings(ARGUMENTS)
class Family(ABC):
    """A distribution for `Mixture`. A subclass defines `log_density`, `summarize` and `maximize`.

    Components must be independent of each other, because fastem adds, removes and reorders them.

    Attributes
    ----------
    allows_missing : bool
        Set it to True if the methods handle NaN.

    Examples
    --------
    >>> class Exponential(fastem.Family):
    ...     def log_density(self, X, params):
    ...         return -np.log(params[0]).sum(1) - X @ (1 / params[0]).T
    ...
    ...     def summarize(self, X, resp, params):
    ...         return (resp.T @ X,)
    ...
    ...     def maximize(self, stats, counts):
    ...         return (stats[0] / counts[:, None],)
    >>> fastem.Mixture(Exponential(), 1).fit(np.array([[1.0], [2], [6]])).params_[0].round(6)
    array([[3.]])
    """

    allows_missing = False

    @abstractmethod
    def log_density(self, X: np.ndarray, params: Any) -> np.ndarray:
        """Compute each row's log-density under each component.

        Parameters
        ----------
        {X, params}

        Returns
        -------
        ndarray of shape (n_rows, n_components)
            NaN if the parameters are invalid, as extrapolated parameters may be.
        """

    @abstractmethod
    def summarize(self, X: np.ndarray, resp: np.ndarray, params: Any) -> tuple[np.ndarray, ...]:
        """Compute the sufficient statistics of a block of rows, which must be additive across blocks.

        Parameters
        ----------
        {X, resp}
        params : tuple of arrays, or None
            The parameters that gave `resp`, or None during initialization.

        Returns
        -------
        tuple of arrays
            Sums over the rows, weighted by `resp`. A single array counts as a tuple of one.
        """

    @abstractmethod
    def maximize(self, stats: tuple[np.ndarray, ...], counts: np.ndarray) -> tuple[np.ndarray, ...]:
        """Compute the parameters from the statistics (the M-step).

        Parameters
        ----------
        stats : tuple of arrays
            The sums of `summarize` over all rows, divided by the total weight.
        counts : ndarray of shape (n_components,)
            The sums of `resp`, divided likewise.

        Returns
        -------
        tuple of arrays
            The parameters. The first axis of each is the component.
        """

    def n_parameters(self, params: Any) -> int:
        """Count the free parameters, for AIC and BIC.

        Parameters
        ----------
        {params}

        Returns
        -------
        int
            The count for all components, excluding the weights. By default, the number of elements in `params`.
        """
        return sum(np.size(array) for array in params)

    def sample(self, params: Any, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw rows. Only `Mixture.sample` needs it.

        Parameters
        ----------
        {params}
        components : ndarray of shape (n_rows,)
            The component of each row.
        rng : numpy.random.Generator
            The random number generator.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
            One row from each of `components`.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define sample")

    def impute(self, X: np.ndarray, resp: np.ndarray, params: Any) -> np.ndarray:
        """Impute missing values. Only `Mixture.impute` needs it.

        Parameters
        ----------
        {X, resp, params}

        Returns
        -------
        ndarray of shape (n_rows, n_features)
            Imputed values where X has NaN. Other elements are ignored.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define impute")


class CustomDistribution(Distribution):
    """Adapts a `Family` to `Distribution`. The family's parameter arrays are the fields "0", "1" and so on.

    Placeholder parameters have no fields, and are passed to the family as None. Statistics are the component's
    weight, each column's sum and sum of squares about `reference_point`, and then the family's sums.
    """

    may_decrease_objective = True

    def __init__(self, family: Family, n_features: int) -> None:
        self.family, self.n_features = family, n_features
        self.fields = {}
        self.reference_point = np.zeros(n_features)
        # For each of the family's sums: its shape without the component axis, and the index of that axis or None.
        self._sum_layouts: list[tuple[tuple[int, ...], int | None]] = []

    @property
    def display_name(self) -> str:
        return type(self.family).__name__

    def needs_calibration(self, initializes_from_rows: bool) -> bool:
        return True

    def calibrate_for_fit(self, sample: Chunk, origin: Source | None, params: np.ndarray | None) -> Self:
        distribution = self.copy_with_n_observations(self.n_observations)
        distribution._infer_sum_layouts(sample, params)
        return distribution

    def configure_search(self, config: SearchConfig) -> SearchConfig:
        """The subcomponent stage needs `convert_to_statistics`, which a user's family lacks."""
        return super().configure_search(config).disable_stages(SUBCOMPONENT)

    def make_penalty(self, context: PenaltyContext) -> Penalty:
        return CustomPenalty(context, self.evaluate_rows, self.count_parameters(1) + EXTRA_ROWS)

    def set_fields(self, arrays: ArrayTuple) -> None:
        """Set `fields` from the family's `arrays`, in place so that shallow copies of this distribution see them."""
        self.fields.update((str(index), np.shape(array)[1:]) for index, array in enumerate(arrays))

    def _summarize_rows(self, X: np.ndarray, resp: np.ndarray, params: np.ndarray | None) -> ArrayTuple:
        """Return the family's sums. A bare array is one sum, not one for each element of its first axis."""
        sums: Any = self.family.summarize(X, resp, None if params is None else self.extract_family_params(params))
        if isinstance(sums, np.ndarray):
            return (sums,)
        if not isinstance(sums, tuple | list):
            raise TypeError(f"{self.display_name}.summarize must return a tuple of arrays, not {type(sums).__name__}")
        return tuple(sums)

    def _infer_sum_layouts(self, sample: Chunk, params: np.ndarray | None) -> None:
        """Find the component axis of each of the family's sums, by comparing their shapes for 2 and 3 components."""
        X, self.reference_point = sample.rows.data[:2], np.nan_to_num(sample.X).mean(0, np.float64)
        first, second = (
            self._summarize_rows(X, np.full((len(X), n), 1 / n), None if params is None else params[[0] * n])
            for n in (2, 3)
        )
        self._sum_layouts = []
        for first_shape, second_shape in zip(map(np.shape, first), map(np.shape, second), strict=True):
            axis = next((axis for axis in range(len(first_shape)) if first_shape[axis] != second_shape[axis]), None)
            self._sum_layouts.append(
                (first_shape if axis is None else first_shape[:axis] + first_shape[axis + 1 :], axis)
            )

    def extract_family_params(self, params: np.ndarray) -> ArrayTuple | None:
        """Return copies of the family's parameter arrays, or None if `params` holds only weights."""
        if params.shape[1] == 1:
            return None
        return tuple(np.array(array) for name, array in self.unpack_params(params).items() if name != "weights")

    def _iterate_slices(self, chunk: Chunk, n_components: int) -> Iterator[tuple[slice, Chunk]]:
        size = max(SLICE_ELEMENTS // n_components, MIN_SLICE_ROWS)
        for start in range(0, chunk.n_rows, size):
            rows = slice(start, start + size)
            yield rows, Chunk(chunk.X[rows], chunk.weights[rows], has_missing=chunk.has_missing)

    def _compute_log_densities(self, part: Chunk, params: np.ndarray) -> np.ndarray:
        shape, family_params = (part.n_rows, len(params)), self.extract_family_params(params)
        log_densities = (
            np.ascontiguousarray(self.family.log_density(part.rows.data, family_params), float)
            if family_params
            else np.zeros(shape)
        )
        if log_densities.shape != shape:
            raise ValueError(f"{self.display_name}.log_density must return shape {shape}, not {log_densities.shape}")
        return log_densities

    def _run_e_step_pass(
        self, part: Chunk, params: np.ndarray, outputs: RowOutputs, known_labels: np.ndarray = NO_LABELS
    ) -> bool:
        """Fill `outputs` for the rows of `part`. Return False if a log-density is NaN or positive infinity.

        Runs on one thread, because the user's BLAS may occupy the others.
        """
        log_densities = self._compute_log_densities(part, params)
        e_step_pass = make_e_step_pass(
            DensitySpec(TabulatedDensity(make_read_only(log_densities)), FLOAT64, 0), part, len(params), outputs
        )
        run_e_step_pass(
            e_step_pass,
            np.log(np.maximum(params[:, :1], TINY)),
            make_serial_partition(part.n_rows),
            known_labels=known_labels,
        )
        return bool(log_densities.max() < np.inf)

    def accumulate_sums(
        self, chunk: Chunk, params: np.ndarray, known_labels: np.ndarray | None
    ) -> tuple[np.ndarray, float]:
        """Return the statistics and the log-likelihood of `chunk`, which are additive across chunks.

        `known_labels` overrides the chunk's labels.
        """
        if known_labels is None:
            known_labels = NO_LABELS if chunk.labels is None else chunk.labels
        stats, log_likelihood = 0.0, 0.0
        for rows, part in self._iterate_slices(chunk, len(params)):
            resp, scores = np.empty((part.n_rows, len(params))), np.empty(part.n_rows)
            if not self._run_e_step_pass(
                part, params, NO_OUTPUTS[FLOAT64]._replace(scores=scores, probabilities=resp), known_labels[rows]
            ):
                log_likelihood = np.nan
            if len(part.weights):
                resp *= part.weights[:, None]
            stats = stats + self._compute_statistics(part, resp, params)
            log_likelihood = log_likelihood + part.compute_weighted_sum(scores)
        return np.asarray(stats), log_likelihood

    def _compute_statistics(self, part: Chunk, resp: np.ndarray, params: np.ndarray) -> np.ndarray:
        counts, offsets = np.einsum("ik->k", resp)[:, None], part.X - self.reference_point
        offsets = np.nan_to_num(offsets) if part.has_missing else offsets
        columns = [counts, resp.T @ offsets, resp.T @ np.square(offsets)]
        for array, (_, axis) in zip(self._summarize_rows(part.rows.data, resp, params), self._sum_layouts, strict=True):
            if axis is None:  # a sum without a component axis is divided in proportion to `counts`
                columns.append(counts / max(counts.sum(), TINY) * np.ravel(array))
            else:
                columns.append(np.moveaxis(array, axis, 0).reshape(len(counts), -1))
        return np.concatenate(columns, axis=1)

    def run_m_step(self, stats: np.ndarray, old_params: np.ndarray) -> np.ndarray:
        """Return the parameters that the family computes from `stats`. An empty component keeps its `old_params`."""
        weights, sums, start = stats[:, 0].copy(), [], 1 + 2 * self.n_features
        for shape, axis in self._sum_layouts:
            array = stats[:, start : start + math.prod(shape)].reshape((len(stats), *shape))
            sums.append(array.sum(0) if axis is None else np.moveaxis(array, 0, axis).copy())
            start += math.prod(shape)
        with np.errstate(divide="ignore", invalid="ignore"):
            family_params = self.family.maximize(tuple(sums), weights)
        if not isinstance(family_params, tuple) or any(np.shape(array)[:1] != (len(stats),) for array in family_params):
            raise ValueError(
                f"{self.display_name}.maximize must return a tuple of arrays whose first axis is the component"
            )
        self.set_fields(family_params)
        new_params = np.column_stack(
            [normalize_last_axis(weights), *(np.reshape(array, (len(stats), -1)) for array in family_params)]
        )
        if not weights.all():
            new_params[weights == 0, 1:] = (
                old_params[weights == 0, 1:] if old_params.shape[1] > 1 else new_params[weights.argmax(), 1:]
            )
        return new_params

    def evaluate_rows(self, chunk: Chunk, params: np.ndarray, output: RowOutputName) -> np.ndarray:
        out, outputs = allocate_outputs(output, chunk.n_rows, len(params), FLOAT64)
        for rows, part in self._iterate_slices(chunk, len(params)):
            self._run_e_step_pass(part, params, RowOutputs(*(array[rows] for array in outputs)))
        if output == "scores":
            out[out <= MIN_LOG_PROB] = -np.inf
        return out

    def make_placeholder_params(self, n_components: int) -> np.ndarray:
        return np.full((n_components, 1), 1 / n_components)

    def simulate_stream(
        self, params: np.ndarray, stats: np.ndarray, batch: Chunk, n_rows: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """If the family cannot draw rows, each column is Gaussian, but non-negative or integer if it is in `batch`."""
        with contextlib.suppress(NotImplementedError):
            return self.sample_mixture(params, n_rows, rng)
        means, mean_squares = np.split(
            stats[:, 1 : 1 + 2 * self.n_features] / np.maximum(stats[:, :1], TINY), 2, axis=1
        )
        variances = np.maximum(mean_squares - means * means, 1e-12 * mean_squares + TINY)
        components = rng.integers(len(means), size=n_rows)
        X = rng.normal((means + self.reference_point)[components], np.sqrt(variances)[components])
        X = np.where((batch.X < 0).any(0), X, abs(X))
        return np.where((batch.X % 1 > 0).any(0), X, np.rint(X)), components

    def is_compatible(self, other: Distribution) -> bool:
        return isinstance(other, CustomDistribution) and type(other.family) is type(self.family)

    def count_parameters_by_field(self, n_components: int) -> dict[str, int]:
        """Count all parameter elements. Before the first M-step, return an estimate that only sets the sample size."""
        return {"params": n_components * (sum(map(math.prod, self.fields.values())) or 2 * self.n_features)}

    def estimate_row_cost(self, row_size: float) -> float:
        return 500 * (row_size + 2)

    def draw_rows(self, params: np.ndarray, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.family.sample(self.extract_family_params(params), components, rng)

    def impute_missing(self, params: np.ndarray, X: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        return self.family.impute(X, responsibilities, self.extract_family_params(params))
