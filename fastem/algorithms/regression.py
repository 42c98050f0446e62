"""Evidence maximization for the two precisions of Bayesian linear regression (Bishop, sections 3.5 and 9.3.4).

`alpha` is the precision of the noise and `lambda_` that of the coefficients, as in scikit-learn. The evidence can have
one local maximum per feature scale. For a fixed ratio alpha / lambda_, the optimal alpha has a closed form, so a grid
scan over the ratio locates the maxima, and EM refines the highest.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgejsv

from ..distributions.bayesian_regression import ROUNDING_TOLERANCE, Scatter
from .em import em

# The standard SVD's error is relative to the largest column norm; a column at this ratio retains ten digits.
MIN_COLUMN_NORM_RATIO = 1e-6
RANK_RTOL = 1e-12  # columns that cancel to this fraction of their norm differ only by rounding error
SCAN_STEP = 0.5  # in log ratio; each term of the evidence changes slope over an interval of about 4
MIN_PRECISION_RATIO = 1e-9  # the scan starts where the data precision is this fraction of the prior precision
# With no more rows than coefficients, any y fits exactly and only the prior bounds alpha. This fraction of the variance
# of y is scikit-learn's rate for a standardized y, and keeps the posterior well conditioned.
UNIDENTIFIED_NOISE_FRACTION = 1e-6
EVIDENCE_RTOL = 1e-13  # rounding error of the log-evidence, relative to the magnitude of its terms

Progress = Callable[[float], None] | None


class Hyperpriors(NamedTuple):
    """The shapes (`*_1`) and rates (`*_2`) of the Gamma priors on the precisions. A rate of 0 is set from the data."""

    alpha_1: float
    alpha_2: float
    lambda_1: float
    lambda_2: float


class Spectrum(NamedTuple):
    """A least-squares problem in the basis of the right singular vectors of X, where each iteration costs O(d)."""

    basis: np.ndarray
    singular: np.ndarray
    targets: np.ndarray  # projection of y on each left singular vector
    residual_sum_of_squares: float  # of y outside the column space of X


def _compute_jacobi_svd(tall: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the thin SVD, like `np.linalg.svd`: slower, but accurate for any row and column scaling."""
    singular, left, right, scaling, _, status = dgejsv(tall, joba=2, jobp=0)  # 2 is LAPACK's "F", full pivoting
    if status:
        raise np.linalg.LinAlgError("SVD did not converge")
    return left, singular * (scaling[0] / scaling[1]), right.T


def _compute_spectrum(X: np.ndarray, y: np.ndarray) -> Spectrum:
    """Return the SVD form of the least-squares problem for `X`, (n_rows, d), and `y`, (n_rows,)."""
    norms = np.einsum("ij,ij->j", X, X)
    np.sqrt(norms, out=norms)
    is_graded = norms.min(where=norms > 0, initial=np.inf) < MIN_COLUMN_NORM_RATIO * norms.max()
    is_wide = len(X) < X.shape[1]
    tall = X.T if is_wide else X
    left, singular, right = _compute_jacobi_svd(tall) if is_graded else np.linalg.svd(tall, full_matrices=False)
    if is_wide:
        left, right = right.T, left.T
    # Zero the directions that contain only rounding error; the scan would otherwise fit y to them.
    threshold = RANK_RTOL * (np.abs(right) @ norms)
    if not is_graded:
        threshold += ROUNDING_TOLERANCE * singular[0]
    is_nonzero = singular > threshold
    targets = (y @ left) * is_nonzero
    residuals = y - left @ targets
    return Spectrum(right, singular * is_nonzero, targets, float(residuals @ residuals))


class Posterior(NamedTuple):
    """The result of the E-step: the posterior of the coefficients at the precisions `alpha` and `lambda_`."""

    alpha: float
    lambda_: float
    mean: np.ndarray  # in the basis of the right singular vectors
    error: float  # the sum of the squared residuals
    effective_n_params: float  # coefficients determined by the data rather than the prior: MacKay's gamma
    log_evidence: float  # including the hyperpriors


class EvidenceResult(NamedTuple):
    """The final posterior of one run, its log-evidence after each iteration, and whether it converged."""

    posterior: Posterior
    history: np.ndarray
    converged: bool


class Evidence:
    """The marginal likelihood of the two precisions."""

    def __init__(self, scatter: Scatter, fit_intercept: bool, priors: Hyperpriors) -> None:
        root = scatter.compute_root()
        y_variance = float(root[:, -1] @ root[:, -1]) / scatter.weight
        # A constant y has no variance, so its rounding error sets the scale.
        self.y_variance = y_variance or ROUNDING_TOLERANCE * float(scatter.mean[-1]) ** 2 or 1.0
        self.fit_intercept = fit_intercept
        self.n = scatter.n_observations
        self.d = root.shape[1] - 1
        if not fit_intercept:
            root = np.vstack([root, math.sqrt(scatter.weight) * scatter.mean])
        if self.n != scatter.weight:
            root *= math.sqrt(self.n / scatter.weight)
        self.basis, self.singular, self.targets, self.residual_sum_of_squares = _compute_spectrum(
            root[:, :-1], root[:, -1]
        )
        self.eigenvalues = self.singular * self.singular
        self.x_sum_of_squares = float(self.eigenvalues.sum()) or 1.0
        self.priors = self._fill_default_rates(priors)

    def _fill_default_rates(self, priors: Hyperpriors) -> Hyperpriors:
        """Return `priors` with each zero rate replaced by a default in the units of the data.

        A rate acts as an additional sum of squares, so it must be small relative to the data. One at the level of
        rounding error does not affect the fit, and keeps the precisions finite if the fit is exact or explains nothing.
        """
        rounding = ROUNDING_TOLERANCE * self.n * self.y_variance
        is_noise_identified = self.n > np.count_nonzero(self.singular) + self.fit_intercept
        alpha_2 = rounding if is_noise_identified else UNIDENTIFIED_NOISE_FRACTION * self.y_variance
        return priors._replace(
            alpha_2=priors.alpha_2 or alpha_2, lambda_2=priors.lambda_2 or rounding / self.x_sum_of_squares
        )

    def compute_initial_posterior(self, alpha_init: float | None, lambda_init: float | None) -> Posterior:
        """Return the posterior at scikit-learn's initial values. `lambda_init=0` selects the least-squares limit."""
        alpha = alpha_init or 1 / self.y_variance
        if lambda_init == 0:
            return self.compute_posterior(alpha, alpha / self._compute_max_ratio())
        return self.compute_posterior(alpha, lambda_init or 1.0)

    def compute_posterior(self, alpha: float, lambda_: float) -> Posterior:
        """Run the E-step at the precisions `alpha` and `lambda_`."""
        a1, a2, l1, l2 = self.priors
        ratio = alpha / lambda_
        precision_ratios = self.eigenvalues * ratio
        shrinkage = 1 / (1 + precision_ratios)
        residuals = self.targets * shrinkage
        mean = self.singular * ratio * residuals
        error = self.residual_sum_of_squares + float(residuals @ residuals)
        # This equals alpha * error + lambda_ * |mean|².
        quadratic_term = alpha * (self.residual_sum_of_squares + float(residuals @ self.targets))
        log_determinant = float(np.log1p(precision_ratios).sum())
        log_evidence = (self.n * math.log(alpha / (2 * math.pi)) - log_determinant - quadratic_term) / 2
        log_prior = a1 * math.log(alpha) - a2 * alpha + l1 * math.log(lambda_) - l2 * lambda_
        return Posterior(alpha, lambda_, mean, error, float(precision_ratios @ shrinkage), log_evidence + log_prior)

    def update_precisions(self, current: Posterior) -> Posterior:
        """Return the posterior after MacKay's update, or after the EM update if MacKay's would lower the evidence.

        MacKay's update has the same fixed points as EM, and takes much longer steps.
        """
        a1, a2, l1, l2 = self.priors
        noise_sum_of_squares = current.error + 2 * a2
        coef_sum_of_squares = float(current.mean @ current.mean) + 2 * l2
        alpha = (self.n - current.effective_n_params + 2 * a1) / noise_sum_of_squares
        lambda_ = (current.effective_n_params + 2 * l1) / coef_sum_of_squares
        if alpha > 0 and lambda_ > 0:
            proposal = self.compute_posterior(alpha, lambda_)
            if proposal.log_evidence >= current.log_evidence - EVIDENCE_RTOL * (abs(current.log_evidence) + self.n):
                return proposal
        alpha = (self.n + 2 * a1) / (noise_sum_of_squares + current.effective_n_params / current.alpha)
        lambda_ = (self.d + 2 * l1) / (coef_sum_of_squares + (self.d - current.effective_n_params) / current.lambda_)
        return self.compute_posterior(alpha, lambda_)

    def _compute_max_ratio(self) -> float:
        """Return the alpha / lambda_ above which no coefficient is shrunk and the evidence only decreases."""
        is_nonzero = self.singular > 0
        singular = self.singular[is_nonzero]
        least_squares = self.targets[is_nonzero] / singular
        max_alpha = self.n / (self.residual_sum_of_squares + 2 * self.priors.alpha_2)
        max_coef_sum_of_squares = float(least_squares @ least_squares) + 2 * self.priors.lambda_2
        min_eigenvalue = float(singular[-1]) ** 2 if len(singular) else 1.0
        return max(max_alpha * max_coef_sum_of_squares, 1 / min_eigenvalue)

    def score_maximum(self, log_evidence: np.ndarray | float, alpha: np.ndarray | float) -> np.ndarray | float:
        """Return the score that ranks local maxima: the log-evidence with the intercept integrated out.

        Centered rows have no variance along the intercept direction. The evidence counts it as a noise-free
        observation, which would favor any interpolating fit, at a cost of half a nat from the prior on alpha.
        """
        if not self.fit_intercept:
            return log_evidence
        return log_evidence - np.log(alpha) / 2 + np.minimum(self.priors.alpha_2 * alpha, 1 / 2)

    def find_peaks(self) -> list[Posterior]:
        """Return the posteriors at those local maxima of the grid scan that could be the global maximum."""
        a1, a2, l1, l2 = self.priors
        min_log_ratio = math.log(MIN_PRECISION_RATIO / self.x_sum_of_squares)
        log_ratios = np.arange(min_log_ratio, math.log(self._compute_max_ratio()) + 2 * SCAN_STEP, SCAN_STEP)
        ratios = np.exp(log_ratios)
        relative_variances = 1 + ratios[:, None] * self.eigenvalues
        sums_of_squares = (
            (self.residual_sum_of_squares + 2 * a2)
            + (1 / relative_variances) @ (self.targets * self.targets)
            + 2 * l2 / ratios
        )
        degrees = self.n + 2 * (a1 + l1)
        alphas = degrees / sums_of_squares
        log_determinants = np.log(relative_variances).sum(1)
        log_evidences = (degrees * np.log(alphas) - log_determinants) / 2 - l1 * log_ratios  # up to a constant

        differences = np.zeros(len(log_evidences) + 1)  # zero beyond the ends, so that an end can be a peak
        differences[1:-1] = log_evidences[1:] - log_evidences[:-1]
        peak_indices = np.flatnonzero((differences[:-1] >= 0) & (differences[1:] <= 0)).tolist()
        scores = {i: self.score_maximum(log_evidences[i], alphas[i]) for i in peak_indices}
        best = max(scores.values())
        # Between grid points, a peak exceeds its grid value by less than the sum of the decreases to its two neighbors.
        candidates = [i for i in peak_indices if scores[i] + differences[i] - differences[i + 1] >= best]
        return [self.compute_posterior(float(alphas[i]), float(alphas[i] / ratios[i])) for i in candidates]


def maximize_evidence(
    evidence: Evidence, initial_posterior: Posterior, tol: float, max_iter: int, progress: Progress
) -> EvidenceResult:
    """Iterate from `initial_posterior` until the relative change of both precisions is at most `tol`."""
    previous = latest = initial_posterior

    def run_e_step(precisions: np.ndarray) -> tuple[Posterior, float]:
        alpha, lambda_ = precisions.tolist()
        is_cached = (alpha, lambda_) == (latest.alpha, latest.lambda_)  # by `update_precisions`
        posterior = latest if is_cached else evidence.compute_posterior(alpha, lambda_)
        return posterior, posterior.log_evidence

    def run_m_step(posterior: Posterior) -> np.ndarray:
        nonlocal previous, latest
        previous, latest = posterior, evidence.update_precisions(posterior)
        return np.array([latest.alpha, latest.lambda_])

    def has_converged() -> bool:
        return max(abs(latest.alpha / previous.alpha - 1), abs(latest.lambda_ / previous.lambda_ - 1)) <= tol

    result = em(
        run_e_step,
        run_m_step,
        np.array([initial_posterior.alpha, initial_posterior.lambda_]),
        tol=0,
        max_iter=max_iter,
        accelerate=False,
        callback=progress,
        until=has_converged,
        report_decrease=False,
    )
    return EvidenceResult(result.stats, result.history, result.converged)


def find_best_maximum(evidence: Evidence, tol: float, max_iter: int, progress: Progress) -> EvidenceResult:
    """Run `maximize_evidence` from each peak of the grid scan, and return the result with the highest score."""
    results = [maximize_evidence(evidence, peak, tol, max_iter, progress) for peak in evidence.find_peaks()]
    return max(results, key=lambda run: evidence.score_maximum(run.posterior.log_evidence, run.posterior.alpha))
