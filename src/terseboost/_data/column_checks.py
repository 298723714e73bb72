"""Detects training columns that are likely mistakes: free text and target leakage."""

import math

import numpy as np

from .._communicator import Communicator
from .columns import Column
from .dataset import Dataset
from .schema import Category, Outputs
from .table import get_feature_values

_MIN_FREE_TEXT_VALUES = 20
_MIN_FREE_TEXT_WORDS = 3
_MAX_CHECKED_VALUES = 1000
_MAX_LEAK_P_VALUE = 1e-6


def is_free_text(
    column: Column, categories: tuple[Category, ...], communicator: Communicator
) -> bool:
    """Return whether most rows have a value of their own, and most values have several words."""
    if len(categories) < _MIN_FREE_TEXT_VALUES:
        return False
    sample = categories[:: 1 + len(categories) // _MAX_CHECKED_VALUES]
    n_phrases = sum(len(str(value).split()) >= _MIN_FREE_TEXT_WORDS for value in sample)
    if 2 * n_phrases <= len(sample):
        return False
    return bool(2 * len(categories) > communicator.sum(column.count_non_missing()))


def warn_of_leakage(data: Dataset, outputs: Outputs) -> None:
    """Warn of each input that is present in only one class, if chance does not explain that.

    Every worker must call it.
    """
    if outputs.task not in ("binary", "multiclass"):
        return
    schema = data.table.schema
    features = sorted(
        feature for feature in schema.features_with_missing or () if feature < schema.n_inputs
    )
    repeat_counts = data.get_repeat_counts()
    n_classes = len(outputs.labels)
    present_counts = np.zeros((len(features), n_classes))
    for index, feature in enumerate(features):
        is_present = ~np.isnan(get_feature_values(data.table, [feature])[0])
        present_counts[index] = np.bincount(data.y, repeat_counts * is_present, n_classes)
    present_counts, class_counts = data.communicator.sum_each(
        present_counts, np.bincount(data.y, repeat_counts, n_classes)
    )
    for feature, counts in zip(features, present_counts, strict=True):
        if np.count_nonzero(counts) != 1:
            continue
        class_index = counts.argmax()
        n_rows = int(counts[class_index])
        log_p_value = n_rows * math.log(class_counts[class_index] / class_counts.sum())
        if log_p_value < math.log(_MAX_LEAK_P_VALUE):
            data.communicator.warn(
                f"Column {schema.get_name(feature)!r} has a value in {n_rows:,} rows, all of class "
                f"{outputs.labels.tolist()[class_index]!r}, so it probably leaks the target. "
                "Drop it unless it is known at the time of prediction.",
                UserWarning,
            )
