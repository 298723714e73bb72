"""Build an estimator from `--method`, `--task`, `--set` and the options of single parameters."""

import ast
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .._estimators.adaboost import AdaBoostMHClassifier
from .._estimators.matrix import MatrixBoostClassifier, MatrixBoostRegressor
from .._estimators.sparse import SparseBoostClassifier, SparseBoostRegressor
from .._estimators.survival import TerseSurvival
from .._estimators.terse import TerseClassifier, TerseRegressor
from .._losses.functions import LOSS_FUNCTIONS
from .model_options import OPTION_BY_PARAMETER

_ESTIMATOR_CLASSES: dict[str, dict[str, Any]] = {
    "terse": {
        "classification": TerseClassifier,
        "regression": TerseRegressor,
        "survival": TerseSurvival,
    },
    "adaboost": {"classification": AdaBoostMHClassifier},
    "sparse": {"classification": SparseBoostClassifier, "regression": SparseBoostRegressor},
    "matrix": {"classification": MatrixBoostClassifier, "regression": MatrixBoostRegressor},
}
_KEYWORD_VALUES = {"true": True, "false": False, "none": None, "null": None}
_MAX_NUMBERED_CLASSES = 60  # for integer labels that count up from 0 or 1
_MAX_OTHER_INTEGER_CLASSES = 10


def infer_task(y: pa.Table, method: str) -> str:
    """Return "classification" if every column of `y` holds class labels, else "regression".

    Class labels are text, booleans, at most two distinct numbers, or a few repeated integers.
    """

    def has_class_labels(column: Any) -> bool:
        if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
            return True
        distinct = pc.unique(column).drop_null()
        if len(distinct) <= 2:
            return True
        if method == "matrix" or y.num_columns > 1 or pa.types.is_floating(column.type):
            return False
        minimum = pc.min(distinct).as_py()
        maximum = pc.max(distinct).as_py()
        is_numbered = minimum in (0, 1) and maximum <= len(distinct)
        max_classes = _MAX_NUMBERED_CLASSES if is_numbered else _MAX_OTHER_INTEGER_CLASSES
        return bool(len(distinct) <= min(max_classes, len(column) / 3))

    if "regression" not in _ESTIMATOR_CLASSES[method] or all(map(has_class_labels, y.columns)):
        return "classification"
    return "regression"


def make_estimator(method: str, task: str) -> Any:
    if task not in _ESTIMATOR_CLASSES[method]:
        methods = " or ".join(name for name, tasks in _ESTIMATOR_CLASSES.items() if task in tasks)
        raise ValueError(f"--method {method} does not support {task}. Use --method {methods}.")
    return _ESTIMATOR_CLASSES[method][task]()


def get_task_for_loss(loss_name: Any) -> str | None:
    for loss in LOSS_FUNCTIONS:
        if loss.name == loss_name:
            return "regression" if "regression" in loss.tasks else "classification"
    return None


def parse_settings(settings: Sequence[str]) -> dict[str, Any]:
    """Parse the NAME=VALUE arguments of `--set` into estimator parameters."""
    parameters = {}
    for setting in settings:
        name, separator, text = (part.strip() for part in setting.partition("="))
        if not separator:
            raise ValueError(f"--set {setting} is not NAME=VALUE, such as max_terms=20.")
        parameters[name.replace("-", "_")] = _parse_value(text)
    return parameters


def apply_settings(estimator: Any, settings: dict[str, Any]) -> None:
    valid_names = estimator.get_params()
    if unknown := [name for name in settings if name not in valid_names]:
        raise ValueError(
            f"--set {unknown[0]} is not a parameter of {type(estimator).__name__}: "
            f"{', '.join(valid_names)}."
        )
    estimator.set_params(**settings)


def apply_model_options(estimator: Any, parameters: dict[str, Any]) -> None:
    """Set the `parameters` that have options of their own."""
    valid_names = estimator.get_params()
    if unsupported := [name for name in parameters if name not in valid_names]:
        raise ValueError(
            f"{type(estimator).__name__} does not support {OPTION_BY_PARAMETER[unsupported[0]]}. "
            "Use --method terse."
        )
    estimator.set_params(**parameters)


def _parse_value(text: str) -> Any:
    """Parse a Python literal or a case-insensitive keyword. Other text is returned unchanged."""
    if text.lower() in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return text
