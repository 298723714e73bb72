"""Serialising the teacher's state, so that an interrupted fit can resume."""

import zlib
from typing import Any

import numpy as np

from ..._kernels.terse.binned_data import COLUMN, KIND, N_BINS, NOMINAL, START, STOP
from .binned_model import count_conditions, get_condition_mask
from .boosting import BoostingHistory
from .subsampling import TrainingSubsample
from .teacher import TeacherState, ValidationPoint


def compute_fingerprint(subsample: TrainingSubsample) -> int:
    """Return a checksum of the rows, their targets, their weights and their folds."""
    checksum = 0
    for array in (
        *subsample.rows.binned_data,
        *subsample.row_data,
        subsample.sample_weight,
        subsample.training_weights,
        subsample.validation_weights,
    ):
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum


def serialize_state(state: TeacherState) -> dict[str, Any]:
    runs = [
        [run.terms.ravel(), run.coefficients.ravel(), run.category_bins, run.restart_column]
        for run in state.runs
    ]
    losses = [list(point) for point in state.losses]
    return {"runs": runs, "losses": losses, "moved_at": state.subsample_iteration}


def deserialize_state(
    record: dict[str, Any], initial_state: TeacherState, column_fields: np.ndarray
) -> TeacherState:
    """Validate every index: the record may come from a file, and kernels check no bounds."""
    try:
        losses = tuple(ValidationPoint(int(step), float(loss)) for step, loss in record["losses"])
        runs = tuple(
            _deserialize_run(run, empty_run, losses[-1].iteration, column_fields)
            for run, empty_run in zip(record["runs"], initial_state.runs, strict=True)
        )
        return TeacherState(runs, losses, abs(int(record["moved_at"])))
    except (KeyError, TypeError, ValueError, IndexError, OverflowError):
        raise ValueError(
            "The checkpoint in unfinished_ is damaged. Set warm_start=False."
        ) from None


def _deserialize_run(
    record: Any, empty_run: BoostingHistory, iteration_count: int, column_fields: np.ndarray
) -> BoostingHistory:
    terms, coefficients, category_bins, restart_column = record
    terms = np.array(terms, np.int32).reshape(iteration_count, *empty_run.terms.shape[1:])
    coefficients = np.array(coefficients, np.float32)
    coefficients = coefficients.reshape(iteration_count, *empty_run.coefficients.shape[1:])
    category_bins = np.array(category_bins, np.int32).ravel()
    conditions = terms[:, :-1][get_condition_mask(terms)]
    fields = column_fields[conditions[:, COLUMN]]
    limits = np.where(fields[:, KIND] == NOMINAL, len(category_bins), fields[:, N_BINS])
    sizes = count_conditions(terms)
    max_bin = column_fields[:, N_BINS].max(initial=0)
    is_valid = (
        np.all(conditions >= 0)
        and np.all((sizes >= 0) & (sizes < terms.shape[1]))
        and np.all((conditions[:, START] <= conditions[:, STOP]) & (conditions[:, STOP] <= limits))
        and np.all((category_bins >= 0) & (category_bins <= max_bin))
        and np.isfinite(coefficients).all()
        and -1 <= int(restart_column) < len(column_fields)
    )
    if not is_valid:
        raise ValueError
    return BoostingHistory(terms, coefficients, category_bins, int(restart_column))
