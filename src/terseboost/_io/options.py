"""The options and context that determine how a file is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from .._data.schema import Notation
from .._model.model import Model


class ReadOptions(NamedTuple):
    """User options. For None, the model's notation applies, or the value is inferred."""

    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    sheet: str | None = None
    zero_based: bool | None = None
    header: bool | None = None
    missing: Sequence[str] | None = None
    ignore_suffix: Sequence[str] | None = None
    percent_scale: str | None = None
    min_year: int | None = None


@dataclass(frozen=True)
class ReadContext:
    """The columns that a command expects or ignores, and the model that it reads for."""

    names: Sequence[str] = ()  # expected column names, which identify the header row
    ignored: Sequence[str] = ()
    model: Model | None = None
    has_targets: bool = True  # False in `predict`, where every data row needs an answer

    @property
    def notation(self) -> Notation:
        return Notation() if self.model is None else self.model.schema.notation

    @cached_property
    def _casefolded_names(self) -> set[str]:
        return {name.strip().casefold() for name in self.names}

    def filter_names(self, cells: Sequence[str]) -> set[str]:
        """Return the `cells` that are expected column names, ignoring letter case."""
        return {cell for cell in cells if cell.strip().casefold() in self._casefolded_names}

    def needs_column(self, name: str) -> bool:
        """Return whether the command uses the column `name`."""
        if name.casefold() in map(str.casefold, self.ignored):
            return False
        is_named = self.model is not None and self.model.schema.names is not None
        return not is_named or bool(self.filter_names([name]))
