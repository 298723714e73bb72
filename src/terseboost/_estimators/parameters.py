"""Parameter constraints. A parameter name has the same meaning in every estimator."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np


class ParameterConstraint(NamedTuple):
    """A predicate on a parameter's value, and its description for error messages."""

    accepts: Callable[[Any], bool]
    description: str

    def __or__(self, other: "ParameterConstraint") -> "ParameterConstraint":
        return ParameterConstraint(
            lambda value: self.accepts(value) or other.accepts(value),
            f"{self.description} or {other.description}",
        )


def make_choice_constraint(*choices: str | None) -> ParameterConstraint:
    def is_valid(value: Any) -> bool:
        return isinstance(value, str | None) and value in choices

    return ParameterConstraint(is_valid, " or ".join(map(repr, choices)))


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def make_integer_constraint(minimum: int, maximum: float = math.inf) -> ParameterConstraint:
    limits = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
    return ParameterConstraint(
        lambda value: _is_integer(value) and minimum <= value <= maximum, f"an integer {limits}"
    )


def make_real_constraint(accepts: Callable[[Any], bool], description: str) -> ParameterConstraint:
    def is_real(value: Any) -> bool:
        return isinstance(value, numbers.Real) and not isinstance(value, bool)

    return ParameterConstraint(
        lambda value: is_real(value) and accepts(value), f"a number {description}"
    )


def make_type_constraint(types: Any, description: str) -> ParameterConstraint:
    return ParameterConstraint(lambda value: isinstance(value, types), description)


NONE = make_choice_constraint(None)
BOOLEAN = make_type_constraint(bool | np.bool_, "True or False")
_CV_SPLITS = ParameterConstraint(
    lambda cv: not isinstance(cv, str) and (hasattr(cv, "split") or isinstance(cv, Iterable)),
    "a scikit-learn splitter or a list of (train_indices, test_indices)",
)

CLASSIFICATION_LOSSES = make_choice_constraint("log", "exponential")
REGRESSION_LOSSES = make_choice_constraint("squared", "huber", "epsilon_insensitive")
_NON_NEGATIVE = make_real_constraint(lambda value: 0 <= value < math.inf, "of at least 0")

_SHARED_CONSTRAINTS = {
    "alpha": _NON_NEGATIVE | make_choice_constraint("auto"),
    "epsilon": _NON_NEGATIVE | make_choice_constraint("auto"),
    "max_features": make_integer_constraint(1) | NONE,
    "penalty": make_choice_constraint("l1", "l1/l2", "l1/linf", "l2"),
    "pos_label": make_type_constraint(str | numbers.Real | np.bool_, "a class label") | NONE,
    "power": make_real_constraint(
        lambda value: 1 < value < 2, "above 1 (Poisson) and below 2 (gamma)"
    ),
    "categorical_features": make_type_constraint(Iterable, "a list of column names or indices")
    | NONE,
    "class_weight": make_type_constraint(Mapping, "a dictionary from label to weight")
    | make_choice_constraint("balanced", None),
    "cv": make_integer_constraint(2) | _CV_SPLITS | NONE,
    "early_stopping": BOOLEAN,
    "learning_rate": make_real_constraint(lambda value: 0 < value < 2, "above 0 and below 2"),
    "max_bins": make_integer_constraint(2) | NONE,
    "n_estimators": make_integer_constraint(1),
    "n_iter_no_change": make_integer_constraint(1),
    "n_jobs": ParameterConstraint(
        lambda value: _is_integer(value) and value != 0, "an integer other than 0"
    )
    | NONE,
    "random_state": make_integer_constraint(0, 2**32 - 1)
    | make_type_constraint(np.random.RandomState, "a RandomState")
    | NONE,
    "validation_fraction": make_real_constraint(lambda value: 0 < value < 1, "between 0 and 1"),
    "verbose": BOOLEAN | make_integer_constraint(-1),
    "warm_start": BOOLEAN,
}


def check_parameters(
    parameters: Mapping[str, Any], constraints: Mapping[str, ParameterConstraint]
) -> None:
    """Raise ValueError for an invalid parameter. `constraints` overrides the shared constraints."""
    for name, value in parameters.items():
        constraint = constraints.get(name) or _SHARED_CONSTRAINTS.get(name)
        if constraint is not None and not constraint.accepts(value):
            raise ValueError(f"{name} must be {constraint.description}, but it is {value!r}.")
