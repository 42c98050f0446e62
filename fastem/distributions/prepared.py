"""A cache of the values that depend only on a distribution and its parameters, such as Cholesky factors.

A pair is *prepared* while a `PreparedModel` for it exists, and its parameters must then not be modified. For any other
pair, such as an iterate of EM, the functions here compute their result in every call.
"""

import functools
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(eq=False)
class PreparedModel:
    """A distribution, its parameters, and the values derived from them so far. Callers must not modify a value."""

    distribution: Any
    params: np.ndarray
    values: dict[Hashable, Any] = field(default_factory=dict)


# An entry keeps its distribution and parameters alive, so no other object can have their identities.
_MODELS: weakref.WeakValueDictionary[tuple[int, int], PreparedModel] = weakref.WeakValueDictionary()


def prepare_model(distribution: Any, params: np.ndarray) -> PreparedModel:
    """Enable caching for `distribution` and `params`, for as long as the caller keeps the result."""
    return _MODELS.setdefault((id(distribution), id(params)), PreparedModel(distribution, params))


def get_cached_values(distribution: Any, params: np.ndarray) -> dict[Hashable, Any]:
    """Return the cache of a prepared pair, or else a new dictionary."""
    model = _MODELS.get((id(distribution), id(params)))
    return {} if model is None else model.values


def cache_per_model[T](function: Callable[..., T]) -> Callable[..., T]:
    """Cache `function(distribution, params, *arguments)` for prepared pairs. The `arguments` must be hashable."""

    @functools.wraps(function)
    def get_value(distribution: Any, params: np.ndarray, *arguments: Hashable) -> T:
        values, key = get_cached_values(distribution, params), (function, *arguments)
        if key not in values:
            values[key] = function(distribution, params, *arguments)
        return values[key]

    return get_value


def cache_submodel[T](function: Callable[..., tuple[T, np.ndarray]]) -> Callable[..., tuple[T, np.ndarray]]:
    """Like `cache_per_model`, for a `function` that returns a new distribution and parameters; it prepares those."""
    get_submodel = cache_per_model(lambda *arguments: prepare_model(*function(*arguments)))

    @functools.wraps(function)
    def get_pair(distribution: Any, params: np.ndarray, *arguments: Hashable) -> tuple[T, np.ndarray]:
        model = get_submodel(distribution, params, *arguments)
        return model.distribution, model.params

    return get_pair
