"""Forward selection among candidates that have a basis."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..._data.schema import DerivedFeature
from . import hyperparameters as hp
from .pilot import PilotModel
from .validation import is_significant, validate_bases


class Candidate(NamedTuple):
    feature: DerivedFeature
    basis: np.ndarray
    folds: np.ndarray  # the fold index of each row


def select_candidates(
    pilot: PilotModel,
    candidates: Sequence[Candidate],
    screened_count: int,
    min_relative_gain: float,
    max_count: int,
    is_redundant: Callable[[DerivedFeature, float, list[DerivedFeature]], bool],
) -> list[DerivedFeature]:
    """Add the best significant candidate to `pilot` until none is left, and return those added.

    `is_redundant(feature, gain, selected)` rejects a candidate.
    """
    selected: list[DerivedFeature] = []
    while candidates and len(selected) < max_count:
        all_evidence = validate_bases(
            pilot, [item.basis for item in candidates], [item.folds for item in candidates]
        )
        min_gain = min_relative_gain * pilot.reference_loss
        priorities = [
            evidence.gain * (hp.RATIO_DISCOUNT if candidate.feature.kind == "ratio" else 1)
            for candidate, evidence in zip(candidates, all_evidence, strict=True)
        ]
        # A weak candidate may become significant once a stronger one has removed variance.
        remaining = [
            index for index in np.argsort(priorities, kind="stable")[::-1] if priorities[index] > 0
        ]
        for index in remaining.copy():
            if not is_significant(all_evidence[index], min_gain, screened_count, hp.BASIS_MARGIN):
                continue
            remaining.remove(index)
            feature, basis, _ = candidates[index]
            if not is_redundant(feature, all_evidence[index].gain, selected):
                selected.append(feature)
                pilot.add_features([basis])
                break
        else:
            break
        candidates = [candidates[index] for index in remaining]
    return selected
