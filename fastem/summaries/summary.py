"""The result of a model's `summary`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .columns import ColumnSummaries
from .layout import MAX_COLUMNS, make_summary_blocks
from .rendering import format_html, format_text

MAX_DISCRIMINATIVE_COLUMNS = 10  # listed per cluster


def convert_to_json_value(value: Any) -> Any:
    """Convert `value` recursively to JSON-compatible types, with None for NaN and infinity."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {name: convert_to_json_value(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(convert_to_json_value, value))
    return value if isinstance(value, int | str | None) else str(value)


@dataclass(repr=False, eq=False)
class Summary:
    """A description of a model's clusters on a dataset. It prints as text, and displays as HTML in a notebook.

    Attributes
    ----------
    fit : dict
        The model's name, the numbers of rows, columns and clusters, the inertia or the likelihood and criteria, and
        notes on anything that makes them unreliable.
    clusters : list of dict
        Each cluster's label, size, fraction of the rows and model-specific details. Noise comes last.
    """

    fit: dict[str, Any]
    clusters: list[dict[str, Any]]
    _column_summaries: ColumnSummaries

    def _build_dict(self, max_columns: int | None) -> dict[str, Any]:
        columns = self._column_summaries
        clusters = [
            cluster | {"set_apart_by": columns.find_discriminative_columns(k, MAX_DISCRIMINATIVE_COLUMNS)}
            for k, cluster in enumerate(self.clusters)
        ]
        described = list(map(columns.describe_column, columns.ranked_indices[:max_columns].tolist()))
        return convert_to_json_value(self.fit | {"clusters": clusters, "columns": described})

    def to_dict(self) -> dict[str, Any]:
        """Return all clusters and columns as built-in values that `json.dumps` accepts.

        Returns
        -------
        dict
            The entries of `fit`; "clusters", each with its discriminative columns as "set_apart_by"; and "columns",
            the most discriminative first. An unknown or infinite value is None.
        """
        return self._build_dict(None)

    def __repr__(self) -> str:
        return format_text(make_summary_blocks(self._build_dict(MAX_COLUMNS)))

    def _repr_html_(self) -> str:
        return format_html(make_summary_blocks(self._build_dict(MAX_COLUMNS)))
