"""The models of `benchmarks.latency`, and each method in plain NumPy with everything precomputed that can be."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln
lazy import faiss

import fastem

MAX_ROWS = 100_000
N_DISTINCT_ROWS = 4000
N_NEIGHBORS = 10
N_TRIALS = 5
N_CATEGORIES = 4
N_INCOMPLETE_COLUMNS, MISSING_FRACTION = 3, 0.1

CLUSTERER_METHODS = "predict", "transform", "score", "nearest", "nearest/faiss", "exemplars"
MIXTURE_METHODS = (
    *("predict", "predict_proba", "transform", "score_samples", "score", "estimate_log_prob", "sample", "impute"),
    *("tail_probability", "tail_probability/missing", "compute_statistics", "adapt", "assign"),
)


class Comparison(NamedTuple):
    function: Callable[[Any], Any]
    reference: Callable[[Any], Any]
    make_input: Callable[[int], Any]  # from a row count
    reference_name: str = "NumPy"
    max_rows: int = MAX_ROWS


class Case(NamedTuple):
    prepare: Callable[[], dict[str, Comparison]]  # by method; those that the estimator lacks are absent
    methods: tuple[str, ...]


def make_batcher(X):
    """Return a function that repeats the rows of X up to a given count."""
    return lambda n_rows: np.resize(X, (n_rows, X.shape[1]))


def draw_blobs(k, d, dtype=np.float64):
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(k, d))
    return (centers[rng.integers(k, size=N_DISTINCT_ROWS)] + rng.normal(size=(N_DISTINCT_ROWS, d))).astype(dtype)


def draw_integers(k, d, highest):
    rng = np.random.default_rng(0)
    probabilities = rng.uniform(0.1, 0.9, (k, d))[rng.integers(k, size=N_DISTINCT_ROWS)]
    return rng.binomial(highest, probabilities).astype(float)


def rank_smallest(matrix, n):
    indices = matrix.argpartition(n - 1, axis=1)[:, :n]
    values = np.take_along_axis(matrix, indices, 1)
    return np.sort(values), np.take_along_axis(indices, values.argsort(), 1)


def prepare_clusterer(name, metric, k, d, is_shared=False):
    """With `is_shared`, the caller keeps a reference to `cluster_centers_`, so it may be edited at any time."""
    X, n = draw_blobs(k, d, np.float32), min(N_NEIGHBORS, k)
    is_cosine, model = metric == "cosine", getattr(fastem, name)(k, metric=metric)
    centers = X[-k:] / (np.linalg.norm(X[-k:], axis=1, keepdims=True) if is_cosine else 1)
    model.cluster_centers_ = centers if is_shared else centers.copy()
    half_norms = np.einsum("kj,kj->k", centers, centers) / 2

    def compute_distances(rows):
        products, norms = rows @ centers.T, np.einsum("ij,ij->i", rows, rows)[:, None]
        return 1 - products / np.sqrt(norms) if is_cosine else np.sqrt(abs(norms + 2 * (half_norms - products)))

    references = {
        "predict": lambda rows: (rows @ centers.T if is_cosine else rows @ centers.T - half_norms).argmax(1),
        "transform": compute_distances,
        "score": lambda rows: -np.square(compute_distances(rows).min(1)).sum(),
        "nearest": lambda rows: rank_smallest(compute_distances(rows), n),
        "exemplars": lambda rows: compute_distances(rows).argmin(0),
    }
    functions = {method: getattr(model, method) for method in references} | {"nearest": lambda X: model.nearest(X, n)}
    comparisons = {method: Comparison(functions[method], references[method], make_batcher(X)) for method in references}
    return comparisons | {
        "nearest/faiss": comparisons["nearest"]._replace(
            reference=lambda rows: faiss.knn(rows, centers, n), reference_name="faiss"
        )
    }


def make_elliptical_density(means, matrices, degrees=None):
    """Return functions for the log-densities and the draws of Gaussian or Student-t components."""
    (k, d), is_matrix = means.shape, matrices.ndim == 3
    roots = np.linalg.cholesky(matrices) if is_matrix else np.sqrt(matrices)
    constants = -np.log(roots.diagonal(0, 1, 2) if is_matrix else roots).sum(1) - d / 2 * np.log(2 * np.pi)
    if is_matrix:
        whiteners = np.linalg.inv(roots)
        stacked, shifts = whiteners.reshape(k * d, d).T.copy(), np.einsum("kij,kj->ki", whiteners, means)
    else:
        squares, slopes, shifts = 1 / matrices.T, -2 * (means / matrices).T, (means**2 / matrices).sum(1)
    if degrees is not None:
        constants += gammaln((degrees + d) / 2) - gammaln(degrees / 2) - d / 2 * np.log(degrees / 2)

    def compute_log_probs(rows):
        if is_matrix:
            z = (rows @ stacked).reshape(-1, k, d) - shifts
            distances = np.einsum("ikj,ikj->ik", z, z)
        else:
            distances = (rows * rows) @ squares + rows @ slopes + shifts
        return constants - (distances if degrees is None else (degrees + d) * np.log1p(distances / degrees)) / 2

    def draw_rows(labels, rng):
        noise = rng.standard_normal((len(labels), d))
        if degrees is not None:
            noise *= np.sqrt(degrees[labels] / rng.chisquare(degrees[labels]))[:, None]
        if not is_matrix:
            return means[labels] + roots[labels] * noise
        for label in np.unique(labels):
            noise[labels == label] @= roots[label].T
        return means[labels] + noise

    return compute_log_probs, draw_rows


def make_factor_density(model):
    means, loadings, variances = model.means_.copy(), model.loadings_.copy(), model.noise_variances_.copy()
    (k, d, q), scaled = loadings.shape, loadings / variances[:, :, None]
    roots = np.linalg.cholesky(np.eye(q) + loadings.swapaxes(1, 2) @ scaled)
    projections = np.linalg.solve(roots, scaled.swapaxes(1, 2))
    stacked, shifts = projections.reshape(k * q, d).T.copy(), np.einsum("kfj,kj->kf", projections, means)
    constants = -np.log(roots.diagonal(0, 1, 2)).sum(1)
    compute_diagonal, draw_diagonal = make_elliptical_density(means, variances)

    def compute_log_probs(rows):
        z = (rows @ stacked).reshape(-1, k, q) - shifts
        return compute_diagonal(rows) + constants + np.einsum("ikf,ikf->ik", z, z) / 2

    def draw_rows(labels, rng):
        return draw_diagonal(labels, rng) + np.matvec(loadings[labels], rng.standard_normal((len(labels), q)))

    return compute_log_probs, draw_rows


def make_binomial_density(probs, n_trials):
    slopes, constants = np.log(probs / (1 - probs)).T, n_trials * np.log1p(-probs).sum(1)
    counts = np.arange(n_trials + 1)
    log_choices = gammaln(n_trials + 1) - gammaln(counts + 1) - gammaln(n_trials - counts + 1)

    def compute_log_probs(rows):
        log_probs = rows @ slopes + constants
        return log_probs + log_choices[rows.astype(int)].sum(1, keepdims=True) if n_trials > 1 else log_probs

    return compute_log_probs, lambda labels, rng: rng.binomial(n_trials, probs[labels])


def make_poisson_density(rates):
    slopes, constants = np.log(rates).T, -rates.sum(1)
    return (
        lambda rows: rows @ slopes + constants - gammaln(rows + 1).sum(1, keepdims=True),
        lambda labels, rng: rng.poisson(rates[labels]),
    )


def make_categorical_density(probs):
    """`probs` has one (n_components, N_CATEGORIES) array for each column."""
    table, cumulative = np.log(np.hstack(probs)).T.copy(), np.stack(probs, 1).cumsum(2)
    offsets = N_CATEGORIES * np.arange(len(probs))
    return (
        lambda rows: table[rows.astype(int) + offsets].sum(1),
        lambda labels, rng: (cumulative[labels] < rng.random((len(labels), len(probs), 1))).sum(2),
    )


def make_mixed_density(model):
    width, gaussian = model.means_.shape[1], make_elliptical_density(model.means_.copy(), model.covariances_.copy())
    categorical = make_categorical_density(model.probs_)
    return (
        lambda rows: gaussian[0](rows[:, :width]) + categorical[0](rows[:, width:]),
        lambda labels, rng: np.hstack([gaussian[1](labels, rng), categorical[1](labels, rng)]),
    )


def fit_mixture(name, k, d, **options):
    """Return a briefly fitted model, its rows, and NumPy functions for its components' log-densities and draws."""
    highest = {"Bernoulli": 1, "Binomial": N_TRIALS, "Poisson": N_TRIALS, "Categorical": N_CATEGORIES - 1}.get(name)
    X = draw_integers(k, d, highest) if highest else draw_blobs(k, d)
    if name == "Mixed":
        X[:, d // 2 :] = draw_integers(k, d - d // 2, N_CATEGORIES - 1)
        options["columns"] = {"gaussian": list(range(d // 2)), "categorical": list(range(d // 2, d))}
    model = getattr(fastem, f"{name}Mixture")(k, max_iter=2, refine=False, random_state=0, **options).fit(X)
    match name:
        case "Gaussian" | "BayesianGaussian":
            density = make_elliptical_density(model.means_.copy(), model.covariances_.copy())
        case "Student":
            density = make_elliptical_density(model.means_.copy(), model.scales_.copy(), np.full(k, model.df_))
        case "FactorAnalysis":
            density = make_factor_density(model)
        case "Bernoulli" | "Binomial":
            density = make_binomial_density(model.probs_.copy(), highest)
        case "Poisson":
            density = make_poisson_density(model.rates_.copy())
        case "Categorical":
            density = make_categorical_density(model.probs_)
        case _:
            density = make_mixed_density(model)
    return model, X, *density


def make_mixture_references(weights, compute_log_probs):
    log_weights, sorted_scores = np.log(weights), np.linspace(-1000, 0, 20_000)

    def compute_likelihoods(rows):
        log_probs = compute_log_probs(rows) + log_weights
        maxima = log_probs.max(1, keepdims=True)
        return np.exp(log_probs - maxima), maxima[:, 0]

    def compute_probabilities(rows):
        likelihoods = compute_likelihoods(rows)[0]
        return likelihoods / likelihoods.sum(1, keepdims=True)

    def compute_scores(rows):
        likelihoods, maxima = compute_likelihoods(rows)
        return np.log(likelihoods.sum(1)) + maxima

    return {
        "predict": lambda rows: (compute_log_probs(rows) + log_weights).argmax(1),
        "predict_proba": compute_probabilities,
        "transform": compute_probabilities,
        "score_samples": compute_scores,
        "score": lambda rows: compute_scores(rows).mean(),
        "estimate_log_prob": compute_log_probs,
        "tail_probability": lambda rows: sorted_scores.searchsorted(compute_scores(rows)) / len(sorted_scores),
    }


def make_statistics_references(means, is_matrix, compute_probabilities):
    def compute_statistics(rows):
        weights = compute_probabilities(rows).T
        moments = np.array([(rows.T * w) @ rows for w in weights]) if is_matrix else weights @ (rows * rows)
        return weights.sum(1), weights @ rows, moments

    def adapt_means(rows):
        weights = compute_probabilities(rows).T
        return (weights @ rows + 16 * means) / (weights.sum(1, keepdims=True) + 16)

    return {"compute_statistics": compute_statistics, "adapt": adapt_means}


def prepare_mixture(name, k, d, **options):
    model, X, compute_log_probs, draw_rows = fit_mixture(name, k, d, **options)
    weights, rng, incomplete = model.weights_.copy(), np.random.default_rng(0), X.copy()
    references = make_mixture_references(weights, compute_log_probs)
    if name == "Gaussian":
        references |= make_statistics_references(
            model.means_.copy(), model.covariances_.ndim == 3, references["transform"]
        )
    comparisons = {key: Comparison(getattr(model, key), references[key], make_batcher(X)) for key in references}
    incomplete[:, :N_INCOMPLETE_COLUMNS][rng.random((len(X), N_INCOMPLETE_COLUMNS)) < MISSING_FRACTION] = np.nan
    incomplete[0, 0] = np.nan
    with_missing = Comparison(model.impute, model.score_samples, make_batcher(incomplete), "score_samples", 1000)
    return comparisons | {
        "sample": Comparison(model.sample, lambda n_rows: draw_rows(rng.choice(k, n_rows, p=weights), rng), int),
        "impute": with_missing,
        "tail_probability/missing": with_missing._replace(function=model.tail_probability),
    }


def draw_regression_rows(k, d):
    """Return rows with the response as their last column."""
    X = draw_blobs(k, d)
    return np.column_stack([X, X[:, 0] * np.sign(X[:, 1]) + np.random.default_rng(1).normal(size=len(X))])


def make_regression_batcher(rows):
    return lambda n_rows: (make_batcher(rows[:, :-1])(n_rows), np.resize(rows[:, -1], n_rows))


def prepare_regression_mixture(k, d):
    rows = draw_regression_rows(k, d)
    model = fastem.RegressionMixture(k, max_iter=2, refine=False, random_state=0).fit(rows[:, :-1], rows[:, -1])
    slopes, intercepts, variances = model.coef_.T.copy(), model.intercept_.copy(), model.noise_variances_.copy()
    weights, constants = model.weights_.copy(), -np.log(2 * np.pi * variances) / 2
    references = make_mixture_references(
        weights, lambda pair: constants - (pair[1][:, None] - pair[0] @ slopes - intercepts) ** 2 / (2 * variances)
    )
    references["assign"] = references.pop("predict")
    del references["transform"]
    comparisons = {
        method: Comparison(lambda pair, key=method: getattr(model, key)(*pair), function, make_regression_batcher(rows))
        for method, function in references.items()
    }
    mean_slopes, mean_intercept = slopes @ weights, intercepts @ weights
    predict = Comparison(model.predict, lambda X: X @ mean_slopes + mean_intercept, make_batcher(rows[:, :-1]))
    return comparisons | {"predict": predict}


def prepare_ridge(k, d):
    rows = draw_regression_rows(k, d)
    model = fastem.BayesianRidge().fit(rows[:, :-1], rows[:, -1])
    coef, intercept, sigma, variance = model.coef_.copy(), model.intercept_, model.sigma_.copy(), 1 / model.alpha_
    make_input = make_batcher(rows[:, :-1])
    return {
        "predict": Comparison(model.predict, lambda X: X @ coef + intercept, make_input),
        "predict/std": Comparison(
            lambda X: model.predict(X, return_std=True),
            lambda X: (X @ coef + intercept, np.sqrt(np.einsum("ij,ij->i", X @ sigma, X) + variance)),
            make_input,
        ),
    }


def _make_cases(name, prepare, methods, large_shape, *arguments, **options):
    return {
        f"{name} {size}": Case(functools.partial(prepare, *arguments, *shape, **options), methods)
        for size, shape in (("small", (3, 6)), ("large", large_shape))
    }


CASES: dict[str, Case] = {}
for _name in ("KMeans", "MiniBatchKMeans", "KMedoids"):
    CASES |= _make_cases(_name, prepare_clusterer, CLUSTERER_METHODS, (1000, 128), _name, "euclidean")
for _name, _methods in ("KMeans/cosine", CLUSTERER_METHODS), ("KMeans/cosine/shared", ("predict", "nearest/faiss")):
    CASES |= _make_cases(
        _name, prepare_clusterer, _methods, (3000, 320), "KMeans", "cosine", is_shared="shared" in _name
    )
for _name, _shape, _options in (
    ("Gaussian", (24, 96), {}),
    ("Gaussian", (512, 39), {"covariance_type": "diag"}),
    ("BayesianGaussian", (12, 48), {}),
    ("Student", (12, 48), {}),
    ("FactorAnalysis", (12, 200), {}),
    ("Bernoulli", (30, 200), {}),
    ("Binomial", (30, 200), {"n_trials": N_TRIALS}),
    ("Poisson", (30, 200), {}),
    ("Categorical", (30, 50), {}),
    ("Mixed", (12, 48), {"covariance_type": "full"}),
):
    _label = f"{_name}Mixture" + "/diag" * (_options.get("covariance_type") == "diag")
    CASES |= _make_cases(_label, prepare_mixture, MIXTURE_METHODS, _shape, _name, **_options)
CASES |= _make_cases("RegressionMixture", prepare_regression_mixture, MIXTURE_METHODS, (8, 48))
CASES |= _make_cases("BayesianRidge", prepare_ridge, ("predict", "predict/std"), (8, 200))
