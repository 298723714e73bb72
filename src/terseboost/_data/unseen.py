"""Warns about categories that did not occur in training."""

from collections.abc import Container
from typing import Any

from .schema import Schema
from .user_warnings import warn_caller


class UnseenCategoryCounter:
    """Counts unseen categories over the chunks of a table, to warn once per column."""

    def __init__(self) -> None:
        self._counts: dict[int, tuple[int, Any]] = {}  # feature -> (row count, example)

    def add(self, feature: int, n_rows: int, example: Any) -> None:
        previous_rows, example = self._counts.get(feature, (0, example))
        self._counts[feature] = previous_rows + n_rows, example

    def get_count(self, feature: int) -> int:
        """Return the number of rows that had an unseen category in `feature`."""
        return self._counts.get(feature, (0, None))[0]

    def warn(self, schema: Schema, features: Container[int]) -> None:
        """Emit a warning for each of `features` that had unseen categories."""
        for feature, (n_rows, example) in self._counts.items():
            if feature in features:
                noun = "rows" if n_rows > 1 else "row"
                warn_caller(
                    f"Column {schema.get_name(feature)!r} has {n_rows:,} {noun} with "
                    f"a category unseen during fit, such as {example!r}. It is treated as "
                    "missing. If that is unintended, check its spelling or refit."
                )
