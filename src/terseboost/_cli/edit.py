"""The `edit` command."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._data.columns import is_numeral
from .._data.schema import Schema
from .._estimators.editing import EditableEstimator
from .._estimators.loading import load
from .._estimators.positive_class import replace_threshold
from .._model.editing import find_rule_feature
from .console import check_output_path, print_diagnostic
from .labelled_file import LabelledFile
from .positive_class import print_positive_class

_CONDITION = re.compile(r"(.+?)(>=|<=|!=|[<>=]| not in | in | is | rises from | falls from )(.+)")
_SET_ITEM = re.compile(r"""\s*(?:'([^']*)'|"([^"]*)"|([^,]+))""")
_CATEGORY_OPERATOR_KEYS = {"=": "in", "in": "in", "!=": "not_in", "not in": "not_in"}
_NUMERIC_IS_PREDICATES: dict[str, dict[str, Any]] = {
    "true": {"at_least": 0.5},
    "false": {"below": 0.5},
    "present": {"at_least": -math.inf},
    "missing": {"below": -math.inf, "missing": True},
}
_SYNTAX_HELP = (
    "Join conditions with 'and': COL >= 30, COL < 50, COL = a, COL != a, COL in {a, b}, "
    "COL not in {a, b}, COL is true, COL is missing, COL rises from 18 to 64, COL falls from 64 "
    "to 18. Or pass a JSON list of conditions, as in a model file."
)


def run_edit(
    model_path: Path,
    output_path: Path,
    dropped_terms: Sequence[int],
    added_rules: Sequence[str],
    refit_file: LabelledFile,
    threshold: float | None,
) -> None:
    """Drop terms, add rules, refit the weights and set the threshold, and save the result."""
    check_output_path(output_path, [model_path, refit_file.path])
    estimator = load(model_path)
    edits_terms = bool(dropped_terms or added_rules or refit_file.path)
    if edits_terms and not isinstance(estimator, EditableEstimator):
        raise ValueError(
            f"Only Terse models can be edited, but {model_path} is a {type(estimator).__name__}."
        )
    if not edits_terms and threshold is None:
        raise ValueError("No edit was requested. Pass --drop, --add, --refit or --threshold.")
    previous_edit_count = len(estimator.model_.edits)
    if dropped_terms:
        estimator = estimator.without_terms(dropped_terms)
    for rule in added_rules:
        estimator = estimator.with_rule(_parse_rule(rule, estimator.model_.schema))
    data = refit_file.read(estimator.model_, for_refit=True)
    if refit_file.path is not None:
        estimator = estimator.refit(data.X, data.y, data.weights)
    elif added_rules:
        print_diagnostic("A new rule has weight 0 until --refit FILE fits the weights.")
    model = estimator.model_
    changes = list(model.edits[previous_edit_count:])
    if threshold is not None:
        estimator._set_model(replace(model, outputs=replace_threshold(model.outputs, threshold)))
        changes.append("set the threshold")
        print_positive_class(estimator.model_)
    estimator.save(output_path)
    print_diagnostic(f"Saved {output_path}: {'; '.join(changes)}.")


def _parse_rule(rule: str, schema: Schema) -> Any:
    """Parse a value of --add: conditions joined by "and", or a JSON list."""
    if not rule.lstrip().startswith("["):
        return [_parse_condition(text, schema) for text in rule.split(" and ")]
    try:
        return json.loads(rule)
    except json.JSONDecodeError as error:
        raise ValueError(f"--add {rule} is not valid JSON: {error}.") from None


def _parse_condition(text: str, schema: Schema) -> dict[str, Any]:
    """Parse a condition in the syntax of `show` into the dictionary that `with_rule` takes."""
    if (match := _CONDITION.fullmatch(text)) is not None:
        name, operator, operand = (group.strip() for group in match.groups())
        feature = find_rule_feature(name, schema)
        if operator in _CATEGORY_OPERATOR_KEYS:  # such as "late = 96", for a special value
            feature = schema.code_features.get(feature, feature)
        if feature in schema.categories:
            predicate = _parse_category_predicate(operator, operand, schema.categories[feature])
        else:
            predicate = _parse_numeric_predicate(operator, operand)
        if predicate:
            return {"feature": feature} | predicate
    raise ValueError(f"Cannot read the condition {text.strip()!r}. {_SYNTAX_HELP}")


def _parse_category_predicate(
    operator: str, operand: str, categories: Sequence[Any]
) -> dict[str, Any] | None:
    if operator == "is":
        return {"missing": {"not_in": categories}, "present": {"in": categories}}.get(operand)
    if operator not in _CATEGORY_OPERATOR_KEYS:
        return None
    category_by_text = {str(category): category for category in categories}
    items = ("".join(groups).strip() for groups in _SET_ITEM.findall(operand.strip("{}")))
    return {_CATEGORY_OPERATOR_KEYS[operator]: [category_by_text.get(item, item) for item in items]}


def _parse_numeric_predicate(operator: str, operand: str) -> dict[str, Any] | None:
    if operator == ">=":
        return {"at_least": _parse_threshold(operand)}
    if operator == "<":
        return {"below": _parse_threshold(operand)}
    if operator == "is":
        return _NUMERIC_IS_PREDICATES.get(operand.lower())
    endpoints = [_parse_threshold(text) for text in operand.split(" to ")]
    if operator == "rises from":
        return {"rises": endpoints}
    if operator == "falls from":
        return {"falls": endpoints[::-1]}
    return None


def _parse_threshold(text: str) -> float | str:
    """Parse a number with optional thousands separators. Other text, such as a date, is kept."""
    numeral = re.sub(r",(?=\d{3}\b)", "", text)
    return float(numeral) if is_numeral(numeral) else text
