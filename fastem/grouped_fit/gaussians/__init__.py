"""Compiled Gaussian mixtures for groups that need no sampling and have no missing values or constant features."""

from .candidates import CandidateGrid, compute_row_cost, supports_compiled_fit
from .details import are_details_valid, unpack_estimator, unpack_summary
from .fit import fit_compiled_groups

__all__ = [
    "CandidateGrid",
    "are_details_valid",
    "compute_row_cost",
    "fit_compiled_groups",
    "supports_compiled_fit",
    "unpack_estimator",
    "unpack_summary",
]
