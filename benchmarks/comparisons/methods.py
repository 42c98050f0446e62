"""The methods of the other estimators, each on a model that the library has fitted itself."""

from typing import Any

import numpy as np
lazy import kmedoids

from ..datasets import Shape, make_discrete_rows
from .calls import SKLEARN, VARIATIONAL, get_estimator_class, make_comparisons
from .objectives import compute_objective
from .registry import TimedCall
from .specialists import make_latent_class_model


def _compute_checksum(out: Any) -> float:
    return float(np.mean(out[-1] if isinstance(out, tuple) else out))


def _fit_model(library: str, name: str, X: np.ndarray, k: int) -> Any:
    if library == "StepMix":
        return make_latent_class_model(library, name[:-7].lower(), k).fit(X)
    if library == "fasterpam":
        return kmedoids.KMedoids(k, metric="euclidean", random_state=0).fit(X)
    if name == "BayesianRidge":
        return get_estimator_class(library, name)().fit(X, X[:, 0] + np.sin(1000 * X[:, 1]))
    return get_estimator_class(library, name)(
        **{"n_components" if "Mixture" in name else "n_clusters": k}, random_state=0
    ).fit(X)


def prepare_method(library: str, name: str, method: str, shape: Shape, options: Any = None) -> TimedCall:
    X = (
        make_discrete_rows(shape, name[:-7].lower())
        if name.startswith(("Bernoulli", "Categorical"))
        else shape.make_rows()
    )
    model = _fit_model(library, name, X[:3000], shape.k)
    return TimedCall(lambda: getattr(model, method)(X, **options or {}), _compute_checksum)


def prepare_stream(library: str, shape: Shape, batch_size: int) -> TimedCall:
    """scikit-learn's mixtures have no `partial_fit`, so they take one warm step a batch."""
    X = shape.make_rows()

    def run() -> Any:
        options = {} if library == "fastem" else {"warm_start": True, "max_iter": 1}
        model = get_estimator_class(library, "GaussianMixture")(shape.k, random_state=0, **options)
        for offset in range(0, shape.n, batch_size):
            (model.partial_fit if library == "fastem" else model.fit)(X[offset : offset + batch_size])
        return model

    return TimedCall(run, lambda model: compute_objective(X, model))


_SMALL, _LARGE = Shape(1000, 8, 5), Shape(300_000, 12, 6)
COMPARISONS = [
    *make_comparisons(
        "Other methods",
        SKLEARN,
        prepare_method,
        [
            *(
                (VARIATIONAL, method, shape)
                for method in ("predict_proba", "score_samples")
                for shape in (_SMALL, _LARGE)
            ),
            *(("BayesianRidge", "predict", s, o) for o in ({}, {"return_std": "with std"}) for s in (_SMALL, _LARGE)),
        ],
    ),
    *make_comparisons(
        "Other methods",
        ("StepMix",),
        prepare_method,
        [(f"{family}Mixture", "predict_proba", s) for family in ("Bernoulli", "Categorical") for s in (_SMALL, _LARGE)],
    ),
    *make_comparisons(
        "Other methods",
        ("fasterpam",),
        prepare_method,
        [("KMedoids", "predict", shape) for shape in (_SMALL, _LARGE)],
    ),
    *make_comparisons(
        "GaussianMixture.partial_fit, by batch size",
        SKLEARN,
        prepare_stream,
        [(Shape(20_000, 4, 4), 200), (Shape(300_000, 16, 12, "float32"), 10_000)],
    ),
]
