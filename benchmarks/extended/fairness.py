"""Check, in NumPy, that the planted clusters are the better answer under the objective of the model that is called.

A competing answer merges two clusters or drops one, and uses the free component elsewhere. So a problem is fair if the
cheapest such loss exceeds an upper estimate of what one component can gain. This is a local test, not a proof.
"""

import itertools

import numpy as np
from scipy.spatial.distance import cdist, pdist
from scipy.special import xlogy

from .problem import DISCRETE_FAMILIES, OUTLIER, ExtendedProblem
from .traits import NOISE_MARGIN, TRAITS

MIN_SCORED_FRACTION = 0.7  # of each cluster's rows
SAFETY_FACTOR = 1.25  # by which the loss must exceed the gain
OVERFITTING_GAIN = 1.5  # nats per parameter that an optimized, redundant component gains
MIN_OVERFITTING_PARAMETERS = 8  # the search over positions gains a few nats, however few the parameters
NOISE_ROW_GAIN = 2  # nats by which a Gaussian may fit a noise row's discrete columns better than a uniform density


def _compute_effective_weights(problem: ExtendedProblem) -> np.ndarray:
    """Return weights that sum to the sample size, which for sampling weights is Kish's."""
    weights = np.ones(len(problem.X)) if problem.weights is None else problem.weights
    return weights * weights.sum() / (weights @ weights) if "survey_weights" in problem.design.traits else weights


def _compute_scatter(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    offsets = rows - np.average(rows, axis=0, weights=weights)
    return (offsets.T * weights) @ offsets


def _is_fair_for_distances(problem: ExtendedProblem, masks: list[np.ndarray], weights: np.ndarray) -> bool:
    """For the inertia of K-means or K-medoids. A split gains at most a cluster's scatter along its principal axis."""
    X, sizes = problem.X, np.array([weights[mask].sum() for mask in masks])
    means = np.array([np.average(X[mask], axis=0, weights=weights[mask]) for mask in masks])
    scatters = np.array([np.linalg.eigvalsh(_compute_scatter(X[mask], weights[mask]))[-1] for mask in masks])
    if problem.design.call != "kmedoids":
        ward_factors = [a * b / (a + b) for a, b in itertools.combinations(sizes, 2)]
        return np.min(ward_factors * pdist(means, "sqeuclidean")) > SAFETY_FACTOR * scatters.max()
    medoids = [X[mask][cdist(X[mask], [mean]).argmin()] for mask, mean in zip(masks, means, strict=True)]
    losses = []
    for label, mask in enumerate(masks):
        distances = cdist(X[mask], medoids)
        losses.append(weights[mask] @ (np.delete(distances, label, axis=1).min(1) - distances[:, label]))
    return min(losses) > SAFETY_FACTOR * np.sqrt(sizes * scatters).max()


def _compute_discrete_score(problem: ExtendedProblem, rows: np.ndarray, weights: np.ndarray) -> float:
    """Return the maximum log-likelihood of one class, without the terms that no parameter affects."""
    family = problem.design.family
    if family == "categorical":
        counts = np.array([weights @ (rows == category) for category in range(int(rows.max()) + 1)])
        return xlogy(counts, counts / weights.sum()).sum()
    counts = weights @ rows
    if family == "poisson":
        return xlogy(counts, counts / weights.sum()).sum()
    total = problem.options.get("n_trials", 1) * weights.sum()
    failures = np.maximum(total - counts, 0)
    return (xlogy(counts, counts / total) + xlogy(failures, failures / total)).sum()


def _compute_cluster_score(problem: ExtendedProblem, mask: np.ndarray, weights: np.ndarray) -> float:
    """Return one cluster's term of the classification log-likelihood of the core columns, up to a constant."""
    design, rows, weights = problem.design, problem.core[mask], weights[mask]
    size = weights.sum()
    if design.family in DISCRETE_FAMILIES:
        return size * np.log(size) + _compute_discrete_score(problem, rows, weights)
    if design.family == "regression":
        precision = np.linalg.inv(_compute_scatter(np.column_stack([rows, problem.y[mask]]), weights) / size)
        log_determinant = -np.log(precision[-1, -1])
    elif design.structure in ("full", "tied"):  # a merge costs no less with tied covariances than with free ones
        log_determinant = np.linalg.slogdet(_compute_scatter(rows, weights) / size)[1]
    else:
        variances = weights @ np.square(rows - weights @ rows / size) / size
        is_spherical = design.structure == "spherical"
        log_determinant = len(variances) * np.log(variances.mean()) if is_spherical else np.log(variances).sum()
    return size * (np.log(size) - log_determinant / 2)


def _compute_merge_loss(problem: ExtendedProblem, masks: list[np.ndarray], weights: np.ndarray) -> float:
    """Return the smallest decrease in log-likelihood from merging two clusters."""
    scores = [_compute_cluster_score(problem, mask, weights) for mask in masks]
    return min(
        scores[i] + scores[j] - _compute_cluster_score(problem, masks[i] | masks[j], weights)
        for i, j in itertools.combinations(range(len(masks)), 2)
    )


def _estimate_tail_loss(problem: ExtendedProblem, masks: list[np.ndarray], sizes: np.ndarray) -> float:
    """Return the smallest decrease in log-likelihood from leaving a cluster to the tail of a Student-t component."""
    exponent = min(problem.degrees, 4) + problem.core.shape[1]  # the fitted degrees of freedom would fall
    means = np.array([problem.core[mask].mean(0) for mask in masks])
    losses = exponent / 2 * np.log1p(cdist(means, means, "sqeuclidean") / exponent) - np.log1p(sizes / sizes[:, None])
    np.fill_diagonal(losses, np.inf)
    return np.min(sizes[:, None] * losses)


def _estimate_noise_loss(problem: ExtendedProblem, sizes: np.ndarray, noise_size: float) -> float:
    """Return the decrease in log-likelihood from leaving the smallest cluster to the noise component.

    Return 0 if the noise is dense enough to take the outer rows of that cluster.
    """
    d, size = problem.core.shape[1], sizes.min()
    log_volume = np.log(np.ptp(problem.core, axis=0) + 2 * NOISE_MARGIN * ("outliers" in problem.design.traits)).sum()
    log_density = np.log(size) + log_volume - d / 2 * np.log(2 * np.pi * np.e)
    if noise_size and log_density - np.log(noise_size) < 2 + 2 * np.sqrt(d / 2):
        return 0.0
    return size * (log_density - np.log(noise_size + size))


def _count_component_parameters(problem: ExtendedProblem) -> float:
    design, d = problem.design, problem.X.shape[1]
    if design.family in (*DISCRETE_FAMILIES, "regression"):
        return 2 + d * (problem.core.max() if design.family == "categorical" else 1)
    # A tied covariance adds no parameter, but it adapts to a spurious split.
    return 1 + d + {"spherical": 1, "diag": d, "tied": 2 * d, "full": d * (d + 1) / 2}[design.structure]


def _estimate_component_gain(problem: ExtendedProblem, sizes: np.ndarray) -> float:
    """Return an upper estimate of what a free component gains, or of what omitting it saves in BIC or the ELBO."""
    design, d = problem.design, problem.X.shape[1]
    gain_per_parameter = OVERFITTING_GAIN
    if design.infers_k:
        gain_per_parameter = max(gain_per_parameter, np.log(sizes.sum() if design.uses_select else sizes.min()) / 2)
    gain = gain_per_parameter * max(_count_component_parameters(problem), MIN_OVERFITTING_PARAMETERS)
    if design.family in ("gaussian", "student"):
        gain += sizes.max() * max((TRAITS[name].split_gain for name in design.traits), default=0)
    log_distances = np.log(problem.outlier_distances)
    if design.call == "student":
        gain += (problem.degrees + d) * log_distances.sum()
    elif design.call == "noise":  # a component can hold a few noise rows at the density of a cluster
        gain += d * np.sort(log_distances)[-2:].sum() + NOISE_ROW_GAIN * len(log_distances)
    return gain


def is_fair(problem: ExtendedProblem) -> bool:
    """Return whether most rows of each cluster are unambiguous, and no merge or removal of a cluster pays."""
    design, weights = problem.design, _compute_effective_weights(problem)
    masks = [problem.labels == label for label in range(problem.k)]
    if min(problem.is_scored[mask].mean() for mask in masks) < MIN_SCORED_FRACTION:
        return False
    if not design.is_mixture:
        return _is_fair_for_distances(problem, masks, weights)
    sizes, loss = np.array([weights[mask].sum() for mask in masks]), _compute_merge_loss(problem, masks, weights)
    if design.call == "student":  # heavy tails make a merge cheaper than it is for Gaussians
        loss = min(loss / 2, _estimate_tail_loss(problem, masks, sizes))
    elif design.call == "noise":
        loss = min(loss, _estimate_noise_loss(problem, sizes, weights[problem.labels == OUTLIER].sum()))
    elif problem.outlier_distances:  # the smallest cluster could absorb the outlier, and free its component
        loss = min(loss, sizes.min() / 2 * np.log(problem.outlier_distances[0] ** 2 / sizes.sum()))
    return loss > SAFETY_FACTOR * _estimate_component_gain(problem, sizes)
