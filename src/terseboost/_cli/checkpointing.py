"""Checkpoints, time limits and Ctrl-C handling for the `fit` command."""

import copy
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from .._estimators.session import PROGRESS_CALLBACK
from .._io.training_input import TrainingData
from .._model.model import Model
from .console import print_diagnostic


class CheckpointOptions(NamedTuple):
    path: Path | None
    interval: float  # seconds
    time_limit: float | None  # seconds


class _TimeLimitReached(KeyboardInterrupt):
    """Subclasses KeyboardInterrupt, so that the estimator stores its partial model."""


def add_file_metadata(model: Model, training_data: TrainingData) -> Model:
    """Return `model` with what later commands need to read files like `training_data`."""
    model = training_data.store_notation(model)
    if model.baseline_hazard is None:
        return model
    event_column = training_data.targets.column_names[0]
    return replace(model, outputs=replace(model.outputs, names=(event_column,)))


def save_estimator(estimator: Any, training_data: TrainingData, path: Path) -> None:
    """Save `estimator` together with the file notation of `training_data`."""
    snapshot = copy.copy(estimator)  # the fit may still be running
    snapshot.model_ = add_file_metadata(estimator.model_, training_data)
    snapshot.save(path)


def fit_with_checkpoints(
    estimator: Any,
    training_data: TrainingData,
    validation_arguments: dict[str, Any],
    options: CheckpointOptions,
    output_path: Path,
) -> bool:
    """Fit `estimator`, and return whether the fit finished within `options.time_limit`."""
    start_time = time.monotonic()
    last_save_time = start_time

    def handle_progress(_step: int, _status: str, save_partial_model: Callable[[], None]) -> None:
        nonlocal last_save_time
        if options.time_limit is not None and time.monotonic() - start_time > options.time_limit:
            raise _TimeLimitReached
        if options.path is not None and time.monotonic() - last_save_time >= options.interval:
            save_partial_model()
            if hasattr(estimator, "model_"):
                save_estimator(estimator, training_data, options.path)
            last_save_time = time.monotonic()

    token = PROGRESS_CALLBACK.set(handle_progress)
    try:
        estimator.fit(
            training_data.X,
            training_data.y,
            training_data.weights,
            groups=training_data.groups,
            **validation_arguments,
        )
    except _TimeLimitReached:
        return False
    except (KeyboardInterrupt, ConnectionError):  # ConnectionError: the cluster failed
        if hasattr(estimator, "model_"):
            path = options.path or _find_unused_checkpoint_path(output_path)
            save_estimator(estimator, training_data, path)
            print_diagnostic(f"Interrupted. To continue, repeat the command with --resume {path}")
        raise
    finally:
        PROGRESS_CALLBACK.reset(token)
    return True


def _find_unused_checkpoint_path(output_path: Path) -> Path:
    path = output_path.with_suffix(f".unfinished{output_path.suffix}")
    while path.exists():
        path = path.with_suffix(f".again{output_path.suffix}")
    return path
