"""The result of the bootstrap."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
lazy import pandas as pd

from .labeling import label_elements


def _flatten_attribute(value: Any) -> np.ndarray:
    """Return the elements of an array, or of a sequence of arrays, in C order."""
    return np.concatenate([np.empty(0), *value], axis=None) if isinstance(value, list | tuple) else np.ravel(value)


@dataclass
class BootstrapResult:
    """The result of `fastem.bootstrap`.

    Attributes
    ----------
    standard_errors : dict
        Maps an attribute name, such as `"means_"`, to standard errors with the attribute's shape.
    intervals : dict
        Maps the same names to `(low, high)`: percentiles of the resamples' estimates, with the attribute's shape.
    stability : ndarray of shape (n_clusters,)
        Each cluster's mean Jaccard index with its matching cluster in a resample; 1 means always the same rows.
        It is NaN for an empty cluster.
    level : float
        The nominal coverage probability of the intervals.
    n_resamples : int
        The number of resamples from which the errors and intervals were computed.
    """

    standard_errors: dict[str, Any]
    intervals: dict[str, tuple[Any, Any]]
    stability: np.ndarray
    level: float
    n_resamples: int
    _model: Any = field(default=None, repr=False, compare=False)

    def to_frame(self) -> Any:
        """Return each parameter's estimate, standard error and interval as a pandas frame.

        Returns
        -------
        DataFrame
            The columns "estimate", "standard_error", "low" and "high". The index is the attribute's name, the cluster
            and the column, such as `("probs_", 1, "plan=pro")`. A value that all clusters share has no cluster.
        """
        records = [
            (name, *label, *values)
            for name, errors in self.standard_errors.items()
            for label, *values in zip(
                label_elements(self._model, name),
                *map(_flatten_attribute, (getattr(self._model, name), errors, *self.intervals[name])),
                strict=True,
            )
        ]
        index_names = ["parameter", "cluster", "column"]
        frame = pd.DataFrame(records, columns=[*index_names, "estimate", "standard_error", "low", "high"])
        return frame.astype({"cluster": "Int64"}).set_index(index_names)
