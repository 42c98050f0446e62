"""The interface through which the bootstrap refits a model."""

from typing import Any, Protocol

import numpy as np

from ..kernels.resampling import ReferenceClustering, RefitResults

N_RESTARTS = 6  # per round, for each searched resample


class Refitter(Protocol):
    """Fits a model to resamples, given as `weights` of shape (n_resamples, n_rows)."""

    reference: ReferenceClustering  # the original model's labels
    n_clusters: int
    may_renumber: bool  # False if fixed parameters or known labels tie each component to its index

    def fit_from_model(self, weights: np.ndarray) -> RefitResults:
        """Fit each resample once, initialized from the model's parameters."""

    def search_overlaps(self, weights: np.ndarray, model_refits: RefitResults) -> np.ndarray:
        """Return the overlaps of each resample's best fit, among `model_refits` and random restarts."""

    def compute_attributes(self, params: np.ndarray) -> dict[str, Any]:
        """Return the model's attributes for a batch of parameters; each array gets a leading resample axis."""
