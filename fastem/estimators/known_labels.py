"""The `labels` argument of a mixture's fit: the known component of some rows."""

import numpy as np
from numpy.typing import ArrayLike

from .base import Estimator
lazy from ..io.categories import encode_string_labels, fill_missing_labels


def encode_known_labels(estimator: Estimator, labels: ArrayLike | None, is_new: bool = False) -> np.ndarray | None:
    """Return `labels` as int32 component indices, with -1 for unknown, or None if `labels` is None.

    New string labels are appended to `classes_` in sorted order. `is_new` first discards `classes_`.
    """
    if is_new:
        estimator.__dict__.pop("classes_", None)
    if labels is None:
        return None
    if encoded := encode_string_labels(labels, list(estimator.__dict__.get("classes_", ()))):
        labels, class_names = encoded
        if len(class_names) > estimator.n_components:
            raise ValueError(
                f"labels holds {len(class_names)} distinct strings, but n_components={estimator.n_components}"
            )
        estimator.classes_ = np.array(class_names, object)
    values = fill_missing_labels(labels)
    if (
        values.ndim != 1
        or values.dtype.kind not in "iuf"
        or not np.isin(values, range(-1, estimator.n_components)).all()
    ):
        raise ValueError(
            f"labels must hold strings or integers up to {estimator.n_components - 1}, with None or -1 for unknown"
        )
    return values.astype(np.int32)


def record_labeled_rows(estimator: Estimator, known_labels: np.ndarray | None, is_added: bool) -> None:
    """Set `n_labeled_rows_`, which is absent if it is 0. With `is_added`, the rows add to those of earlier batches."""
    count = estimator.__dict__.pop("n_labeled_rows_", 0) * is_added
    if count := count + (0 if known_labels is None else int(np.count_nonzero(known_labels >= 0))):
        estimator.n_labeled_rows_ = count
