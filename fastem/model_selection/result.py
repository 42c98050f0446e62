"""The result of `select`."""

import warnings
from collections.abc import Hashable
from typing import Any

lazy import pandas as pd

from ..data.weights import PACKAGE_DIRECTORY
from ..estimators.identifiability import warn_if_undetermined
from ..estimators.pipelines import get_final_estimator, replace_final_estimator
from .mixtures import Scores
lazy from .deferred_fits import DeferredFits


class SelectionWarning(UserWarning):
    """The selected candidate may not be the best possible one, or has been replaced."""


class SelectionResult:
    """The result of `fastem.select`.

    To find `best_`, `select` runs only the mixtures that may be the best to convergence. The first access to `table_`,
    or pickling, fits all of them. In the rare case that one is then better, it replaces `best_`, with a warning if
    that was already read.

    Attributes
    ----------
    best_ : estimator
        The best candidate, fitted. If `select` took a pipeline, it is the last step of a fitted pipeline.
    best_params_ : dict
        Its number of components, and its values from the grid.
    best_scores_ : dict
        Its row of `table_`, which needs no further fit.
    table_ : list of dict
        The arguments and scores of each candidate, which `to_frame` returns as a frame. Besides the criteria, a mixture
        has "relative_entropy", "min_weight" and, if all columns are categorical, "g_squared" and "residual_df".
        With "lrt" it lists the tested candidates, each with the statistic "lrt" and the "p_value" against one more
        component.
    criterion : str
        The name of the selection criterion.
    """

    def __init__(
        self,
        best_model: Any,
        candidates: list[dict[str, Any]],
        scores: list[Scores],
        best_index: int,
        criterion: str,
        requested_sizes: set[int],
        deferred_fits: DeferredFits | None,
        pipeline: Any = None,
    ) -> None:
        self.criterion, self._candidates, self._requested_sizes = criterion, candidates, requested_sizes
        self._deferred_fits, self._is_best_read = deferred_fits, False
        self._pipeline = pipeline
        self._set_best_model(best_model)
        self._set_scores(scores, best_index)
        self._check_best_model()

    def _set_best_model(self, model: Any) -> None:
        self._best_model = model if self._pipeline is None else replace_final_estimator(self._pipeline, model)

    def _set_scores(self, scores: list[Scores], best_index: int) -> None:
        self._scores, self._best_index = scores, best_index
        self._best_params = self._candidates[best_index].copy()
        self._table = [arguments | row for arguments, row in zip(self._candidates, scores, strict=True)]

    def _check_best_model(self) -> None:
        """Warn if the data can't determine the best model, or if a larger one than requested may be better."""
        warn_if_undetermined(get_final_estimator(self._best_model))
        name, size = next(iter(self._best_params.items()))
        if len(self._requested_sizes) > 1 and size == max(self._requested_sizes):
            message = f"{name}={size} was selected, which is the largest value in n. A larger one may be better."
            warnings.warn(message, SelectionWarning, skip_file_prefixes=(PACKAGE_DIRECTORY,))

    def finish_candidates(self) -> None:
        """Fit the candidates that `select` did not run to convergence, as the first access to `table_` does."""
        if self._deferred_fits is None:
            return
        scores, best_index, best_model = self._deferred_fits.complete_scores(self._scores, self._best_index)
        previous_index, previous_score = self._best_index, self._scores[self._best_index]["merit"]
        self._set_scores(scores, best_index)
        self._deferred_fits = None
        if best_model is None:
            return
        self._set_best_model(best_model)
        if self._is_best_read:
            warnings.warn(
                f"Completing table_ found a better fit, which replaces best_: {self._best_params} has merit "
                f"{scores[best_index]['merit']:.1f}, and {self._candidates[previous_index]} had {previous_score:.1f}.",
                SelectionWarning,
                skip_file_prefixes=(PACKAGE_DIRECTORY,),
            )
        if best_index != previous_index:
            self._check_best_model()

    @property
    def best_(self) -> Any:
        """The best candidate, fitted."""
        self._is_best_read = True
        return self._best_model

    @best_.setter
    def best_(self, model: Any) -> None:
        self._best_model, self._is_best_read = model, True

    @property
    def best_params_(self) -> dict[str, Any]:
        """The best candidate's number of components, and its values from the grid."""
        self._is_best_read = True
        return self._best_params

    @property
    def best_scores_(self) -> dict[str, Any]:
        """The best candidate's row of `table_`."""
        self._is_best_read = True
        return self._table[self._best_index]

    @property
    def table_(self) -> list[dict[str, Any]]:
        """The arguments and scores of each candidate."""
        self.finish_candidates()
        return self._table

    def to_frame(self) -> Any:
        """Return `table_` as a pandas frame.

        Returns
        -------
        DataFrame
            One row for each candidate, indexed by its number of components and its values from the grid.
        """
        frame, names = pd.DataFrame(self.table_), list(self._best_params)
        frame[names] = frame[names].map(lambda value: value if isinstance(value, Hashable) else str(value))
        return frame.set_index(names)

    def __getstate__(self) -> dict[str, Any]:
        self.finish_candidates()  # so that no row of X is pickled
        return self.__dict__

    def __repr__(self) -> str:
        return f"SelectionResult(best_params_={self._best_params!r}, criterion={self.criterion!r})"
