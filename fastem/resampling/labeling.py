"""Label each element of a fitted attribute with its cluster and column, for tables of estimates."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..estimators.access import get_fitted_model, get_schema

# The type of the columns that an attribute describes, in a mixture that has several.
COLUMN_TYPES = {
    "means_": "gaussian",
    "covariances_": "gaussian",
    "probs_": "categorical",
    "rates_": "poisson",
    "log_means_": "lognormal",
    "log_variances_": "lognormal",
    "zero_probs_": "lognormal",
    "count_means_": "negative_binomial",
    "dispersions_": "negative_binomial",
}
COVARIATE_ATTRIBUTES = "weight_coef_", "odds_ratios_"

type Label = tuple[int | None, str]  # the cluster, or None if all share the value; the columns, or ""


def _get_column_labels(model: Any, name: str) -> Sequence[str]:
    """Return the labels of the columns that the attribute `name` describes."""
    if name in COVARIATE_ATTRIBUTES:
        return model.covariate_names_
    if name == "coef_":
        return model.coef_names_
    labels = get_schema(model).get_column_labels()[: model.n_features_in_]
    indices = getattr(get_fitted_model(model), "columns_by_type", {}).get(COLUMN_TYPES.get(name))
    return labels if indices is None else [labels[j] for j in indices]


def _has_cluster_axis(model: Any, name: str, value: np.ndarray) -> bool:
    if name not in ("covariances_", "scales_"):
        return value.ndim > 0
    covariance_type = get_fitted_model(model).distribution.gaussian.covariance_type
    return covariance_type.get_public_shape(1, 1) != covariance_type.get_public_shape(2, 1)


def _label_array(shape: tuple[int, ...], has_clusters: bool, axis_labels: Sequence[Sequence[str]]) -> Iterator[Label]:
    """Yield each element's label. `axis_labels` start after the cluster axis; other axes are labeled by index."""
    sizes = shape[has_clusters:]
    axes = [
        labels if labels is not None and len(labels) == size else list(map(str, range(size)))
        for size, labels in itertools.zip_longest(sizes, axis_labels[: len(sizes)])
    ]
    for cluster in range(shape[0]) if has_clusters else [None]:
        for labels in itertools.product(*axes):
            yield cluster, ", ".join(labels)


def label_elements(model: Any, name: str) -> Iterator[Label]:
    """Yield a label for each element of the attribute `name`, which is an array or a sequence of them, in C order."""
    value, columns = getattr(model, name), _get_column_labels(model, name)
    if not isinstance(value, list | tuple):
        value = np.asarray(value)
        axis_labels = [columns] if name == "loadings_" else [columns, columns]
        yield from _label_array(value.shape, _has_cluster_axis(model, name, value), axis_labels)
    elif name == "probs_":
        for column, categories, probs in zip(columns, model.categories_, value, strict=True):
            yield from _label_array(np.shape(probs), True, [[f"{column}={category}" for category in categories]])
    else:
        for index, array in enumerate(value):
            yield from (
                (k, f"[{index}] {label}".strip()) for k, label in _label_array(np.shape(array), True, [columns])
            )
