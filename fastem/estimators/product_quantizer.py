"""Product quantization."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from ..data.schema import InputSchema
from ..docstrings import fill_docstrings
from .base import Estimator, check_row_count
from .validation import InputData, Seed, check_integer, check_number, make_generator, validate_array
lazy from ..algorithms.kmeans.product_quantization import compute_quantization_error, encode_chunk, fit_codebooks


@fill_docstrings()
class ProductQuantizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Compress each row to a few small integers, by K-means in each of several equal ranges of the columns.

    The codebooks are fitted in parallel, on a sample of 256 rows per cluster if X has more. Encoding is exact.

    Parameters
    ----------
    n_subspaces : int
        The number of ranges of consecutive columns, and of codes per row. It must divide the number of columns.
    n_clusters : int, default=256
        The number of centers in each subspace.
    max_iter : int, default=100
        The maximum number of iterations in each subspace.
    tol : float, default=0.004
        Stop a subspace when an iteration lowers its error by at most this fraction.
    {random_state, n_threads, verbose}

    Attributes
    ----------
    codebooks_ : ndarray of shape (n_subspaces, n_clusters, n_features // n_subspaces)
        The centers of each subspace. They may be edited or assigned.
    n_iter_ : int
        The largest number of iterations in any subspace.
    converged_ : bool
        Whether every subspace stopped before `max_iter`.
    {n_features_in_, feature_names_in_}

    Examples
    --------
    >>> X = np.array([[0.0, 0, 5, 5], [0, 2, 9, 9], [8, 8, 5, 5], [8, 8, 9, 9]])
    >>> quantizer = fastem.ProductQuantizer(2, n_clusters=2, random_state=0).fit(X)
    >>> codes = quantizer.transform(X)
    >>> codes.shape, codes.dtype.name
    ((4, 2), 'uint8')
    >>> quantizer.inverse_transform(codes[:2]).tolist()
    [[0.0, 1.0, 5.0, 5.0], [0.0, 1.0, 9.0, 9.0]]
    """

    n_subspaces: int
    n_clusters: int
    max_iter: int
    tol: float
    random_state: Seed
    _fitted_attribute = "codebooks_"

    def __init__(
        self,
        n_subspaces: int,
        n_clusters: int = 256,
        *,
        max_iter: int = 100,
        tol: float = 0.004,
        random_state: Seed = None,
        n_threads: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._store_arguments(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self._get_codebooks())

    def _check_arguments(self) -> None:
        for name in ("n_subspaces", "n_clusters", "max_iter"):
            check_integer(name, getattr(self, name), 1)
        check_number("tol", self.tol)

    def _make_schema(self, **fields: Any) -> InputSchema:
        return super()._make_schema(state_rows=0, **fields)  # narrow dtypes are then widened a chunk at a time

    def _get_codebooks(self) -> np.ndarray:
        """Return `codebooks_`, validated, since users may set or edit it."""
        self._check_fitted()
        codebooks = np.asarray(self.codebooks_)
        if codebooks.ndim != 3 or not codebooks.size:
            raise ValueError(f"codebooks_ has shape {codebooks.shape}, but must have 3 nonempty dimensions")
        n_features = len(codebooks) * codebooks.shape[2]
        if self.__dict__.setdefault("n_features_in_", n_features) != n_features:
            raise ValueError(f"codebooks_ has shape {codebooks.shape}, but n_features_in_={self.n_features_in_}")
        if codebooks.dtype.kind != "f" or not np.isfinite(codebooks).all():
            return validate_array("codebooks_", codebooks, codebooks.shape)
        return codebooks

    def _export_state(self) -> dict[str, Any]:
        self._get_codebooks()  # validate, so that no unloadable file is written
        return {}

    def _import_state(self, state: dict[str, Any]) -> None:
        self._get_codebooks()

    def fit(self, X: InputData, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the codebook of each subspace.

        Parameters
        ----------
        {X, y, sample_weight}

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_arguments()
        with self._guard_fit():
            source = self._open_source(X, sample_weight, reset=True)
            if source.n_features % self.n_subspaces:
                raise ValueError(
                    f"n_subspaces={self.n_subspaces} must divide the column count, n_features={source.n_features}. "
                    "Use a divisor, or pad X with columns of zeros."
                )
            check_row_count(source, "n_clusters", self.n_clusters)
            with self._report_progress("error", -1) as progress:
                rng = make_generator(self.random_state)
                fits = fit_codebooks(source, self.n_subspaces, self.n_clusters, self.tol, self.max_iter, rng, progress)
            self.codebooks_ = np.array([fit.centers for fit in fits])
            self.n_iter_, self.converged_ = max(len(fit.history) for fit in fits), all(fit.converged for fit in fits)
        return self

    def transform(self, X: InputData) -> np.ndarray:
        """Return the index of each row's nearest center in each subspace. Ties go to the lower index.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples, n_subspaces)
            The codes: uint8 up to 256 clusters, uint16 up to 65,536, and uint32 above.
        """
        codebooks = self._get_codebooks()
        with self._limit_threads():
            return self._make_schema().open_source(X, single_pass=True).map_rows(encode_chunk, codebooks)

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Return the rows that codes represent.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_subspaces)
            Codes, as `transform` returns them.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The concatenated centers, in the dtype of `codebooks_`.
        """
        codebooks, codes = self._get_codebooks(), np.asarray(X)
        n_subspaces, n_clusters, n_columns = codebooks.shape
        if codes.ndim != 2 or codes.shape[1] != n_subspaces:
            raise ValueError(f"X has shape {codes.shape}, but codes must have shape (n_samples, {n_subspaces})")
        if codes.dtype.kind not in "iuf":
            raise ValueError(f"X has dtype {codes.dtype}, but codes must be integers")
        if len(invalid := codes[(codes < 0) | (codes >= n_clusters) | (codes != codes.round())]):
            raise ValueError(f"X contains {invalid[0]}, but codes must be integers from 0 to {n_clusters - 1}")
        indices = codes.astype(np.intp) + n_clusters * np.arange(n_subspaces)
        return codebooks.reshape(-1, n_columns).take(indices, axis=0).reshape(len(codes), self.n_features_in_)

    def score(self, X: InputData, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the negative quantization error of X, so that higher is better.

        Parameters
        ----------
        {X, y, sample_weight}

        Returns
        -------
        float
            The negative weighted sum of squared distances from the rows to their decoded values.
        """
        codebooks = self._get_codebooks()
        with self._limit_threads():
            source = self._make_schema().open_source(X, sample_weight, single_pass=True)
            return -source.map_reduce(compute_quantization_error, codebooks)
