"""A generative classifier with one mixture for each class."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, assert_all_finite, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from ..data.base import MemorySource, Source
from ..data.chunk import Chunk
from ..data.factory import is_dask
from ..data.validation import check_length
from ..docstrings import fill_docstrings
from ..engine.threads import limit_threads
from ..estimators.access import clone_with_schema, copy_with_arguments, get_fitted_model, open_fit_source
from ..estimators.base import Estimator
from ..estimators.density import MixtureDensity
from ..estimators.gaussian import GaussianMixture
from ..estimators.mixture import BaseMixture
from ..estimators.mixture_fit import check_observed, fit_source
from ..estimators.validation import InputData, Seed, check_integer, make_generator, validate_array, validate_weights
from ..model_selection import find_best_candidate
from ..model_selection.mixtures import MixtureScorer
from ..resampling.populations import load_into_memory
from . import default_model
from .inner_mixtures import (
    check_mixture,
    check_restored_mixture,
    copy_column_attributes,
    copy_schema,
    get_outer_schema,
    make_template,
    map_sources,
)


def _scale_columns(chunk: Chunk, scales: np.ndarray | None) -> Chunk:
    return chunk if scales is None else Chunk(chunk.X / scales, chunk.weights, has_missing=chunk.has_missing)


def _score_classes(chunk: Chunk, densities: list[MixtureDensity], scales: np.ndarray | None) -> np.ndarray:
    """Return the log-density of each row in each class, (n_rows, n_classes), in the units of `chunk`."""
    scaled = _scale_columns(chunk, scales)
    scores = np.stack(
        [density.distribution.evaluate_rows(scaled, density.params, "scores") for density in densities], 1
    )
    if scales is None:
        return scores
    is_observed = ~np.isnan(chunk.X) if chunk.has_missing else np.ones((1, len(scales)), bool)
    return scores - np.einsum("ij,j->i", is_observed, np.log(scales))[:, None]


def _validate_classes(y: Any) -> np.ndarray:
    if y is None:
        raise ValueError("MixtureClassifier requires y to be passed, but the target y is None")
    y = column_or_1d(y.compute() if is_dask(y) else y, warn=True)
    assert_all_finite(y, input_name="y")
    check_classification_targets(y)
    return y


def _split_by_class(source: Source, y: np.ndarray) -> tuple[np.ndarray, list[Chunk]]:
    """Return the classes that have a row of positive weight, and those rows of each."""
    rows = load_into_memory(source).chunk
    check_length(y, rows.n_rows, "y")
    indices = np.flatnonzero(rows.get_all_weights())
    classes, codes, counts = np.unique(y[indices], return_inverse=True, return_counts=True)
    class_indices = np.split(indices[codes.argsort(kind="stable")], counts.cumsum()[:-1])
    return classes, list(map(rows.take_rows, class_indices))


def _select_mixture(template: Any, source: Source, name: str, values: Sequence[int]) -> BaseMixture:
    """Return a copy of `template` that is fitted to `source`, with the best of `values` for its argument `name`."""
    if len(values) == 1 or "bic" not in MixtureScorer.get_criteria(template):  # the variational mixture prunes itself
        model = clone_with_schema(template).set_params(**{name: max(values)})
        fit_source(model, source)
        return model
    template, candidates = clone_with_schema(template), [{name: value} for value in values]
    models = [copy_with_arguments(template, arguments) for arguments in candidates]
    scorer = MixtureScorer(source, "bic", make_generator(template.random_state))
    return models[find_best_candidate(scorer, models, candidates)[1]]


def _fit_class(template: Any, source: Source, sizes: list[int], is_numeric_default: bool) -> BaseMixture:
    """Return the mixture of one class. Of the component counts `sizes`, it skips those that have too few rows."""
    max_size, n_observations = source.n_rows, source.n_observations
    if is_numeric_default:
        if not isinstance(template, GaussianMixture):
            template = _select_mixture(template, source, "n_factors", default_model.list_factor_counts(n_observations))
        max_size = min(max_size, int(default_model.count_supported_components(template, n_observations)))
    sizes = [size for size in sizes if size <= max_size] or [min(*sizes, source.n_rows)]
    return _select_mixture(template, source, "n_components", sizes)


@fill_docstrings()
class MixtureClassifier(ClassifierMixin, Estimator):
    """A classifier that fits one mixture to each class, and predicts by Bayes' rule. NaN is a missing value.

    Parameters
    ----------
    estimator : mixture, default=None
        The model of each class. The columns' types and categories are inferred once, from all classes. With None, a
        table with strings, booleans or categories gets a `MixedMixture`. Numeric columns are divided by `scale_`, and
        get a regularized `GaussianMixture` or, if there are more than 100, a `FactorAnalysisMixture`.
    n_components : int, iterable of int or None, default=(1, 2, 3, 4, 5)
        The numbers of components among which BIC chooses for each class, as far as it has enough rows. None is that of
        `estimator`. A `BayesianGaussianMixture` takes the largest.
    random_state : int, NumPy generator or None, default=None
        The source of randomness. None is that of `estimator`.
    {n_threads}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted classes that have a row of positive weight.
    class_prior_ : ndarray of shape (n_classes,)
        Each class's fraction of the total weight. Assign it to predict with other priors.
    estimators_ : list of mixtures
        The fitted mixture of each class.
    scale_ : ndarray of shape (n_features,) or None
        With the default for numeric columns, `estimators_` model `X / scale_`. Otherwise it is None.
    {n_features_in_, feature_names_in_}

    Examples
    --------
    The class "outer" has two clusters, one on each side of "inner":

    >>> X = np.random.default_rng(0).normal(size=(300, 2)) + [[-8, 0], [0, 0], [8, 0]] * 100
    >>> model = fastem.MixtureClassifier(random_state=0).fit(X, ["outer", "inner", "outer"] * 100)
    >>> [mixture.n_components for mixture in model.estimators_]
    [1, 2]
    >>> model.predict([[1, 0], [-7, 1]]).tolist()
    ['inner', 'outer']
    """

    estimator: BaseMixture | None
    n_components: int | Iterable[int] | None
    random_state: Seed
    _fitted_attribute = "estimators_"

    def __init__(
        self,
        estimator: BaseMixture | None = None,
        n_components: int | Iterable[int] | None = (1, 2, 3, 4, 5),
        random_state: Seed = None,
        *,
        n_threads: int | None = None,
    ) -> None:
        self._store_arguments(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        mixture = self.estimator if isinstance(self.estimator, BaseMixture) else GaussianMixture()
        tags.input_tags = get_tags(mixture).input_tags
        return tags

    def _list_component_counts(self) -> list[int]:
        requested: Any = getattr(self.estimator, "n_components", 1) if self.n_components is None else self.n_components
        sizes: list[Any] = [requested] if isinstance(requested, numbers.Number | str) else list(requested)
        if not sizes:
            raise ValueError(f"n_components must have at least one value, not {requested!r}")
        for size in sizes:
            check_integer("n_components", size, 1)
        return sorted(set(map(int, sizes)))

    def _check_arguments(self) -> None:
        if self.estimator is not None:
            check_mixture(self.estimator)

    def _export_state(self) -> dict[str, Any]:
        return {}

    def _import_state(self, state: dict[str, Any]) -> None:
        if np.shape(self.classes_) != (len(self.estimators_),):
            raise ValueError(f"classes_ must have one entry for each of the {len(self.estimators_)} estimators_")
        for mixture in self.estimators_:
            check_restored_mixture("estimators_", mixture, self.n_features_in_)
        if self.scale_ is not None:
            validate_array("scale_", self.scale_, (self.n_features_in_,), np.finfo(float).tiny)
        self._get_log_priors()

    def _get_log_priors(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(validate_weights("class_prior_", self.class_prior_, len(self.estimators_)))

    def fit(self, X: InputData, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit a mixture to the rows of each class.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Any input that `estimator` accepts. A file from `fastem.scan` or a Dask collection is read into memory, and
            may have up to 50 million values.
        y : array-like of shape (n_samples,)
            The class of each row.
        {sample_weight}

        Returns
        -------
        self
            This estimator.
        """
        self._check_arguments()
        sizes, targets = self._list_component_counts(), _validate_classes(y)
        with self._guard_fit(), limit_threads(getattr(self.estimator, "n_threads", None)):
            template = make_template(self.estimator or default_model.make_reader(X), self.random_state)
            source = open_fit_source(template, X, None, sample_weight, reset=True)
            self.classes_, class_rows = _split_by_class(source, targets)
            for name, rows in zip(self.classes_.tolist(), class_rows, strict=True):
                try:
                    check_observed(template, MemorySource(rows))
                except ValueError as error:
                    raise ValueError(f"In class {name!r}, {error}") from None
            self.scale_ = None
            if self.estimator is None and isinstance(template, GaussianMixture):
                self.scale_ = default_model.compute_column_scales(class_rows)
                mixture = default_model.make_numeric_mixture(source.n_features, source.n_observations / len(class_rows))
                template = copy_schema(template, mixture.set_params(random_state=template.random_state))
            sources = [MemorySource(_scale_columns(rows, self.scale_)) for rows in class_rows]
            for class_source in sources:
                class_source.weight_type = "frequency" if source.has_frequency_weights else "sampling"
            self.estimators_ = map_sources(
                lambda index: _fit_class(template, sources[index], sizes, self.scale_ is not None), sources
            )
            self.class_prior_ = np.array([rows.total_weight for rows in class_rows]) / source.weight_and_count[0]
            copy_column_attributes(template, self)
        return self

    def predict_joint_log_proba(self, X: InputData) -> np.ndarray:
        """Return each row's log-density in each class, plus the log of the class's prior.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The joint log-probabilities, with missing values integrated out.
        """
        self._check_fitted()
        densities = [
            MixtureDensity(model.distribution, model.params) for model in map(get_fitted_model, self.estimators_)
        ]
        with self._limit_threads():
            source = get_outer_schema(self.estimators_[0], self).open_source(X, single_pass=True)
            return source.map_rows(_score_classes, densities, self.scale_) + self._get_log_priors()

    def predict_log_proba(self, X: InputData) -> np.ndarray:
        """Return the logarithms of `predict_proba`.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The log-probabilities, in the order of `classes_`.
        """
        scores = self.predict_joint_log_proba(X)
        scores = np.where(np.isneginf(scores).all(1, keepdims=True), self._get_log_priors(), scores)
        scores = scores - scores.max(1, keepdims=True)
        return scores - np.log(np.exp(scores).sum(1, keepdims=True))

    def predict_proba(self, X: InputData) -> np.ndarray:
        """Return each row's posterior probability for each class. A row that no class can generate gets the priors.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: InputData) -> np.ndarray:
        """Return each row's most probable class.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples,)
            Elements of `classes_`.
        """
        indices = np.asarray(self.predict_log_proba(X).argmax(1))
        return self.classes_[indices]
