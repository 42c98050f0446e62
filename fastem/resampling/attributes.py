"""Convert a batch of mixture parameters to public attributes."""

from collections.abc import Callable
from typing import Any

import numpy as np

AttributeConverter = Callable[[np.ndarray], dict[str, Any]]


def map_arrays(function: Callable[..., Any], *values: Any) -> Any:
    """Apply `function` to corresponding arrays of `values`: arrays, or equally nested dicts, lists or tuples."""
    first = values[0]
    if isinstance(first, dict):
        return {key: map_arrays(function, *(value[key] for value in values)) for key in first}
    if isinstance(first, list | tuple):
        return type(first)(map_arrays(function, *parts) for parts in zip(*values, strict=True))
    return function(*map(np.asarray, values))


def compute_batch_attributes(to_attributes: AttributeConverter, params: np.ndarray) -> dict[str, Any]:
    """Apply `to_attributes` to each of `params`, (n_runs, n_components, n_params); results get a leading run axis.

    One conversion costs more than a small fit. Most attributes only copy parameter elements, so the batch mean is
    converted once to find their indices: two of its elements are equal only if they are equal in every run. If any
    attribute is not a copy, each run is converted separately.
    """
    mean = params.mean(0)
    order = mean.argsort(axis=None)
    sorted_values, are_copies = mean.ravel()[order], []

    def gather_attribute(attribute: np.ndarray) -> np.ndarray:
        indices = sorted_values.searchsorted(attribute).clip(max=len(sorted_values) - 1)
        are_copies.append(np.array_equal(sorted_values[indices], attribute))
        return params.reshape(len(params), -1).take(order[indices], axis=1)

    attributes = map_arrays(gather_attribute, to_attributes(mean))
    return attributes if all(are_copies) else map_arrays(lambda *arrays: np.array(arrays), *map(to_attributes, params))
