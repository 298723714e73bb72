"""The options of `fit` that set a parameter of the estimator."""

from collections.abc import Sequence
from typing import Any

import click

from .option_groups import make_option_group

_MONOTONE_SIGNS = {"up": 1, "down": -1}
_INTERACTION_KEYWORDS = {"none": "no_interactions", "pairwise": "pairwise"}
OPTION_BY_PARAMETER = {
    "max_effects": "--max-effects",
    "max_conditions": "--max-conditions",
    "monotonic_cst": "--monotone",
    "interaction_cst": "--interactions",
    "min_samples_leaf": "--min-samples-leaf",
    "derived_features": "--derived-features",
    "special_values": "--special-values",
    "bin_edges": "--bin-edges",
    "offset_feature": "--offset",
    "effort": "--effort",
}


def parse_number_list(text: str, option: str) -> list[float]:
    """Parse comma-separated numbers. `option` is for the error message."""
    try:
        return [float(item) for item in text.split(",")]
    except ValueError:
        raise ValueError(f"{option} needs numbers such as 1,5,10, but it has {text!r}.") from None


def _parse_numbers_by_column(arguments: Sequence[str], option: str) -> dict[str, list[float]]:
    numbers: dict[str, list[float]] = {}
    for argument in arguments:
        name, _, text = (part.strip() for part in argument.rpartition("="))
        if not name:
            raise ValueError(f"{option} {argument} is not COL=NUMBERS, such as age=18,65.")
        numbers.setdefault(name, []).extend(parse_number_list(text, f"{option} {name}"))
    return numbers


def _parse_monotone_constraints(arguments: Sequence[str]) -> dict[str, int]:
    constraints: dict[str, int] = {}
    for argument in arguments:
        name, _, direction = (part.strip() for part in argument.rpartition("="))
        if not name or (sign := _MONOTONE_SIGNS.get(direction.lower())) is None:
            raise ValueError(f"--monotone {argument} is not COL=up or COL=down.")
        if constraints.setdefault(name, sign) != sign:
            raise ValueError(f"--monotone has {name!r} both up and down. Choose one.")
    return constraints


def _split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _parse_interactions(arguments: Sequence[str]) -> str | list[list[str]]:
    if len(arguments) == 1 and arguments[0] in _INTERACTION_KEYWORDS:
        return _INTERACTION_KEYWORDS[arguments[0]]
    return list(map(_split_names, arguments))


_OPTIONS = (
    click.option(
        "--max-effects",
        type=click.IntRange(min=1),
        metavar="N",
        help="The maximum number of main and pair effects, to read.",
    ),
    click.option(
        "--max-conditions",
        type=click.IntRange(min=1),
        metavar="N",
        help="The maximum number of conditions, to ship.",
    ),
    click.option(
        "--monotone",
        multiple=True,
        metavar="COL=up|down",
        help="A monotonic constraint. Repeatable.",
    ),
    click.option(
        "--interactions",
        multiple=True,
        metavar="none|pairwise|COLS",
        help="Limit interactions. COLS, such as age,bmi, may interact; it is repeatable.",
    ),
    click.option(
        "--min-samples-leaf",
        type=click.IntRange(min=1),
        metavar="N",
        help="The fewest rows that a term may single out.",
    ),
    click.option(
        "--derived-features",
        metavar="KINDS",
        help="none, or some of calendar,difference,sum,ratio,cross. [default: auto]",
    ),
    click.option(
        "--special-values",
        multiple=True,
        metavar="COL=NUMBERS",
        help="Numbers that are codes: late=96,98. Repeatable.",
    ),
    click.option(
        "--bin-edges",
        multiple=True,
        metavar="COL=NUMBERS",
        help="A column's only thresholds: age=25,65. Repeatable.",
    ),
    click.option("--offset", metavar="COL", help="A column that is added to the score as it is."),
    click.option(
        "--effort",
        type=click.Choice(["full", "quick"]),
        help="quick trades accuracy for time. [default: full]",
    ),
)


def _build_parameters(
    *,
    max_effects: int | None = None,
    max_conditions: int | None = None,
    monotone: Sequence[str] = (),
    interactions: Sequence[str] = (),
    min_samples_leaf: int | None = None,
    derived_features: str | None = None,
    special_values: Sequence[str] = (),
    bin_edges: Sequence[str] = (),
    offset: str | None = None,
    effort: str | None = None,
) -> dict[str, Any]:
    """Return the estimator's parameters for the options that are given."""
    candidates = {
        "max_effects": max_effects,
        "max_conditions": max_conditions,
        "monotonic_cst": _parse_monotone_constraints(monotone),
        "interaction_cst": _parse_interactions(interactions),
        "min_samples_leaf": min_samples_leaf,
        "special_values": _parse_numbers_by_column(special_values, "--special-values"),
        "bin_edges": _parse_numbers_by_column(bin_edges, "--bin-edges"),
        "offset_feature": offset,
        "effort": effort,
    }
    parameters: dict[str, Any] = {name: value for name, value in candidates.items() if value}
    if derived_features is not None:
        keywords = {"auto": "auto", "none": None}
        parameters["derived_features"] = keywords.get(
            derived_features, _split_names(derived_features)
        )
    return parameters


add_model_options = make_option_group("parameters", _OPTIONS, _build_parameters)
