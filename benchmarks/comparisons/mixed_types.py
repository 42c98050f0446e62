"""Comparisons on mixed column types. Every library gets the same pandas frame."""

from typing import Any

import numpy as np
lazy import kmedoids
lazy from stepmix import StepMix
lazy from stepmix.utils import get_mixed_descriptor

from ..datasets import Shape, make_mixed_frame
from .calls import get_estimator_class, make_comparisons
from .registry import TimedCall


def _split_columns(frame: Any) -> tuple[list[str], list[str]]:
    numeric_columns = list(frame.select_dtypes("number"))
    return numeric_columns, [name for name in frame if name not in numeric_columns]


def prepare_mixture(library: str, shape: Shape, missing: float) -> TimedCall:
    frame = make_mixed_frame(shape, missing)
    if library == "fastem":
        model = get_estimator_class(library, "MixedMixture")(shape.k, random_state=0)
        return TimedCall(lambda: model.fit(frame), lambda _: -model.score(frame))
    (numeric_columns, string_columns), suffix = _split_columns(frame), "_nan" if missing else ""

    def run() -> Any:
        codes = frame.assign(
            **{name: frame[name].astype("category").cat.codes.replace(-1, np.nan) for name in string_columns}
        )
        data, measurement = get_mixed_descriptor(
            codes, **{"continuous" + suffix: numeric_columns, "categorical" + suffix: string_columns}
        )
        return StepMix(shape.k, measurement=measurement, random_state=0, verbose=0, progress_bar=0).fit(data), data

    return TimedCall(run, lambda result: -result[0].score(result[1]))


def compute_gower_distances(frame: Any) -> np.ndarray:
    """Return Gower's dissimilarities in float32, computed in NumPy one column at a time."""
    numeric_columns, _ = _split_columns(frame)
    sums, counts = np.zeros((len(frame),) * 2, np.float32), np.zeros((len(frame),) * 2, np.float32)
    for name, column in frame.items():
        if name in numeric_columns:
            values = (column / (column.max() - column.min())).to_numpy(np.float32)
            gaps = abs(values[:, None] - values)
        else:
            values = column.factorize()[0].astype(np.int16)
            gaps = values[:, None] != values
        is_observed = column.notna().to_numpy()
        are_both_observed = True if is_observed.all() else is_observed[:, None] & is_observed
        np.add(sums, gaps, out=sums, where=are_both_observed)
        counts += are_both_observed
    return np.divide(sums, counts, out=np.ones_like(sums), where=counts > 0)


def prepare_gower(library: str, shape: Shape, missing: float) -> TimedCall:
    frame = make_mixed_frame(shape, missing)
    if library == "fastem":
        model = get_estimator_class(library, "KMedoids")(shape.k, metric="gower", random_state=0)
        return TimedCall(lambda: model.fit(frame), lambda fitted: fitted.inertia_)
    return TimedCall(
        lambda: kmedoids.fasterpam(compute_gower_distances(frame), shape.k, random_state=0), lambda result: result.loss
    )


_MIXTURES = [
    (Shape(500, 6, 3, center_scale=1.5), 0.0),
    (Shape(5000, 12, 4, center_scale=1), 0.1),
    (Shape(100_000, 16, 6, center_scale=1), 0.0),
]
_MEDOIDS = [(Shape(1000, 8, 4), 0.0), (Shape(8000, 12, 10), 0.05)]
COMPARISONS = [
    *make_comparisons("MixedMixture", ("fastem", "StepMix"), prepare_mixture, _MIXTURES),
    *make_comparisons("KMedoids, Gower", ("fastem", "fasterpam"), prepare_gower, _MEDOIDS),
]
