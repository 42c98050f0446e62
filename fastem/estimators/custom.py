"""Mixtures of a user-defined distribution."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ..data.schema import InputSchema
from ..distributions.base import NamedArrays
from ..distributions.custom import CustomDistribution, Family
from ..docstrings import EM_ENTRIES, fill_docstrings
from .criteria import InformationCriteriaMixin
from .density import MixtureDensity
from .mixture import BaseMixture
from .validation import LearningRate, ParameterNames, Seed, validate_array, validate_weights


def _validate_family_params(name: str, arrays: Any, distribution: CustomDistribution, n_components: int) -> NamedArrays:
    """Validate `arrays`, each of shape (n_components, ...), and return them by field name.

    Their shapes define the fields of `distribution`.
    """
    if not isinstance(arrays, tuple | list):
        raise TypeError(f"{name} must be a tuple of arrays, not {type(arrays).__name__}")
    validated = tuple(validate_array(f"{name}[{i}]", a, (n_components, *np.shape(a)[1:])) for i, a in enumerate(arrays))
    distribution.set_fields(validated)
    return dict(zip(distribution.fields, validated, strict=True))


@fill_docstrings(EM_ENTRIES)
class Mixture(InformationCriteriaMixin, BaseMixture):
    """A mixture of the distribution that a `fastem.Family` defines.

    Parameters
    ----------
    family : Family
        An instance of your subclass.
    {n_components}
    params_init : tuple of arrays, default=None
        The initial parameters, shaped like `params_`.
    {weights_init}
    fixed : "weights", "params" or both, default=None
        Parameters that keep their initial values.
    {tol, max_iter, n_init, init_params, accelerate, refine, weight_type, learning_rate, warm_start}
    {random_state, n_threads, verbose}

    Attributes
    ----------
    {weights_}
    params_ : tuple of arrays
        The result of the family's `maximize`. The first axis of each array is the component.
    {lower_bound_, history_, n_iter_, converged_, n_parameters_, n_features_in_, feature_names_in_}

    Examples
    --------
    >>> class Exponential(fastem.Family):
    ...     def log_density(self, X, params):
    ...         return -np.log(params[0]).sum(1) - X @ (1 / params[0]).T
    ...
    ...     def summarize(self, X, resp, params):
    ...         return (resp.T @ X,)
    ...
    ...     def maximize(self, stats, counts):
    ...         return (stats[0] / counts[:, None],)
    >>> waits = np.random.default_rng(0).exponential([1, 1, 1, 100], (250, 4)).reshape(-1, 1)
    >>> fastem.Mixture(Exponential(), 2, random_state=0).fit(waits).weights_.round(2)
    array([0.75, 0.25])
    """

    family: Family
    params_init: Any
    params_: tuple[np.ndarray, ...]
    _parameter_attributes = "weights_", "params_"
    _init_arguments: ClassVar = {"weights": "weights_init", "params": "params_init"}

    def __init__(
        self,
        family: Family,
        n_components: int = 1,
        *,
        params_init: Any = None,
        weights_init: ArrayLike | None = None,
        fixed: ParameterNames = None,
        tol: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: str = "kmeans",
        accelerate: bool = True,
        refine: bool | str = "auto",
        weight_type: str = "auto",
        learning_rate: LearningRate = None,
        warm_start: bool = False,
        random_state: Seed = None,
        n_threads: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._store_arguments(locals())

    def _get_input_flags(self) -> dict[str, Any]:
        return {"allows_missing": getattr(self.family, "allows_missing", False)}

    def _make_schema(self, **fields: Any) -> InputSchema:
        if not isinstance(self.family, Family):
            raise TypeError(f"family must be an instance of a subclass of fastem.Family, not {self.family!r}")
        return super()._make_schema(**fields)

    def _make_distribution(self, n_features: int) -> CustomDistribution:
        return CustomDistribution(self.family, n_features)

    def _get_initial_params(self, distribution: CustomDistribution) -> NamedArrays:
        initial_params = super()._get_initial_params(distribution)
        if self.params_init is not None:
            initial_params |= _validate_family_params("params_init", self.params_init, distribution, self.n_components)
        return initial_params

    def _select_params(self, params: NamedArrays, names: tuple[str, ...]) -> NamedArrays:
        return {name: params[name] for name in params if ("weights" if name == "weights" else "params") in names}

    def _convert_to_attributes(self, density: MixtureDensity, dtype: np.dtype) -> dict[str, Any]:
        return {
            "weights_": density.params[:, 0].copy(),
            "params_": density.distribution.extract_family_params(density.params),
        }

    def _convert_from_attributes(self, edited: list[str]) -> MixtureDensity:
        if "n_features_in_" not in self.__dict__:
            raise ValueError("A Mixture whose attributes are assigned needs n_features_in_ too")
        distribution, n_components = self._make_distribution(self.n_features_in_), len(self.weights_)
        arrays = _validate_family_params("params_", self.params_, distribution, n_components)
        arrays["weights"] = validate_weights("weights_", self.weights_, n_components)
        return MixtureDensity(distribution, distribution.pack_params(arrays, n_components))

    def _count_component_parameters(self, density: MixtureDensity) -> dict[str, int]:
        return {"params": self.family.n_parameters(density.distribution.extract_family_params(density.params))}
