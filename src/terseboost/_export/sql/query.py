"""Building a query as a chain of common table expressions (steps).

Databases limit the depth of an expression, so long ones are built over several steps.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence

_MAX_COLUMNS = 1660  # PostgreSQL allows 1,664 in a step
_MAX_COMPARISON_GROUP = 12
_MAX_SUM_GROUP = 100


class Query:
    """A chain of steps, each of which inherits the columns of the previous one.

    `fence` is an optimization fence, appended to every step.
    """

    def __init__(self, source: str, fence: str) -> None:
        self._source = source
        self._fence = fence
        self._steps: list[str] = []
        self._columns: list[str] = []

    def add_step(self, title: str, columns: Mapping[str, str]) -> None:
        """Add a step that defines or replaces `columns` from those of the previous step."""
        if not columns:
            return
        inherited = [name for name in self._columns if name not in columns]
        self._columns = [*inherited, *columns]
        name = f"terseboost_{len(self._steps) + 1}_{title}"
        lines = _format_aliases(columns.items())
        if inherited:
            lines.insert(0, ", ".join(inherited))
        self._steps.append(
            f"{name} AS ({self._format_select(lines, len(self._columns))}{self._fence})"
        )
        self._source = name

    def drop_columns(self, names: Iterable[str]) -> None:
        """Exclude columns from later steps' output. The next step can still read them."""
        dropped = set(names)
        self._columns = [name for name in self._columns if name not in dropped]

    def _format_select(self, lines: list[str], n_columns: int) -> str:
        if n_columns > _MAX_COLUMNS:
            raise ValueError(
                f"The query would need {n_columns:,} columns at once, and databases allow about "
                f"{_MAX_COLUMNS:,}. Fit with a lower max_features, or export fewer columns."
            )
        return "SELECT\n  " + ",\n  ".join(lines) + f"\nFROM {self._source}"

    def add_maximum(self, names: Sequence[str], result: str) -> None:
        """Add the column `result`, the maximum of the columns `names`. SQLite has no GREATEST."""
        for level in itertools.count():
            groups = [
                names[start : start + _MAX_COMPARISON_GROUP]
                for start in range(0, len(names), _MAX_COMPARISON_GROUP)
            ]
            if level > 0:
                self.drop_columns(names)
            if len(groups) > 1:
                names = [f"{result}_{level}_{index}" for index in range(len(groups))]
            else:
                names = [result]
            self.add_step("maximum", dict(zip(names, map(format_maximum, groups), strict=True)))
            if len(groups) == 1:
                return

    def render(self, columns: Sequence[tuple[str, str]]) -> str:
        """Return the full query, which selects the (name, expression) pairs in `columns`."""
        steps = ",\n".join(self._steps)
        return f"WITH\n{steps}\n{self._format_select(_format_aliases(columns), len(columns))}\n"


def _format_aliases(columns: Iterable[tuple[str, str]]) -> list[str]:
    return [name if value == name else f"{value} AS {name}" for name, value in columns]


def format_case(
    branches: Iterable[tuple[object, object]], otherwise: object, operand: str = ""
) -> str:
    """Format a searched CASE expression, or a simple CASE if `operand` is given."""
    clauses = " ".join(f"WHEN {test} THEN {value}" for test, value in branches)
    if not clauses:
        return str(otherwise)
    if operand:
        return f"CASE {operand} {clauses} ELSE {otherwise} END"
    return f"CASE {clauses} ELSE {otherwise} END"


def format_maximum(names: Sequence[str]) -> str:
    """Format the maximum of the columns `names` as a CASE expression."""
    branches = (
        (" AND ".join(f"{name} >= {other}" for other in names[index + 1 :]), name)
        for index, name in enumerate(names[:-1])
    )
    return format_case(branches, names[-1])


def format_sum(names: Sequence[str]) -> str:
    """Format the sum of the columns `names`, in groups to limit the expression depth."""
    groups = (
        names[start : start + _MAX_SUM_GROUP] for start in range(0, len(names), _MAX_SUM_GROUP)
    )
    return " + ".join(f"({' + '.join(group)})" for group in groups)
