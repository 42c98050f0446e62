"""The hyperparameter candidates of a grouped fit, and whether the compiled path supports them."""

from typing import Any, NamedTuple

from ...distributions.compiled import RESPONSIBILITY_COST
from ...distributions.covariances import COVARIANCE_TYPES
from ...estimators.access import copy_with_arguments, make_distribution
from ...estimators.gaussian import GaussianMixture
from .. import kmeans

# All other arguments must have their defaults.
SUPPORTED_ARGUMENTS = (
    "n_components",
    "covariance_type",
    "tol",
    "reg_covar",
    "max_iter",
    "random_state",
    "n_threads",
    "verbose",
)
SUPPORTED_CRITERIA = None, "bic", "aic"
MAX_PARAMS_SIZE = 4096  # elements in one fit's parameters; above it, an individual fit is as fast


class CandidateGrid(NamedTuple):
    """Each candidate's arguments, and the selection criterion. With `criterion=None` there is one candidate."""

    candidates: list[dict[str, Any]]
    criterion: str | None

    def make_estimators(self, template: GaussianMixture) -> list[GaussianMixture]:
        return [copy_with_arguments(template, arguments) for arguments in self.candidates]


def compute_max_params_size(template: GaussianMixture, candidate_grid: CandidateGrid, d: int) -> int:
    """Return the number of elements in the largest candidate's parameter array, for `d` features."""
    return max(
        model.n_components * (1 + d + d ** COVARIANCE_TYPES[model.covariance_type].storage.rank)
        for model in candidate_grid.make_estimators(template)
    )


def compute_row_cost(template: GaussianMixture, candidate_grid: CandidateGrid, d: int) -> float:
    """Return the cost per row of one E-step, summed over all candidates."""
    models = candidate_grid.make_estimators(template)
    return sum(
        model.n_components * (make_distribution(model, d).estimate_row_cost(d) + RESPONSIBILITY_COST)
        for model in models
    )


def supports_compiled_fit(template: Any, candidate_grid: CandidateGrid, n_features: int) -> bool:
    return (
        type(template) is GaussianMixture
        and kmeans.has_default_arguments(template, SUPPORTED_ARGUMENTS)
        and all(arguments.keys() <= {"n_components", "covariance_type"} for arguments in candidate_grid.candidates)
        and candidate_grid.criterion in SUPPORTED_CRITERIA
        and 0 < template.max_iter <= kmeans.MAX_ITERATIONS
        and compute_max_params_size(template, candidate_grid, n_features) <= MAX_PARAMS_SIZE
    )
