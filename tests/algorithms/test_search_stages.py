"""A `SearchConfig` reaches every stage of the mixture search, in individual and in compiled grouped fits."""

import functools

import numpy as np
import pytest

import fastem
from fastem.algorithms.mixture.fit import MixtureFitter
from fastem.grouped_fit import gaussians
from fastem.kernels.search.config import ALL_STAGES, DEFAULT_SEARCH_CONFIG, RANDOM_SEARCH, STAGES, SearchConfig

from ..oracles import make_blobs
from .test_subcomponents import make_planted_means


def make_poor_initialization_case():
    """Two initial means share one cluster, and the third lies between the other two clusters."""
    X = np.random.default_rng(0).normal(np.repeat([[0.0, 0], [40, 0], [40, 12]], 100, 0))
    return fastem.GaussianMixture(3, covariance_type="tied", means_init=[[0, -1], [0, 1], [40, 6]], refine=True), X


def make_surplus_components_case():
    """EM empties surplus components slowly on this many rows, and the final run has only one iteration."""
    return fastem.BayesianGaussianMixture(8, max_iter=1), make_blobs(5000, 2, 2, center_scale=10)


def make_rare_cluster_case():
    X = make_blobs(200_000, 4, 2)
    X[1000:1012] += 15
    return fastem.GaussianMixture(3, covariance_type="diag"), X


def make_subcomponent_case():
    """No initial mean is at the smallest cluster, and two share another."""
    rng, labels, means = make_planted_means(1, 70)
    model = fastem.GaussianMixture(4, covariance_type="diag", means_init=[*means[:3], means[1] + 0.1], refine=True)
    return model, means[labels] + rng.normal(size=(len(labels), 70))


CASES = {
    "split_merge": make_poor_initialization_case,
    "prune": make_surplus_components_case,
    "random_search": make_poor_initialization_case,
    "rare_component": make_rare_cluster_case,
    "subcomponent": make_subcomponent_case,
}


def compute_fit_objective(model, X, search_config):
    """Fit `model` with `search_config` in its `FitConfig`, and return the total objective in nats."""
    initialize_fitter = MixtureFitter.__init__

    def initialize_with_config(fitter, distribution, samples, config):
        config.search = search_config
        initialize_fitter(fitter, distribution, samples, config)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(MixtureFitter, "__init__", initialize_with_config)
        return len(X) * model.set_params(random_state=0).fit(X).lower_bound_


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", STAGES)
def test_disabling_stage_lowers_objective(name):
    """Only this stage is enabled, since another might find the same optimum."""
    config = SearchConfig(stage_mask=STAGES[name])
    enabled = compute_fit_objective(*CASES[name](), config)
    disabled = compute_fit_objective(*CASES[name](), config.disable_stages(STAGES[name]))
    assert enabled > disabled + 10


def test_grouped_fit_uses_config(monkeypatch):
    groups, fit_compiled_groups = (
        [make_blobs(150, 3, 5, seed, 1.5) for seed in range(10)],
        gaussians.fit_compiled_groups,
    )

    def compute_likelihoods(config):
        monkeypatch.setattr(
            gaussians, "fit_compiled_groups", functools.partial(fit_compiled_groups, search_config=config)
        )
        fits = fastem.fit_groups(fastem.GaussianMixture(5, random_state=0), groups)
        return np.array([row["log_likelihood"] for row in fits.table_])

    without_random_search = compute_likelihoods(DEFAULT_SEARCH_CONFIG.disable_stages(RANDOM_SEARCH))
    # The median ignores a group in which the search removes a degenerate component, which lowers the likelihood.
    assert np.median(compute_likelihoods(DEFAULT_SEARCH_CONFIG) - without_random_search) > 0.5
    np.testing.assert_array_equal(compute_likelihoods(SearchConfig(max_search_cost=0)), without_random_search)
    assert compute_likelihoods(DEFAULT_SEARCH_CONFIG.disable_stages(ALL_STAGES)).sum() < without_random_search.sum()


def test_cast_fields_restores_declared_types():
    config = SearchConfig(overfitting_factor=1, n_choices=np.int32(2), rung_iterations=[4.0, 12]).cast_fields()
    assert repr(config) == repr(DEFAULT_SEARCH_CONFIG)
    for name, annotation in SearchConfig.__annotations__.items():
        assert type(getattr(config, name)) is getattr(annotation, "__origin__", annotation), name


def test_weak_latent_classes_beat_a_split_on_one_column():
    """A partition by one binary column is a fixed point of EM, and its Gaussian split/merge scores indicate no move.

    The counts are satisfaction by influence by contact in the Copenhagen housing survey (Madsen, 1976).
    """
    counts = [119, 110, 113, 62, 163, 101, 30, 49, 169, 113, 106, 100, 46, 41, 111, 59, 111, 78]
    X = np.repeat(list(np.ndindex(3, 3, 2)), counts, axis=0)
    for seed in range(6):
        model = fastem.CategoricalMixture(2, random_state=seed).fit(X)
        assert len(X) * model.score(X) == pytest.approx(-4719.90, abs=0.05)
