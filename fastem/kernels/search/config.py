"""The stages of the mixture search, and the constants that tune them."""

from typing import Any, NamedTuple

from ...engine.jit_functions import jit_function

# The bits of `SearchConfig.stage_mask`.
SPLIT_MERGE, PRUNE, RANDOM_SEARCH, RARE_COMPONENT, SUBCOMPONENT = 1, 2, 4, 8, 16
STAGES = {
    "split_merge": SPLIT_MERGE,
    "prune": PRUNE,
    "random_search": RANDOM_SEARCH,
    "rare_component": RARE_COMPONENT,
    "subcomponent": SUBCOMPONENT,
}
ALL_STAGES = sum(STAGES.values())


class SearchConfig(NamedTuple):
    """The enabled stages and their constants. Costs count multiply-adds, never elapsed time.

    Kernels are compiled for the types of the fields, so pass them the result of `cast_fields`.
    """

    stage_mask: int = ALL_STAGES
    overfitting_factor: float = 1.0  # multiplies the result of `compute_overfitting_threshold`
    n_removals: int = 3  # components with the lowest merge cost that a stage tries to prune or to free

    # The sample on which the search runs.
    min_sample_rows: int = 8192  # includes several rows of a cluster with 0.1% of the data
    min_rows_per_parameter: int = 3
    target_rows_per_parameter: int = 10  # saves slow EM iterations on all rows
    max_source_fraction: float = 1 / 8  # up to this fraction of the source, the target costs less than those iterations

    # EM runs.
    min_tol: float = 4e-6  # the lowest tolerance of a search on all rows
    sample_tol: float = 2e-4  # the tolerance of a search on a sample
    short_run_iterations: int = 12  # max_iter for a fit that moves may still change
    full_run_iterations: int = 100  # max_iter for an incumbent

    # Successive halving.
    rung_iterations: tuple[int, ...] = (4, 12)  # EM iterations in each rung
    reduction_factor: int = 4  # one run in this many is promoted to the next rung
    improvement_multiplier: float = 10.0  # an unfinished run may improve by this many times its last improvement
    distinct_tol_factor: float = 10.0  # objectives closer than this many times `tol` are the same optimum

    # The split/merge stage. A separation is a distance in standard deviations.
    n_choices: int = 2  # the best splits and the cheapest merges, this many of each, are tried in all combinations
    min_separation: float = 5.0  # of two clusters; the halves of a Gaussian are 2.7 apart, of a uniform 3.5
    redundant_separation: float = 3.5  # up to this, two components may be the halves of one cluster
    # Per row: splitting one Gaussian scores -0.19, and two Gaussians 3 standard deviations apart -0.08.
    gaussian_split_threshold: float = -0.13
    jarque_bera_threshold: float = 14.0  # Gaussian residuals stay below it with probability 0.999

    # The prune stage.
    min_active_rows: float = 0.5  # a component with fewer rows counts as already removed

    # Whether the search continues when no split exceeds the overfitting threshold. A thorough search usually does.
    max_thorough_rows: int = 1000  # only up to this size are the optima caused by sampling noise few enough to find
    is_always_thorough: bool = False
    has_gaussian_components: bool = True  # only then do the split/merge scores estimate the model's own likelihood
    trial_iterations: int = 6  # EM iterations that test whether splitting all non-Gaussian clusters improves the fit

    # The random search stage.
    min_round_runs: int = 4
    target_round_cost: float = 2e7  # one pass of a round's candidates must far exceed Python's overhead
    max_search_cost: float = 2e9  # no round starts after this cost
    runs_per_restart: int = 3  # one candidate in this many is a restart, and the others are moves from the incumbent
    # Consecutive failed candidates that end the stage. Lower values missed published optima of small datasets.
    base_no_improvement: int = 36
    no_improvement_per_component: int = 4  # added to the base
    no_improvement_per_pair: int = 6  # times the squared component count: an upper bound for compact components
    max_no_improvement: int = 100
    pruning_no_improvement: int = 24  # replaces the first two if surplus components leave fewer poor local optima
    redundant_no_improvement: int = 4  # per component, if the only reason to search is a redundant component

    # The rare component stage.
    rare_min_rows: int = 512  # lowest-scoring rows to collect, unless `rare_rows_per_feature` gives more
    rare_rows_per_feature: int = 8
    rare_tail_fraction: float = 0.01  # largest quantile of the sample's scores below which rows are collected
    rare_seed_ranks: tuple[int, ...] = (0, 3, 15)  # several, since the lowest-scoring row may be an isolated outlier
    rare_min_cost_fraction: float = 0.25  # of the cost of freeing a component, which the improvement must reach

    # The subcomponent stage.
    subcomponent_min_features: int = 5  # with fewer, splits find almost every subcomponent
    max_redundant_loss: float = 0.005  # nats per row; the other stages find clusters that contribute many times this
    min_parent_responsibility: float = 0.05  # for a row to be included in the fit within a parent
    subcomponent_initial_fraction: float = 0.02  # of the parent's rows, with which a subcomponent is initialized
    subcomponent_min_rows: int = 8  # the lower bound on that row count
    direction_iterations: int = 5  # more, here or in the next field, find no more clusters on synthetic problems
    subcomponent_iterations: int = 6
    max_projection: float = 5.0  # standard deviations, beyond which a row's tilted weight stops growing

    # Model selection: the possible improvement from finishing a candidate's short run.
    optimistic_nats: float = 4.0  # for a better local optimum
    optimistic_per_parameter: float = 0.5  # added to it for each parameter of one component
    optimistic_improvement_multiplier: float = 3.0  # times the short run's last improvement
    observed_improvement_factor: float = 2.0  # times the largest improvement from finishing another of its family

    def disable_stages(self, stage_mask: int) -> SearchConfig:
        """Return a copy without the stages whose bits are set in `stage_mask`."""
        return self._replace(stage_mask=self.stage_mask & ~stage_mask)

    def cast_fields(self) -> SearchConfig:
        """Return a copy in which each field has the type of its default, so that 5 for 5.0 compiles no new kernel."""
        return SearchConfig(*map(_cast_like, self, DEFAULT_SEARCH_CONFIG, strict=True))


def _cast_like(value: Any, default: Any) -> Any:
    """Return `value` converted to the type of `default`, which is a scalar or a tuple of integers."""
    return tuple(map(int, value)) if isinstance(default, tuple) else type(default)(value)


DEFAULT_SEARCH_CONFIG = SearchConfig()


@jit_function
def is_stage_enabled(config: SearchConfig, stage: int) -> bool:
    """Return whether `config` enables `stage`, which is one of the bits in `STAGES`."""
    return config.stage_mask & stage != 0
