"""The calls under test, and the description and data of one problem."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..planted import COVARIANCE_TYPES, DECOMPOSED_TYPES

OUTLIER = -1  # the label of a row that belongs to no cluster
DISCRETE_FAMILIES = "bernoulli", "binomial", "poisson", "categorical"
FULL_OR_DIAG = "full", "full", "diag"  # the default twice as often; only "diag" reaches 200 columns


class Call(NamedTuple):
    """An estimator and how it is called. The seed chooses among `families` and among `covariance_types`."""

    estimator_name: str
    families: tuple[str, ...] = ("gaussian",)
    covariance_types: tuple[str, ...] = ("spherical",)
    methods: tuple[str, ...] = ("fit", "partial_fit")


CALLS = {
    "kmeans": Call("KMeans", methods=("fit",)),
    "minibatch": Call("MiniBatchKMeans"),
    "kmedoids": Call("KMedoids", methods=("fit",)),
    "gmm": Call("GaussianMixture", covariance_types=COVARIANCE_TYPES, methods=("fit",)),
    "select": Call("GaussianMixture", covariance_types=FULL_OR_DIAG, methods=("select",)),
    "bayes-gmm": Call("BayesianGaussianMixture", covariance_types=FULL_OR_DIAG),
    "gmm stream": Call("GaussianMixture", covariance_types=FULL_OR_DIAG, methods=("partial_fit",)),
    **{family: Call(f"{family.capitalize()}Mixture", (family,), ("diag",)) for family in DISCRETE_FAMILIES},
    "gmm shapes": Call("GaussianMixture", covariance_types=DECOMPOSED_TYPES),
    "noise": Call("GaussianMixture", covariance_types=FULL_OR_DIAG),
    "student": Call("StudentMixture", ("student",), FULL_OR_DIAG),
    "regression": Call("RegressionMixture", ("regression",), ("full",)),
    "mixed": Call("MixedMixture", ("gaussian", "bernoulli"), ("diag",)),
    "mixed select": Call("MixedMixture", ("gaussian", "bernoulli"), ("diag",), ("select",)),
}


class Design(NamedTuple):
    """What a seed fixes before any row is drawn."""

    call: str
    seed: int
    family: str
    covariance_type: str
    traits: tuple[str, ...] = ()

    @property
    def structure(self) -> str:
        """The least constrained form of the covariances: "spherical", "diag", "tied" or "full"."""
        name = self.covariance_type.removeprefix("tied-")
        return name if name.islower() else "diag" if name.endswith("I") else "full"

    @property
    def is_mixture(self) -> bool:
        return CALLS[self.call].estimator_name.endswith("Mixture")

    @property
    def is_robust(self) -> bool:
        """Whether the model handles outliers without an additional cluster."""
        return self.call in ("noise", "student")

    @property
    def uses_select(self) -> bool:
        return CALLS[self.call].methods == ("select",)

    @property
    def infers_k(self) -> bool:
        return self.uses_select or self.call == "bayes-gmm"


@dataclass
class ExtendedProblem:
    """The rows of a problem, and the planted answer."""

    design: Design
    rng: np.random.Generator
    X: np.ndarray  # the core columns, then the two columns that may have missing values; traits append others
    core: np.ndarray  # the columns that alone separate the clusters, before any trait and without heavy tails
    labels: np.ndarray
    is_scored: np.ndarray  # False for outliers, and for rows whose cluster is ambiguous under the true parameters
    y: np.ndarray | None = None
    weights: np.ndarray | None = None
    batch_size: int | None = None
    options: dict[str, Any] = field(default_factory=dict)  # constructor arguments
    degrees: float = np.inf  # of freedom, of Student-t clusters
    outlier_distances: list[float] = field(default_factory=list)  # in standard deviations of a cluster

    @property
    def k(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def cluster_sizes(self) -> np.ndarray:
        return np.bincount(self.labels[self.labels != OUTLIER])

    def select_rows(self, rows: np.ndarray) -> None:
        for name in ("X", "core", "labels", "is_scored", "y", "weights"):
            if (values := getattr(self, name)) is not None:
                setattr(self, name, values[rows])

    def append_columns(self, columns: np.ndarray) -> None:
        self.X = np.column_stack([self.X, columns])

    def append_outliers(self, rows: np.ndarray, distance: float) -> None:
        n_rows = len(self.X)
        self.select_rows(np.append(np.arange(n_rows), np.zeros(len(rows), int)))
        self.X[n_rows:], self.labels[n_rows:], self.is_scored[n_rows:] = rows, OUTLIER, False
        self.outlier_distances += [distance] * len(rows)
