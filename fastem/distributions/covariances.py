"""The covariance types of a Gaussian mixture.

Internally every component has its own entry, a matrix or a diagonal. A `CovarianceType` defines how the entries are
constrained across components, and converts them to and from scikit-learn's public layout.
"""

import math
from abc import ABC, abstractmethod

import numpy as np

from ..engine.jit_functions import JitValue
from ..kernels.cholesky import compute_inverse_cholesky
from ..kernels.gaussian.decomposed import DecomposedKernels
from ..kernels.gaussian.steps import GaussianKernels
from ..kernels.mixture.distribution import DISTRIBUTION


class CovarianceStorage(ABC):
    """Batched linear algebra on covariance entries, each of which has `rank` axes."""

    rank: int

    @abstractmethod
    def get_diagonal(self, entries: np.ndarray) -> np.ndarray:
        """Return a view of the diagonals of `entries`, which is writable if `entries` is."""

    @abstractmethod
    def compute_outer_products(self, vectors: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def compute_whiteners(self, covariances: np.ndarray) -> np.ndarray:
        """Return the inverse Cholesky factors, with NaN where a covariance is not positive definite."""

    @abstractmethod
    def transpose_entries(self, entries: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def compute_precisions(self, whiteners: np.ndarray) -> np.ndarray:
        """Return the precisions W'W for the whiteners W."""

    @abstractmethod
    def compute_cholesky_factors(self, covariances: np.ndarray) -> np.ndarray:
        """Return upper triangular factors R such that R'R is the covariance."""

    def expand_scalars(self, values: np.ndarray) -> np.ndarray:
        """Reshape `values`, one scalar per component, to broadcast against the entries."""
        return values.reshape(values.shape + (1,) * self.rank)

    def make_from_diagonal(self, variances: np.ndarray) -> np.ndarray:
        """Return diagonal covariance entries with the given `variances`, (..., n_features)."""
        entries = np.zeros(variances.shape + variances.shape[-1:] * (self.rank - 1))
        self.get_diagonal(entries)[:] = variances
        return entries


class MatrixStorage(CovarianceStorage):
    rank = 2

    def get_diagonal(self, entries: np.ndarray) -> np.ndarray:
        view = entries.diagonal(0, -2, -1)
        view.setflags(write=entries.flags.writeable)
        return view

    def compute_outer_products(self, vectors: np.ndarray) -> np.ndarray:
        return vectors[..., :, None] * vectors[..., None, :]

    def compute_whiteners(self, covariances: np.ndarray) -> np.ndarray:
        return compute_inverse_cholesky(covariances)

    def transpose_entries(self, entries: np.ndarray) -> np.ndarray:
        return entries.swapaxes(-1, -2)

    def compute_precisions(self, whiteners: np.ndarray) -> np.ndarray:
        return np.einsum("...ki,...kj->...ij", whiteners, whiteners)

    def compute_cholesky_factors(self, covariances: np.ndarray) -> np.ndarray:
        return np.triu(np.einsum("...ij,...jl->...il", self.compute_whiteners(covariances), covariances))


class DiagonalStorage(CovarianceStorage):
    rank = 1

    def get_diagonal(self, entries: np.ndarray) -> np.ndarray:
        return entries

    def compute_outer_products(self, vectors: np.ndarray) -> np.ndarray:
        return vectors * vectors

    def compute_whiteners(self, covariances: np.ndarray) -> np.ndarray:
        return 1 / np.sqrt(np.where(covariances > 0, covariances, np.nan))

    def transpose_entries(self, entries: np.ndarray) -> np.ndarray:
        return entries

    def compute_precisions(self, whiteners: np.ndarray) -> np.ndarray:
        return whiteners * whiteners

    def compute_cholesky_factors(self, covariances: np.ndarray) -> np.ndarray:
        return np.sqrt(covariances)


MATRIX_STORAGE, DIAGONAL_STORAGE = MatrixStorage(), DiagonalStorage()


class CovarianceType:
    """The base type, in which each component has its own unconstrained entry. `d` is the number of features."""

    is_tied = is_spherical = False

    def __init__(self, storage: CovarianceStorage) -> None:
        self.storage = storage

    def __reduce__(self) -> tuple[object, tuple[str]]:
        name = next(name for name, covariance_type in COVARIANCE_TYPES.items() if covariance_type is self)
        return get_covariance_type, (name,)

    def wrap_kernels(self, unconstrained: GaussianKernels) -> JitValue:
        """Return the kernels of this type. `unconstrained` supports only the tied and spherical constraints."""
        return unconstrained

    def count_regressors(self, d: int) -> int:
        """Return how many coefficients, including the mean, a component's rows must fit to estimate a variance."""
        return d if self.storage.rank == 2 else 1

    def convert_to_public(self, entries: np.ndarray) -> np.ndarray:
        """Convert one entry per component to scikit-learn's layout."""
        return entries

    def get_public_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return (n_components,) + (d,) * self.storage.rank

    def convert_from_public(self, public: np.ndarray, n_components: int, d: int) -> np.ndarray:
        """Convert scikit-learn's layout to one entry per component."""
        return public

    def count_parameters(self, n_components: int, d: int) -> int:
        return n_components * math.comb(d + self.storage.rank - 1, self.storage.rank)


class SphericalCovariance(CovarianceType):
    """Each component has one variance for all columns."""

    is_spherical = True

    def convert_to_public(self, entries: np.ndarray) -> np.ndarray:
        return entries[:, 0]

    def get_public_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return (n_components,)

    def convert_from_public(self, public: np.ndarray, n_components: int, d: int) -> np.ndarray:
        return public[:, None].repeat(d, 1)

    def count_parameters(self, n_components: int, d: int) -> int:
        return n_components


class TiedCovariance(CovarianceType):
    """All components share one covariance of the type `inner`."""

    is_tied = True

    def __init__(self, inner: CovarianceType) -> None:
        super().__init__(inner.storage)
        self.inner, self.is_spherical = inner, inner.is_spherical

    def convert_to_public(self, entries: np.ndarray) -> np.ndarray:
        return self.inner.convert_to_public(entries)[0]

    def get_public_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return self.inner.get_public_shape(1, d)[1:]

    def convert_from_public(self, public: np.ndarray, n_components: int, d: int) -> np.ndarray:
        return self.inner.convert_from_public(np.asarray(public)[None], 1, d).repeat(n_components, 0)

    def count_parameters(self, n_components: int, d: int) -> int:
        return self.inner.count_parameters(1, d)


def remove_floors(unconstrained: GaussianKernels) -> GaussianKernels:
    """Return the kernels with only their relative pivot margin, for covariances derived from floored ones."""
    return unconstrained._replace(floors=np.zeros(len(unconstrained.floors)), reg_covar=0.0)


class DecomposedCovariance(CovarianceType):
    """An mclust model. The letters of `name` make volume, shape and orientation Equal, Varying or Identity."""

    def __init__(self, name: str) -> None:
        super().__init__(DIAGONAL_STORAGE if name[2] == "I" else MATRIX_STORAGE)
        self.shares_volume, self.shares_shape, self.shares_orientation = (letter != "V" for letter in name)

    def wrap_kernels(self, unconstrained: GaussianKernels) -> JitValue:
        shared_flags = self.shares_volume, self.shares_shape, self.shares_orientation
        return DecomposedKernels(DISTRIBUTION.bind_object(unconstrained), remove_floors(unconstrained), *shared_flags)

    def count_regressors(self, d: int) -> int:
        return 1 if self.shares_orientation else d

    def count_parameters(self, n_components: int, d: int) -> int:
        sizes = 1, d - 1, math.comb(d, 2) * (self.storage.rank == 2)
        shared_flags = self.shares_volume, self.shares_shape, self.shares_orientation
        return sum(
            size * (1 if is_shared else n_components) for size, is_shared in zip(sizes, shared_flags, strict=True)
        )


BASIC_COVARIANCE_TYPES: dict[str, CovarianceType] = {
    "full": CovarianceType(MATRIX_STORAGE),
    "tied": TiedCovariance(CovarianceType(MATRIX_STORAGE)),
    "diag": CovarianceType(DIAGONAL_STORAGE),
    "spherical": SphericalCovariance(DIAGONAL_STORAGE),
    "tied-diag": TiedCovariance(CovarianceType(DIAGONAL_STORAGE)),
    "tied-spherical": TiedCovariance(SphericalCovariance(DIAGONAL_STORAGE)),
}
MCLUST_ALIASES = {
    "EII": "tied-spherical",
    "VII": "spherical",
    "EEI": "tied-diag",
    "VVI": "diag",
    "EEE": "tied",
    "VVV": "full",
}
MCLUST_NAMES = "EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"
COVARIANCE_TYPES = BASIC_COVARIANCE_TYPES | {
    name: BASIC_COVARIANCE_TYPES[MCLUST_ALIASES[name]] if name in MCLUST_ALIASES else DecomposedCovariance(name)
    for name in MCLUST_NAMES
}


def get_covariance_type(name: str) -> CovarianceType:
    return COVARIANCE_TYPES[name]
