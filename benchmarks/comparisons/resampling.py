"""The bootstrap and the likelihood-ratio test against mclust's, at equal numbers of resamples.

Nothing is minimized here. The objective shows that both agree: a mean standard error, or the selected K.
"""

lazy import fastem

from ..datasets import Shape
from .calls import get_estimator_class
from .r import measure_in_r
from .registry import Comparison, Measurement, TimedCall


def prepare_bootstrap(library: str, shape: Shape, n_resamples: int) -> TimedCall | Measurement:
    """Time the resampling only, without the initial fit."""
    X = shape.make_rows()
    if library != "fastem":
        call = f"MclustBootstrap(fit, nboot = {n_resamples}, verbose = FALSE)"
        setup = f'fit <- Mclust(X, {shape.k}, "VVV", verbose = FALSE)'
        return measure_in_r("mclust", X, call, 'mean(summary(result, what = "se")$mean)', setup)
    model = get_estimator_class(library, "GaussianMixture")(shape.k, random_state=0).fit(X)
    return TimedCall(
        lambda: fastem.bootstrap(model, X, n_resamples, random_state=0),
        lambda result: result.standard_errors["means_"].mean(),
    )


def prepare_lrt(library: str, shape: Shape, n_resamples: int) -> TimedCall | Measurement:
    X = shape.make_rows()
    if library != "fastem":
        call = f'mclustBootstrapLRT(X, "VVV", nboot = {n_resamples}, verbose = FALSE)'
        return measure_in_r("mclust", X, call, "max(result$G)")
    model = get_estimator_class(library, "GaussianMixture")(random_state=0)
    return TimedCall(
        lambda: fastem.select(model, X, criterion="lrt", n_resamples=n_resamples),
        lambda selection: selection.best_.n_components,
    )


_SIZES = [
    (Shape(200, 2, 2), 999),
    (Shape(500, 4, 3), 999),
    (Shape(1000, 4, 3, center_scale=1.5), 999),
    (Shape(5000, 8, 4), 199),
]
COMPARISONS = [
    Comparison(group, f"{shape}, {n_resamples} resamples", ("fastem", "mclust"), prepare, (shape, n_resamples))
    for group, prepare in (("Bootstrap", prepare_bootstrap), ("Likelihood-ratio tests", prepare_lrt))
    for shape, n_resamples in _SIZES
]
