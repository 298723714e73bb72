"""Export options and their validation."""

import re
from collections.abc import Sequence
from numbers import Integral
from typing import NamedTuple

from .._model.model import Model


class ExportOptions(NamedTuple):
    """The arguments of an estimator's `export`, which describes them."""

    table: str = "data"
    keep: Sequence[str] | str = ()
    dialect: str | None = None
    probabilities: bool = False
    reasons: int = 0
    prefix: str | None = None
    precision: str = "double"
    quote_names: bool = True
    # If the exported model is a scorecard's points: the classifier, which gives the reasons.
    scorecard_classifier: Model | None = None


_FORMAT_OF_OPTION = {
    "dialect": "sql", "reasons": "sql", "quote_names": "sql", "prefix": "c", "precision": "c",
}  # fmt: skip


def check_options(options: ExportOptions, to: str, model: Model) -> None:
    """Raise ValueError if an option is invalid or does not apply to the format `to`."""
    for name, required_format in _FORMAT_OF_OPTION.items():
        if to != required_format and getattr(options, name) != ExportOptions._field_defaults[name]:
            raise ValueError(
                f"{name} applies to {required_format.upper()} only, but the format is {to}."
            )
    if options.probabilities and model.outputs.task == "regression":
        raise ValueError(
            "A regression or a scorecard has no probabilities. Export it without them."
        )
    if not isinstance(options.reasons, Integral) or options.reasons < 0:
        raise ValueError(f"reasons must be a non-negative integer, but it is {options.reasons!r}.")
    if options.precision not in ("double", "float", "int"):
        raise ValueError(
            f"precision must be 'double', 'float' or 'int', but it is {options.precision!r}."
        )
    if options.prefix is not None and not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", options.prefix):
        raise ValueError(
            f"prefix must be a letter, then letters, digits or _, but it is {options.prefix!r}."
        )
