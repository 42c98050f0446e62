"""`MixtureDensity`, the internal form of a mixture's parameters, and the detection of edits to their public form."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..distributions.prepared import PreparedModel, prepare_model
from .model_cache import compute_fingerprint, matches_fingerprint


class MixtureDensity(NamedTuple):
    """A distribution and its float64 parameters, (n_components, n_params)."""

    distribution: Any
    params: np.ndarray


def compute_fingerprints(attributes: dict[str, Any], names: Sequence[str]) -> list[object]:
    """Return a comparable snapshot of each of the `attributes` in `names`; None for one that is absent."""
    return [compute_fingerprint(attributes.get(name)) for name in names]


def prepare_density(estimator: Any) -> tuple[MixtureDensity, PreparedModel]:
    """Return the density of a `BaseMixture`, and the object that owns the values derived from it.

    The density is the stored one, or one rebuilt from the public attributes if the user changed them.
    """
    attributes, names = estimator.__dict__, estimator._parameter_attributes
    stored = zip(names, attributes.get("_attribute_fingerprints", [None] * len(names)), strict=True)
    edited = [name for name, fingerprint in stored if not matches_fingerprint(attributes.get(name), fingerprint)]
    if edited or "_density" not in attributes:
        estimator._check_fitted()
        density = estimator._convert_from_attributes(edited)
        attributes.setdefault("n_features_in_", density.distribution.n_features)
    else:
        density = estimator._density
    return density, prepare_model(*density)
