"""The search for crosses: pairs of categories that matter together."""

import itertools

import numpy as np

from ..._data.dataset import Dataset
from ..._data.schema import DerivedFeature, Schema
from ..._data.table import get_feature_values
from . import hyperparameters as hp
from .basis import build_indicators
from .parameters import SearchConstraints
from .pilot import PilotModel
from .validation import Evidence, assign_row_folds, is_significant, summarize_predictions


def _combine_codes(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return a code for each pair. It is 0 if an input is missing or the pair does not recur."""
    pairs = (left * (right.max() + 1) + right) * (left > 0) * (right > 0)
    _, codes, counts = np.unique(pairs, return_inverse=True, return_counts=True)
    return np.where((counts[codes] > 1) & (pairs > 0), codes + 1, 0)


class _CrossValidator:
    """Refits the effects of the crosses' inputs without each fold.

    With thousands of rare categories the pilot overfits, so its own residuals would hide a cross.
    """

    def __init__(
        self, pilot: PilotModel, columns: dict[int, np.ndarray], inputs: list[int]
    ) -> None:
        self._fold_masks = build_indicators(assign_row_folds(pilot.n_rows), hp.FOLD_COUNT)
        indices = [list(columns).index(feature) for feature in inputs]
        self._losses = [output.loss for output in pilot.outputs]
        self._models = [
            [output.refit_categories(indices, 1 - mask) for mask in self._fold_masks]
            for output in pilot.outputs
        ]
        self._update_held_out_derivatives()

    def _update_held_out_derivatives(self) -> None:
        self._held_out_derivatives = [
            loss.compute_derivatives(
                (self._fold_masks * [model.scores for model in models]).sum(axis=0)
            )
            for loss, models in zip(self._losses, self._models, strict=True)
        ]

    def add_column(self, codes: np.ndarray) -> None:
        for model in itertools.chain(*self._models):
            model.add_categories([codes])
        self._update_held_out_derivatives()

    def validate(self, codes: np.ndarray) -> Evidence:
        """Cross-validate a constant for each code as an addition to the models."""
        predictions = []
        for models in self._models:
            changes = np.empty(len(codes))
            for fold, model in enumerate(models):
                rows = slice(fold, None, hp.FOLD_COUNT)
                changes[rows] = model.compute_category_step(codes, 0.0)[codes[rows]]
            predictions.append(changes)
        return summarize_predictions(self._held_out_derivatives, predictions)


def find_crosses(
    pilot: PilotModel,
    columns: dict[int, np.ndarray],
    schema: Schema,
    constraints: SearchConstraints,
    effort: hp.SearchEffort,
) -> list[DerivedFeature]:
    """Return the useful crosses of the pilot's categorical `columns`, without their `values`."""
    inputs = [
        feature
        for feature in columns
        if feature < schema.n_inputs and len(schema.categories[feature]) >= hp.MIN_CROSS_CATEGORIES
    ]
    pairs = itertools.combinations(inputs[: effort.cross_column_count], 2)
    candidates = {
        feature: _combine_codes(*(columns[index] for index in feature.inputs))
        for feature in (DerivedFeature("cross", pair) for pair in pairs)
        if constraints.allows(feature)
    }
    if not candidates:
        return []
    candidate_count = len(candidates)
    validator = _CrossValidator(pilot, columns, inputs)
    selected: list[DerivedFeature] = []
    while candidates and len(selected) < effort.max_crosses:
        # The pilot shrinks a category's effect, and a cross must not get credit for the rest.
        input_gains = {
            index: validator.validate(columns[index]).gain
            for index in {index for feature in candidates for index in feature.inputs}
        }
        gains = {}
        for feature, codes in candidates.items():
            evidence = validator.validate(codes)
            input_gain = max(input_gains[index] for index in feature.inputs)
            min_gain = hp.MIN_CROSS_GAIN * pilot.reference_loss + input_gain
            if is_significant(evidence, min_gain, candidate_count, hp.CROSS_MARGIN):
                gains[feature] = evidence.gain - input_gain
        if not gains:
            break
        best = max(gains, key=gains.__getitem__)
        selected.append(best)
        validator.add_column(candidates[best])
        candidates = {feature: candidates[feature] for feature in gains if feature != best}
    return selected


def add_cross_values(cross: DerivedFeature, data: Dataset) -> DerivedFeature:
    """List the pairs of codes that recur in all workers' rows. Other pairs will be missing.

    A pair that occurs once could only memorise its row, and new rows have many such pairs.
    """
    left, right = get_feature_values(data.table, cross.inputs)
    right_count = len(data.table.schema.categories[cross.inputs[1]])
    keys = left * right_count + right
    is_present = ~np.isnan(keys)
    local_keys, inverse = np.unique(keys[is_present].astype(np.int64), return_inverse=True)
    local_weights = np.bincount(inverse, data.weights[is_present])
    all_keys, inverse = np.unique(
        np.concatenate(data.communicator.gather(local_keys)), return_inverse=True
    )
    weights = np.bincount(inverse, np.concatenate(data.communicator.gather(local_weights)))
    weights = weights.astype(np.float32)  # hides the order of summation
    heaviest = np.argsort(-weights, kind="stable")[: hp.MAX_CROSS_VALUES]
    kept_keys = np.sort(all_keys[heaviest[weights[heaviest] >= hp.MIN_CROSS_VALUE_WEIGHT]])
    return cross._replace(values=tuple(divmod(key, right_count) for key in kept_keys.tolist()))
