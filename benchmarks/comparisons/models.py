"""Student-t, noise, regression and mclust's covariance types, against the libraries that statisticians use."""

import numpy as np
lazy import studenttmixture

lazy import fastem

from ..datasets import Shape, make_heavy_tailed_rows, make_regression_data
from .calls import get_estimator_class
from .r import measure_in_r
from .registry import Comparison, Measurement, TimedCall


def prepare_student(library: str, shape: Shape) -> TimedCall:
    X = make_heavy_tailed_rows(shape)
    if library == "fastem":
        model = get_estimator_class(library, "StudentMixture")(shape.k, "free", random_state=0)
    else:
        model = studenttmixture.EMStudentMixture(shape.k, fixed_df=False, random_state=0)
    return TimedCall(lambda: model.fit(X), lambda _: -model.score(X))


def _make_correlated_rows(shape: Shape) -> np.ndarray:
    """Return rows from clusters with different full covariances."""
    rng = np.random.default_rng(0)
    labels, transforms = (
        rng.integers(shape.k, size=shape.n),
        np.eye(shape.d) + 0.3 * rng.normal(size=(shape.k, shape.d, shape.d)),
    )
    offsets = np.einsum("nij,nj->ni", transforms[labels], rng.normal(size=(shape.n, shape.d)))
    return offsets + shape.center_scale * rng.normal(size=(shape.k, shape.d))[labels]


def prepare_covariance_selection(library: str, shape: Shape) -> TimedCall | Measurement:
    X = _make_correlated_rows(shape)
    if library != "fastem":
        return measure_in_r("mclust", X, "Mclust(X, verbose = FALSE)", "-result$bic")
    model = fastem.GaussianMixture(random_state=0)
    return TimedCall(lambda: fastem.select(model, X, covariance_type="all"), lambda selection: selection.best_.bic(X))


def prepare_covariance_type(library: str, shape: Shape, name: str) -> TimedCall | Measurement:
    X = _make_correlated_rows(shape)
    if library != "fastem":
        return measure_in_r("mclust", X, f'Mclust(X, {shape.k}, "{name}", verbose = FALSE)', "-result$loglik / nrow(X)")
    model = get_estimator_class(library, "GaussianMixture")(shape.k, covariance_type=name, random_state=0)
    return TimedCall(lambda: model.fit(X), lambda _: -model.score(X))


def prepare_noise(library: str, shape: Shape) -> TimedCall | Measurement:
    """mclust requires initial noise labels, and gets the true ones."""
    X, n_noise = _make_correlated_rows(shape), shape.n // 5
    X[:n_noise] = np.random.default_rng(1).uniform(X.min(0), X.max(0), (n_noise, shape.d))
    if library != "fastem":
        noise_arguments = f"initialization = list(noise = 1:{n_noise}), Vinv = {1 / np.ptp(X, axis=0).prod()}"
        return measure_in_r(
            "mclust", X, f'Mclust(X, {shape.k}, "VVV", {noise_arguments}, verbose = FALSE)', "-result$loglik / nrow(X)"
        )
    model = get_estimator_class(library, "GaussianMixture")(shape.k, noise=True, random_state=0)
    return TimedCall(lambda: model.fit(X), lambda _: -model.score(X))


def prepare_regression(library: str, shape: Shape) -> TimedCall | Measurement:
    X, y = make_regression_data(shape)
    if library != "fastem":
        call, setup = f"flexmix(V1 ~ ., data = frame, k = {shape.k})", "frame <- as.data.frame(X)"
        return measure_in_r("flexmix", np.column_stack([y, X]), call, "-result@logLik / nrow(X)", setup)
    model = get_estimator_class(library, "RegressionMixture")(shape.k, random_state=0)
    return TimedCall(lambda: model.fit(X, y), lambda _: -model.score(X, y))


def _list_comparisons() -> list[Comparison]:
    sizes = Shape(300, 3, 3), Shape(5000, 6, 4, center_scale=1.5), Shape(100_000, 10, 6)
    selection_shapes = (
        Shape(150, 4, 3, center_scale=2),
        Shape(300, 2, 2),
        Shape(600, 5, 4, center_scale=1.5),
        Shape(7000, 4, 5, center_scale=1.5),
    )
    cases = (
        ("Student-t mixture", "studenttmixture", prepare_student, sizes),
        ("Mixture of regressions", "flexmix", prepare_regression, sizes),
        ("Gaussian mixture with noise", "mclust", prepare_noise, sizes[:2]),
        ("All 14 covariance types, K 1 to 9", "mclust", prepare_covariance_selection, selection_shapes),
    )
    comparisons = [
        Comparison(group, str(shape), ("fastem", library), prepare, (shape,))
        for group, library, prepare, shapes in cases
        for shape in shapes
    ]
    return comparisons + [
        Comparison(
            "One of mclust's covariance types",
            f"{shape}, {name}",
            ("fastem", "mclust"),
            prepare_covariance_type,
            (shape, name),
        )
        for shape, name in zip(sizes[:2] * 2, ("VEV", "VVE", "EVE", "VEI"), strict=True)
    ]


COMPARISONS = _list_comparisons()
