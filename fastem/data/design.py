"""The design matrix of a regression: X, with indicators in place of each categorical column."""

from dataclasses import dataclass

import numpy as np

from ..io.categories import ColumnCategories, get_category_codes
from .chunk import Chunk
from .derived import replace_columns
from .schema import InputSchema
lazy from .covariates import TableEncoding


class DummyCoding:
    """Converts between the encoded columns of X and the design. `categories` has None for each numeric column."""

    def __init__(self, categories: ColumnCategories) -> None:
        self._codes = [None if values is None else get_category_codes(values) for values in categories]
        self._ends = np.cumsum([1 if codes is None else len(codes) - 1 for codes in self._codes])
        self.width = int(self._ends[-1])

    def expand_rows(self, X: np.ndarray) -> np.ndarray:
        """Return the design, followed by any further columns of `X`. A missing category has NaN in all indicators."""
        blocks = [
            column if codes is None else np.where(np.isnan(column)[:, None], np.nan, column[:, None] == codes[1:])
            for column, codes in zip(X.T, self._codes, strict=False)
        ]
        return np.column_stack([*blocks, X[:, len(blocks) :]]).astype(np.float64, copy=False)

    def expand_chunk(self, chunk: Chunk) -> Chunk:
        return replace_columns(chunk, "design", lambda: self.expand_rows(chunk.X), chunk.labels)

    def _compute_probabilities(self, design: np.ndarray) -> list[np.ndarray]:
        """Split `design` by column of X, and prepend the first category's value to each block of indicators."""
        return [
            block if codes is None else np.column_stack([1 - block.sum(1), block])
            for block, codes in zip(np.split(design, self._ends, 1), self._codes, strict=False)
        ]

    def collapse_rows(self, design: np.ndarray) -> np.ndarray:
        """Return the columns of X for the rows of `design`, with the category whose indicator is largest."""
        blocks = zip(self._compute_probabilities(design), self._codes, strict=True)
        return np.column_stack([block if codes is None else codes[block.argmax(1)] for block, codes in blocks])

    def draw_categories(self, design: np.ndarray, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Like `collapse_rows`, with random categories whose probabilities are the design's `means`, (width,)."""
        X = self.collapse_rows(design)
        for j, (block, codes) in enumerate(zip(self._compute_probabilities(means[None]), self._codes, strict=True)):
            if codes is not None:
                X[:, j] = rng.choice(codes, len(X), p=block[0].clip(0) / block.clip(0).sum())
        return X


@dataclass(frozen=True, eq=False)
class DesignSchema(InputSchema):
    """The schema of a regression. Its opened sources, and so its summaries and plots, have the design's columns."""

    def get_column_labels(self) -> list[str]:
        *labels, target = super().get_column_labels()
        if self.categories:
            labels = TableEncoding("X", labels, self.categories).get_indicator_names()
        return [*labels, target]

    def get_categories_by_column(self) -> dict[int, np.ndarray]:
        return {}
