"""The result of `fit_groups`."""

import functools
import warnings
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from ..data.column_names import get_column_names
from ..data.encoding import UnseenCategoryReporter
from ..data.factory import is_dask
from ..docstrings import fill_docstrings
from ..engine.threads import limit_threads
from ..estimators.access import get_schema, set_feature_names, set_unseen_reporter
from ..estimators.validation import check_integer
from ..persistence import archive, models
from . import gaussians, keys, kmeans
from .batches import (
    PACKED_KEYS,
    GroupBatch,
    PackedFits,
    get_group_data,
    get_size_parameter,
    map_error_rows,
    needs_target,
)
from .inputs import (
    GroupedRows,
    check_column_order,
    get_dense_float_dtype,
    get_matrix,
    read_grouped_rows,
    replace_matrix,
    select_fitted_columns,
)
from .scheduling import MAX_BATCH_ELEMENTS, MAX_COMPILED_GROUPS, make_batch, split_groups

NO_LABEL = -1


@fill_docstrings()
class GroupFits(Mapping[Hashable, Any]):
    """A mapping from each fitted group's key, in sorted order, to its estimator.

    The fits are stored in flat arrays. Each lookup builds a new estimator, so modifying it does not affect the mapping.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Each row's cluster within its group, in input order; -1 if the group failed. Not defined for a regression.
    table_ : list of dict
        One record per group, including failed ones, for `pandas.DataFrame(table_)`. It is computed on first access.
    failures_ : dict
        Maps the key of each failed group to its error message. Rows without a key are reported under None.
    estimator_ : estimator
        The unfitted estimator that is copied for each group, with the seed that all groups share.
    by_ : str or None
        The name of the key column, which `predict` uses by default.
    {n_features_in_, feature_names_in_}

    Examples
    --------
    >>> prices = np.array([[1.0], [2], [9], [20], [40], [42]])
    >>> fits = fastem.fit_groups(fastem.KMeans(2, random_state=0), prices, ["a", "a", "a", "b", "b", "b"])
    >>> list(fits), fits.labels_.tolist()
    (['a', 'b'], [0, 0, 1, 0, 1, 1])
    """

    value_format_: dict[str, Any]  # set only by the command; see `cli.value_format`

    def __init__(
        self,
        estimator: Any,
        group_keys: np.ndarray,
        order: np.ndarray,
        offsets: np.ndarray,
        packed: PackedFits,
        names: list[str],
        column_labels: list[str],
        by: str | None,
        candidate_grid: gaussians.CandidateGrid | None,
    ) -> None:
        self.estimator_, self.by_ = estimator, by
        self.n_features_in_ = packed.centers.shape[2]
        if names:
            self.feature_names_in_ = np.array(names, object)
        self._keys, self._order, self._offsets = group_keys, order, offsets
        self._packed, self._feature_names, self._candidate_grid = packed, names, candidate_grid
        self._column_labels = column_labels
        self._history_offsets = np.append(0, packed.n_steps.cumsum())
        self._record_offsets = np.append(0, packed.record_sizes.cumsum())
        self._is_fitted = (packed.n_steps > 0) | (packed.record_sizes > 0)
        self.failures_ = dict(
            zip(keys.iterate_python_keys(group_keys[~self._is_fitted]), packed.reasons.tolist(), strict=True)
        )
        if n_keyless := len(order) - offsets[-1]:
            self.failures_[None] = f"{n_keyless} of the rows have no key, first row {order[offsets[-1]]}."

    def __repr__(self) -> str:
        return f"<{type(self.estimator_).__name__} for each of {len(self):,} groups, {len(self.failures_):,} failures>"

    def __len__(self) -> int:
        return int(np.count_nonzero(self._is_fitted))

    def __iter__(self) -> Iterator[Hashable]:
        return keys.iterate_python_keys(self._keys[self._is_fitted])

    def __contains__(self, key: object) -> bool:
        group = keys.find_key_index(self._keys, key)
        return group != keys.NOT_FOUND and bool(self._is_fitted[group])

    def __getitem__(self, key: Hashable) -> Any:
        group = keys.find_key_index(self._keys, key)
        if group == keys.NOT_FOUND:
            raise KeyError(key)
        if not self._is_fitted[group]:
            reason = self._packed.reasons[np.count_nonzero(~self._is_fitted[:group])]
            raise KeyError(f"Group {key!r} has no model: {reason}")
        return self._build_estimator(group)

    def _load_record(self, group: int) -> dict[str, Any]:
        """Return the deserialized record of an individual fit, or build the equivalent for a compiled fit."""
        packed = self._packed
        if packed.record_sizes[group]:
            start, stop = self._record_offsets[group : group + 2]
            return archive.decode_description(packed.records[start:stop].tobytes())
        start, stop = self._history_offsets[group : group + 2].tolist()
        if self._candidate_grid:
            summary = gaussians.unpack_summary(
                self.estimator_, self._candidate_grid, packed.details[group], self._get_history(group)
            )
            return {
                "chosen": {},
                "summary": summary | {"n_iter": stop - start, "converged": bool(packed.converged[group])},
            }
        inertia, converged = float(packed.histories[stop - 1]), bool(packed.converged[group])
        attributes = {
            "n_features_in_": self.n_features_in_,
            "cluster_centers_": packed.centers[group].copy(),
            "history_": self._get_history(group),
            "inertia_": inertia,
            "n_iter_": stop - start,
            "converged_": converged,
        }
        summary = {"n_clusters": packed.centers.shape[1], "inertia": inertia, "n_iter": stop - start}
        summary["converged"] = converged
        return {"attributes": attributes, "state": {}, "chosen": {}, "summary": summary, "has_labels": True}

    def _get_history(self, group: int) -> np.ndarray:
        return self._packed.histories[self._history_offsets[group] : self._history_offsets[group + 1]].copy()

    def _build_estimator(self, group: int) -> Any:
        if self._candidate_grid and self._packed.n_steps[group]:
            fit = self._packed.details[group], self._get_history(group), bool(self._packed.converged[group])
            model = gaussians.unpack_estimator(self.estimator_, self._candidate_grid, self.n_features_in_, *fit)
            set_feature_names(model, self._feature_names or self._column_labels)
            if self._column_labels:
                del model.feature_names_in_
            return model
        record = self._load_record(group)
        attributes = record["attributes"]
        if record["has_labels"]:
            attributes["labels_"] = self._packed.labels[self._offsets[group] : self._offsets[group + 1]].copy()
        if self._feature_names:
            attributes["feature_names_in_"] = self.feature_names_in_.copy()
        arguments = self.estimator_.get_params(deep=False) | record["chosen"]
        record |= {"arguments": arguments, "columns": self._feature_names or self._column_labels}
        return models.restore_estimator(type(self.estimator_), record | models.describe_output(self.estimator_))

    @functools.cached_property
    def labels_(self) -> np.ndarray:
        """Each row's cluster within its group, in input order; -1 if the group failed."""
        if not get_size_parameter(self.estimator_):
            raise AttributeError(f"labels_ is not defined for {type(self.estimator_).__name__}; use predict")
        labels = np.full(len(self._order), NO_LABEL, np.int32)
        labels[self._order[: self._offsets[-1]]] = self._packed.labels
        return labels

    @functools.cached_property
    def table_(self) -> list[dict[str, Any]]:
        """One record per group, including failed ones."""
        table, reasons = [], iter(self._packed.reasons)
        for group, (key, n_rows) in enumerate(
            zip(keys.iterate_python_keys(self._keys), np.diff(self._offsets).tolist(), strict=True)
        ):
            row = {"group": key, "n_rows": n_rows}
            if self._is_fitted[group]:
                record = self._load_record(group)
                table.append(row | record["chosen"] | record["summary"] | {"failure": None})
            else:
                table.append(row | {"failure": next(reasons)})
        return table

    def predict(self, X: Any, groups: Any = None) -> np.ndarray:
        """Predict each row with the model of its group.

        Parameters
        ----------
        X : array, frame, sparse matrix, `scan` or Dask collection
            As for `fit_groups`.
        groups : array-like of shape (n_samples,) or str, default=None
            A key for each row, or the name of the key column. The default is `by_`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels, or a regression's targets; -1 or NaN where a row's group has no model.
        """
        groups = self.by_ if groups is None else groups
        schema = get_schema(next(iter(self.values()), self.estimator_))  # any fitted model records the string columns
        grouped = self._select_fitted_features(
            read_grouped_rows(schema, select_fitted_columns(X, self._feature_names, groups), groups)
        )
        if is_dask(matrix := get_matrix(grouped.values)):
            grouped = grouped._replace(values=replace_matrix(grouped.values, matrix.compute()))
        group_indices = keys.find_normalized_key_indices(self._keys, grouped.keys)
        if len(unknown_keys := grouped.keys[group_indices == keys.NOT_FOUND]):
            first_key = next(keys.iterate_python_keys(unknown_keys))
            warnings.warn(
                f"{len(unknown_keys)} of the groups, such as {first_key!r}, were not in the fit", stacklevel=2
            )
        group_indices[~self._is_fitted[group_indices]] = keys.NOT_FOUND
        n_rows = len(grouped.order)
        out = np.full(n_rows, NO_LABEL, np.int32) if not needs_target(self.estimator_) else np.full(n_rows, np.nan)
        unseen = UnseenCategoryReporter()  # one warning for all groups
        with limit_threads(self.estimator_.n_threads):
            for start, stop in split_groups(
                grouped.offsets, MAX_COMPILED_GROUPS, MAX_BATCH_ELEMENTS // self.n_features_in_
            ):
                self._predict_batch(make_batch(grouped, start, stop), group_indices[start:stop], unseen, out)
        return out

    def _select_fitted_features(self, grouped: GroupedRows) -> GroupedRows:
        """Drop columns that are not features, such as weights and targets, and validate the remaining ones."""
        if self._feature_names and set(self._feature_names) < set(grouped.feature_names):
            values, feature_indices = (
                grouped.values,
                [grouped.feature_names.index(name) for name in self._feature_names],
            )
            values = values[self._feature_names] if get_column_names(values) else values[:, feature_indices]
            return grouped._replace(values=values, feature_names=self._feature_names)
        if grouped.feature_names and self._feature_names and grouped.feature_names != self._feature_names:
            raise ValueError(
                f"The columns of X must be those of the fit, in order: {', '.join(self._feature_names[:20])}"
            )
        check_column_order(grouped.column_labels, self._column_labels)
        if grouped.values.shape[1] != self.n_features_in_:
            raise ValueError(f"X has {grouped.values.shape[1]} features, but the models expect {self.n_features_in_}")
        return grouped

    def _predict_batch(
        self, batch: GroupBatch, groups: np.ndarray, unseen: UnseenCategoryReporter, out: np.ndarray
    ) -> None:
        """Write the predictions for `batch` to `out`. `groups` holds each group's model index, or `NOT_FOUND`."""
        is_pending = (groups != keys.NOT_FOUND) & (np.diff(batch.offsets) > 0)
        is_compiled = is_pending & (self._packed.n_steps[groups] > 0)
        if is_compiled.any() and not self._candidate_grid and get_dense_float_dtype(batch.values):
            compiled = np.where(is_compiled, groups, keys.NOT_FOUND)
            labels = kmeans.assign_group_labels(batch.values, batch.offsets, compiled, self._packed.centers)
            out[batch.row_indices] = labels
            is_pending[is_pending] = labels[batch.offsets[:-1][is_pending]] == NO_LABEL
        for index in np.flatnonzero(is_pending).tolist():
            group_rows = slice(*batch.offsets[index : index + 2].tolist())
            model = self._build_estimator(groups[index])
            set_unseen_reporter(model, unseen)
            with map_error_rows(batch.row_indices[group_rows]):
                out[batch.row_indices[group_rows]] = model.predict(
                    get_group_data(batch.values, group_rows, self._feature_names)
                )

    def _export_fits(self) -> dict[str, Any]:
        state: dict[str, Any] = {"order": self._order, "starts": self._offsets, "by": self.by_}
        optional_entries = {"column_labels": self._column_labels, "value_format": getattr(self, "value_format_", None)}
        state |= keys.export_keys(self._keys) | {key: value for key, value in optional_entries.items() if value}
        state["menu"] = self._candidate_grid and {
            "candidates": self._candidate_grid.candidates,
            "criterion": self._candidate_grid.criterion,
        }
        return state | dict(zip(PACKED_KEYS, self._packed, strict=True))

    @classmethod
    def _restore_fits(cls, estimator: Any, names: list[str], state: dict[str, Any]) -> Self:
        """Restore saved fits. The arrays are validated here, and a group's record when its estimator is built."""
        packed = PackedFits(*(np.asarray(state[name]) for name in PACKED_KEYS))
        group_keys, order, offsets = keys.restore_keys(state), np.asarray(state["order"]), np.asarray(state["starts"])
        column_labels = [str(label) for label in state.get("column_labels", ())]
        n_groups, candidate_grid = (
            len(group_keys),
            state["menu"] and gaussians.CandidateGrid(state["menu"]["candidates"], state["menu"]["criterion"]),
        )
        check_integer("the number of groups", n_groups, 1)
        counts = {"n_steps": packed.n_steps, "record_sizes": packed.record_sizes, "starts": np.diff(offsets)}
        for name, values in counts.items():
            if values.shape != (n_groups,) or values.dtype.kind != "i" or values.min() < 0:
                raise ValueError(f"{name} does not match the groups")
        is_valid = {
            "keys": group_keys.ndim == 1 and (group_keys[1:] > group_keys[:-1]).all(),
            "order": order.dtype.kind == "i" and np.array_equal(np.sort(order), np.arange(len(order))),
            "labels": packed.labels.shape == (offsets[-1],) and offsets[0] == 0 and offsets[-1] <= len(order),
            "histories": packed.histories.shape == (packed.n_steps.sum(),),
            "converged": packed.converged.shape == (n_groups,),
            "records": packed.records.shape == (packed.record_sizes.sum(),) and packed.records.dtype == np.uint8,
            "centres": packed.centers.ndim == 3
            and len(packed.centers) == n_groups
            and packed.centers.dtype in (np.float32, np.float64)
            and np.isfinite(packed.centers).all()
            and (packed.centers.size or candidate_grid or not packed.n_steps.any()),
            "details": packed.details.ndim == 2
            and len(packed.details) == n_groups
            and np.isfinite(packed.details).all()
            and (
                not candidate_grid
                or gaussians.are_details_valid(estimator, candidate_grid, packed.centers.shape[-1], packed.details)
            ),
            "columns": len(names) in (0, packed.centers.shape[-1]),
        }
        for name, is_consistent in is_valid.items():
            if not is_consistent:
                raise ValueError(f"{name} does not match the groups")
        fits = cls(estimator, group_keys, order, offsets, packed, names, column_labels, state["by"], candidate_grid)
        if "value_format" in state:
            fits.value_format_ = state["value_format"]
        return fits
