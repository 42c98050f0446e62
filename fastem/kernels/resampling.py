"""Kernels over many resampled or simulated datasets. One thread processes each dataset."""

from typing import NamedTuple

import numpy as np

from ..engine.jit import parallel_kernel
from ..engine.jit_functions import jit_function
from .kmeans.lloyd_loop import LloydOptions
from .kmeans.serial import copy_elements, run_lloyd_serial
from .mixture.distribution import MixtureKernels, compute_mixture_coefficients
from .mixture.responsibilities import prepare_pass, run_pass_range
from .mixture.split_merge_scores import SplitMergeScores, score_splits_and_merges
from .rows import Rows


class ReferenceClustering(NamedTuple):
    """The clustering that refits are compared with: row `labels` and row `weights`, both (n_rows,)."""

    labels: np.ndarray
    weights: np.ndarray


@jit_function
def _add_overlaps(reference: ReferenceClustering, labels: np.ndarray, overlaps: np.ndarray) -> None:
    """Add each row's weight to `overlaps[reference label, label]`. Label -1 indexes the last row or column."""
    for i in range(len(labels)):
        overlaps[reference.labels[i], labels[i]] += reference.weights[i]


@parallel_kernel
def compute_mixture_overlaps(
    block: int,
    start: int,
    stop: int,
    mixture: MixtureKernels,
    pass_handles: np.ndarray,
    labels: np.ndarray,
    n_coefficients: int,
    params: np.ndarray,
    reference: ReferenceClustering,
    out: np.ndarray,
) -> None:
    """Label the rows under each `params[run]`, and add the contingency table with `reference` to `out[run]`.

    `params` is (n_runs, n_components, n_params). Each block uses `pass_handles[block]`, which writes to
    `labels[block]`; `labels` is (n_blocks, n_rows). Runs with invalid parameters are skipped.
    """
    coefficients, no_labels, no_sums = np.empty((params.shape[1], n_coefficients)), np.empty(0, np.int32), np.empty(0)
    for run in range(start, stop):
        if not np.isnan(compute_mixture_coefficients(mixture, params[run], coefficients)):
            prepare_pass(pass_handles[block], coefficients)
            run_pass_range(pass_handles[block], 0, labels.shape[1], no_labels, no_sums)
            _add_overlaps(reference, labels[block], out[run])


class RefitResults(NamedTuple):
    """The results of refits on resamples. The first axis of each array is the run."""

    params: np.ndarray  # one row per cluster
    objectives: np.ndarray  # higher is better
    overlaps: np.ndarray  # contingency tables with the reference clustering


@parallel_kernel
def run_lloyd_on_resamples(
    block: int,
    start: int,
    stop: int,
    rows: Rows,
    weights: np.ndarray,
    options: LloydOptions,
    reference: ReferenceClustering,
    out: RefitResults,
) -> None:
    """Run Lloyd's algorithm from each of `out.params[start:stop]`, and write the results to `out`.

    `out.params` is (n_runs, n_clusters, d) and `weights` is (n_resamples, n_rows). Each resample is used by
    n_runs / n_resamples consecutive runs.
    """
    runs_per_resample = len(out.params) // len(weights)
    for run in range(start, stop):
        result = run_lloyd_serial(
            Rows(rows.data, weights[run // runs_per_resample], rows.scales), out.params[run], options
        )
        copy_elements(result.centers, out.params[run])
        out.objectives[run] = -result.inertia
        _add_overlaps(reference, result.labels, out.overlaps[run])


@parallel_kernel
def score_dataset_splits(
    block: int,
    start: int,
    stop: int,
    points: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    rounding_variances: np.ndarray,
    overfitting_threshold: float,
    split_improvements: np.ndarray,
    sides: np.ndarray,
) -> None:
    """Write the split scores of datasets `start:stop` to `split_improvements` and `sides`; discard the merge scores.

    All arrays except `weights` and `rounding_variances` have a leading dataset axis. `split_improvements` is
    (n_datasets, n_clusters), and `labels` is (n_datasets, n_rows).
    """
    partners, unused = np.zeros(split_improvements.shape[1], np.intp), np.empty(split_improvements.shape[1])
    for dataset in range(start, stop):
        scores = SplitMergeScores(split_improvements[dataset], sides[dataset], partners, unused, unused)
        score_splits_and_merges(
            points[dataset], weights, labels[dataset], rounding_variances, overfitting_threshold, scores
        )
