"""Conversion of model descriptions from earlier file formats to the current one."""

import math
from typing import Any

import numpy as np

from ..algorithms.schedules import RobbinsMonro

SavedDict = dict[str, Any]

FORMAT_2_LEARNING_RATE = RobbinsMonro(power=0.7)  # what `learning_rate=None` meant for a mixture


def _concatenate_fields(arrays: list[np.ndarray]) -> np.ndarray:
    """Concatenate `arrays`, each of shape (n_components, ...), into one array with a row per component."""
    return np.hstack([np.reshape(array, (len(arrays[0]), -1)) for array in arrays])


def _convert_feature_statistics(state: SavedDict) -> SavedDict | None:
    """Return the saved `FeatureStatistics` that correspond to a format 1 `state`, or None if it has no "scales"."""
    if not state.get("scales"):
        return None
    means, variances, rounding, varies = (
        state["scales"][name] for name in ("means", "variances", "rounding", "varies")
    )
    floors = np.maximum(state["least"], state["added"] * state["is_automatic"])
    return {
        "means": means,
        "variances": variances,
        "pivots": variances * state["varying"],
        "observed": varies,
        "rounding": rounding * varies,
        "floors": floors,
    }


def _convert_format_1_mixture(saved: SavedDict) -> SavedDict:
    """Convert a mixture's description from format 1 to format 2.

    Lists of arrays become single arrays. Buffered `partial_fit` rows are dropped, since the statistics already
    include them.
    """
    name, state, arguments = saved["class"], saved["state"], dict(saved["arguments"])
    params, stream = _concatenate_fields(state["params"]), None
    distribution = {"n_observations": state.get("total", state.get("seen", math.inf))}
    if "Gaussian" in name:
        distribution["resolution"] = _convert_feature_statistics(state)
        if "prior" in state:  # an infinite count keeps `partial_fit` from re-estimating the prior
            distribution["prior"] = state["prior"] | {"n_observations": math.inf}
    else:
        arguments["smoothing"] = 0.0
    if "shares" in state:
        stream = {
            "stats": _concatenate_fields(
                [state["shares"], *state["values"][: 1 if name == "CategoricalMixture" else 2]]
            ),
            "weight": state["seen"],
            "n_observations": state["seen"],
        }
    draws = {key: state[key] for key in ("draw_seed", "n_draws")}
    return saved | {
        "arguments": arguments,
        "state": {"params": params, "emission": distribution, "stream": stream, **draws},
    }


def _convert_format_2_mixture(saved: SavedDict) -> SavedDict:
    """Convert the description of a mixture from format 2 to format 3.

    A stream with candidate components continues from its public parameters, which already include the candidates.
    """
    if saved["arguments"].get("learning_rate") is None:
        saved = saved | {"arguments": saved["arguments"] | {"learning_rate": FORMAT_2_LEARNING_RATE}}
    if old := saved["state"]["stream"]:
        has_candidates = len(old["stats"]) > len(saved["state"]["params"])
        stream = {
            "stats": None if has_candidates else old["stats"],
            "weight": old["weight"],
            "n_observations": old["n_observations"],
        }
        saved = saved | {"state": saved["state"] | {"stream": stream}}
    return saved


def convert_to_current_format(saved: SavedDict, version: int) -> SavedDict:
    """Return the description `saved`, of format `version`, in the current format."""
    is_mixture = str(saved["class"]).endswith("Mixture")
    if version < 2 and is_mixture:
        saved = _convert_format_1_mixture(saved)
    if version < 3 and is_mixture and "groups" not in saved:
        saved = _convert_format_2_mixture(saved)
    return saved
