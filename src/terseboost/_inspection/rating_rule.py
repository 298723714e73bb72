"""The instructions that a workbook of rating tables prints."""

import numpy as np

from .._data.schema import Schema
from .._model.model import Model
from .condition_formatting import is_multiplicative
from .effect import get_positive_sign
from .effect_tables import get_effect_header

_ROW_RULE = (
    'The sheet "Effects" lists a sheet for each effect, and its features. In each, find the one '
    'row that fits the case. A row of kind "category" or "special" fits the value in "equals", and '
    'takes precedence. A row of kind "interval" fits a number from "at least" up to but not '
    'including "below"; an empty bound is no bound. The row of kind "missing" fits a missing '
    "value or an unlisted category. In a pair's sheet, the columns that end in 1 are for its first "
    "feature and those that end in 2 for its second, and both must fit."
)
_VALUE_RULE = (
    'The sheet "Features" defines derived features, and lists numbers that count as missing. A '
    "special value counts as missing in a derived feature. False is 0 and true is 1. A date is its "
    "seconds since 1970-01-01 00:00 UTC, and a duration is in seconds."
)
_EVIDENCE_RULE = (
    'The columns from "rows" on are evidence, and no part of the calculation. Exposure is the sum '
    "of the sample weights. Categories with equal effects form a group, whose first row has the "
    "whole group's evidence. A band is for the mean effect in the range."
)
_CALENDAR_PARTS = {
    "hour": "hour (0 to 23)",
    "day_of_week": "day of the week",
    "day_of_month": "day of the month (from 1)",
    "month": "month (1 to 12)",
    "day_of_year": "day of the year (from 1)",
}


def describe_rating_rule(model: Model) -> list[str]:
    """Return the paragraphs that say how to compute a prediction from the workbook."""
    header = get_effect_header(model)
    slope_rule = (
        'Where a row has an "origin", let t = (value - origin) / unit, and otherwise t = 0; a pair '
        "has t1 and t2. "
    )
    if is_multiplicative(model):
        slope_rule += (
            f'The row gives "{header}", times each column "{header} per ..." raised to the power '
            f'that its header names. For example, "{header} per t" is raised to the power t.'
        )
        total_rule = 'The total is the value in the sheet "Base" times what each effect gives'
    else:
        slope_rule += (
            f'The row gives "{header}", plus each column "{header} per ..." times the quantity '
            f'that its header names. For example, "{header} per t" is multiplied by t.'
        )
        total_rule = 'The total is the value in the sheet "Base" plus what each effect gives'
    if model.offset_feature is not None:
        name = model.schema.get_name(model.offset_feature)
        if is_multiplicative(model):
            total_rule += f", times exp({name})"
        else:
            total_rule += f", {'plus' if get_positive_sign(model) > 0 else 'minus'} {name}"
    total_rule += "."
    if model.outputs.count > 1:
        total_rule += ' Each output has its own total, from the rows with its name in "output".'
    steps = [_VALUE_RULE, _ROW_RULE, slope_rule, total_rule, _describe_prediction(model)]
    return [*(f"{number}. {step}" for number, step in enumerate(steps, 1)), _EVIDENCE_RULE]


def _describe_prediction(model: Model) -> str:
    outputs = model.outputs
    link = model.link
    if model.baseline_hazard is not None:
        return (
            "The prediction is ln(total). The probability of survival to a time is "
            'exp(-total * H), with H from the last row of the sheet "Baseline hazard" that is not '
            "later, or else 0."
        )
    if link.kind == "quantile":
        text = "The prediction is the total, or an earlier output's total if that is higher"
        if np.isfinite(link.minimum):
            text += f", and at least {link.minimum!r}"
        if np.isfinite(link.maximum):
            text += f", and at most {link.maximum!r}"
        return f"{text}."
    if outputs.task == "regression":
        return "The prediction is the total."
    log_odds = "total"
    if link.scale != 1 or link.offset:
        offset = float(get_positive_sign(model) * link.offset + 0.0)
        log_odds = f"({float(link.scale)!r} * total + {offset!r})"
    logistic = f"1 / (1 + exp(-{log_odds}))"
    if outputs.task == "multiclass":
        weight = f"exp({log_odds})" if link.kind == "softmax" else logistic
        return (
            f"The class with the highest total is predicted. A class's probability is {weight}, "
            "divided by the sum of that over all classes."
        )
    if outputs.task == "multilabel":
        return f"A label's probability is {logistic}. It is predicted if its total is above 0."
    labels = outputs.labels.tolist()
    condition = "the total is above 0" if outputs.positive_index else "the total is at least 0"
    if outputs.threshold is not None:
        condition = f"that probability is at least {outputs.threshold!r}"
    return (
        f"The probability of {labels[outputs.positive_index]!r} is {logistic}. It is predicted if "
        f"{condition}, and otherwise {labels[1 - outputs.positive_index]!r} is."
    )


def describe_derived_feature(schema: Schema, feature: int) -> str:
    """Return how `feature` is computed from the input columns."""
    derived = schema.get_derived(feature)
    if derived is None:
        return "input column"
    first, *others = (f"[{schema.get_name(index)}]" for index in derived.inputs)
    if derived.part is not None:
        return (
            f"The {_CALENDAR_PARTS[derived.part]} of {first} at UTC{derived.utc_offset / 3600:+g}"
        )
    formulas = {
        "difference": f"{first} - {others[0]}",
        "sum": f"{first} + {others[0]}",
        "ratio": f"{first} / {others[0]}, or missing where {others[0]} is 0",
        "cross": f'The categories of {first} and {others[0]}, joined by " × "',
    }
    return formulas[derived.kind]
