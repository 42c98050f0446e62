"""Validate user input and convert it to chunks, with errors that locate the invalid value."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_array

from ..kernels.checks import scan_extremes
from ..kernels.layout import convert_to_row_major
from ..kernels.rows import MAX_BLOCK_LANES, Rows
from .chunk import NO_SCALES, NO_WEIGHTS, Chunk, make_read_only

MAX_MAGNITUDE = 1e140  # squares, and long sums of squares, must stay finite
FLOAT32_RANGE = 1e-12, 1e15
_COMPILED_DTYPES = np.float32, np.float64, np.int64
MIN_COMPILED_TRANSPOSE_SIZE = 1 << 14  # elements; below it, NumPy's copy costs less than a kernel call
PER_ROW_ARGUMENTS = "covariates, offset, n_trials, y, labels or sample_weight"

type ChunkValidator = Callable[[Chunk], Chunk | None]
type FeatureNames = Any  # a sequence or object array of strings, or None


class InvalidValueError(ValueError):
    """An invalid element of X.

    It is raised with chunk-relative indices, which `ChunkSchema.make_chunk` converts to the input's row and column.
    """

    def __init__(self, problem: str, row: int, column: Any, advice: str = "", origin: str = "X") -> None:
        super().__init__(problem, row, column, advice, origin)

    def __str__(self) -> str:
        problem, row, column, advice, origin = self.args
        return f"{origin} contains {problem} at row {row}, column {column!r}. {advice}".strip()


def find_first_invalid(X: Any, is_invalid: Callable[[np.ndarray], np.ndarray]) -> tuple[int, int]:
    """Return the row and column of the first stored value of a dense or CSR `X` for which `is_invalid` is true."""
    if sp.issparse(X):
        index = int(is_invalid(X.data).argmax())
        return int(np.searchsorted(X.indptr, index, "right")) - 1, int(X.indices[index])
    return divmod(int(is_invalid(X).argmax()), X.shape[1])


def get_compute_dtype(dtype: np.dtype) -> type:
    """Return float32 for float16 and float32 input, and float64 for all other dtypes, including integers."""
    return np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64


def check_not_lazy(X: Any) -> None:
    """Raise `TypeError` if `X` is a path or a lazy frame."""
    if isinstance(X, str | os.PathLike) or hasattr(type(X), "collect"):
        raise TypeError(
            f"X must hold rows, not {type(X).__name__}. Use fastem.scan for a file, and collect a lazy frame."
        )


def validate_matrix(X: Any, estimator_name: str, accept_sparse: bool) -> Any:
    """Return `X` as a numeric array or CSR matrix with at least one row and one column."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiub":
        return X
    check_not_lazy(X)
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(get_compute_dtype(X.dtype)), np.nan)
    if sp.issparse(X) and X.format in ("csr", "csc"):
        X.__class__((X.data, X.indices, X.indptr), shape=X.shape).check_format(full_check=True)  # kernels trust indices
    try:
        X = check_array(
            X, accept_sparse=accept_sparse and "csr", ensure_all_finite=False, estimator=estimator_name, input_name="X"
        )
        return X if X.dtype.kind in "fiub" else _convert_to_float64(X)
    except ValueError as error:
        if "string" not in str(error):
            raise
        raise ValueError(f"X must hold numbers, not strings, for {estimator_name}: {error}") from None


def _convert_to_float64(X: np.ndarray) -> np.ndarray:
    if X.dtype.kind in "mM":
        raise TypeError(f"X must hold numbers, but it holds {X.dtype}. Convert times to seconds first.")
    return X.astype(np.float64)


def ensure_float_array(X: np.ndarray, dtype: Any) -> np.ndarray:
    """Return `X` as a C-contiguous, aligned array of the native `dtype`, copying only if necessary."""
    if X.dtype == dtype and X.flags.c_contiguous and X.flags.aligned:
        return X
    if (
        X.size > MIN_COMPILED_TRANSPOSE_SIZE
        and X.strides[0] == X.itemsize <= X.strides[1]
        and X.flags.aligned
        and X.dtype in _COMPILED_DTYPES
    ):
        return convert_to_row_major(X, dtype)
    return np.array(X, dtype, order="C")


def check_length(values: Any, n_rows: int, name: str = PER_ROW_ARGUMENTS, reference: str = "X") -> None:
    """Raise ValueError unless the argument `name` has `n_rows` entries, as the argument `reference` has."""
    if values is not None and len(values) != n_rows:
        raise ValueError(
            f"{reference} has {n_rows} rows, but {name} has {len(values)}: inconsistent numbers of samples"
        )


def try_wrap_small_array(X: Any, n_features: int) -> Rows | None:
    """Fast path for a few rows: wrap `X` if it is a small array that needs no conversion and passes every check.

    Return None otherwise.
    """
    if (
        type(X) is not np.ndarray
        or X.shape[1:] != (n_features,)
        or not 0 < len(X) <= MAX_BLOCK_LANES
        or X.dtype not in NO_SCALES
    ):
        return None
    if not X.flags.c_contiguous or not X.flags.aligned or not 1e-16 < np.vdot(X, X) < 1e28:  # NaN fails too
        return None
    return Rows(make_read_only(X), NO_WEIGHTS, NO_SCALES[X.dtype])


def validate_weights(sample_weight: Any, n_rows: int, first_row: int = 0) -> np.ndarray:
    """Return `sample_weight` as float64 of shape (n_rows,), or `NO_WEIGHTS` for None.

    `first_row` offsets the row index in error messages.
    """
    if sample_weight is None:
        return NO_WEIGHTS
    try:
        weights = np.array(np.asarray(sample_weight), np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers: {error}") from None
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows")
    if not (weights.min() >= 0 and weights.max() < MAX_MAGNITUDE):
        row = int(np.argmin((weights >= 0) & (weights < MAX_MAGNITUDE)))
        raise ValueError(
            f"sample_weight must be from 0 to {MAX_MAGNITUDE:g}, but row {first_row + row} has {weights[row]}"
        )
    return weights


@dataclass(frozen=True, eq=False)
class ChunkSchema:
    """The requirements on each chunk of numeric rows. `InputSchema` extends it with the columns of a whole input.

    `validator` may raise `InvalidValueError` for a chunk, or return a replacement chunk.

    An estimator that fits chunked data as well as contiguous data sets `state_rows`, the approximate number of float64
    rows that it stores per chunk. Large arrays of 1- or 2-byte numbers are then converted one chunk at a time.
    """

    estimator_name: str
    allows_missing: bool = False
    allows_sparse: bool = False
    validator: ChunkValidator | None = None
    feature_names: FeatureNames = None
    allows_negatives: bool = True
    state_rows: int | None = None

    def make_chunk(self, X: Any, origin: str = "X", origin_row: int = 0, **fields: Any) -> Chunk:
        """Validate the numeric matrix `X` and return it as a `Chunk` with the additional `fields`.

        Errors refer to the first row of `X` as row `origin_row` of `origin`.
        """
        try:
            chunk = self._validate_values(X, fields)
            chunk = (self.validator and self.validator(chunk)) or chunk
        except InvalidValueError as error:
            problem, row, column, advice, _ = error.args
            names = () if self.feature_names is None else self.feature_names
            name = str(names[column]) if column < len(names) else column
            raise InvalidValueError(problem, origin_row + row, name, advice, origin) from None
        return chunk

    def _validate_values(self, X: Any, fields: dict[str, Any]) -> Chunk:
        if isinstance(X, np.ndarray):
            X = ensure_float_array(X, get_compute_dtype(X.dtype))
            values = X.reshape(-1)
        else:
            X = sp.csr_array(X, dtype=get_compute_dtype(X.dtype))
            if not X.has_canonical_format:
                X = X.copy()
                X.sum_duplicates()
            if not all(part.flags.c_contiguous for part in (X.data, X.indices, X.indptr)):
                X = X.copy()
            values = X.data
        max_magnitude, has_missing, has_negatives = scan_extremes(make_read_only(values))
        if has_missing and not self.allows_missing:
            advice = f"{self.estimator_name} does not accept missing values; the mixtures, such as GaussianMixture, do."
            raise InvalidValueError("NaN", *find_first_invalid(X, np.isnan), advice)
        if has_negatives and not self.allows_negatives:
            advice = f"Negative values in data passed to {self.estimator_name} are not allowed."
            raise InvalidValueError("a negative value", *find_first_invalid(X, lambda x: x < 0), advice)
        if max_magnitude == np.inf:
            raise InvalidValueError("infinity", *find_first_invalid(X, np.isinf))
        if max_magnitude > MAX_MAGNITUDE:
            raise InvalidValueError(
                f"a value beyond {MAX_MAGNITUDE:g}",
                *find_first_invalid(X, lambda x: abs(x) > MAX_MAGNITUDE),
                "Rescale it.",
            )
        if X.dtype == np.float32 and max_magnitude and not FLOAT32_RANGE[0] < max_magnitude < FLOAT32_RANGE[1]:
            X = X.astype(np.float64)
        return Chunk(X, has_missing=has_missing, **fields)
