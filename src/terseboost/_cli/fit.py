"""The `fit` command."""

import contextlib
import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from sklearn.base import is_classifier

from .._data.columns import is_numeral
from .._estimators.loading import load
from .._extras import import_extra
from .._io.files import DataFile, open_data
from .._io.options import ReadOptions
from .._io.prediction_input import read_labelled
from .._io.targets import convert_to_rates
from .._io.training_input import ColumnRoles, TrainingData, assign_user_item_roles, read_training
from .checkpointing import (
    CheckpointOptions,
    add_file_metadata,
    fit_with_checkpoints,
    save_estimator,
)
from .column_table import print_column_table
from .console import check_output_path, print_diagnostic, print_json
from .fit_report import print_fit_result, summarize_validation_losses, warn_of_negative_predictions
from .holdout import split_test_rows
from .methods import (
    apply_model_options,
    apply_settings,
    get_task_for_loss,
    infer_task,
    make_estimator,
    parse_settings,
)
from .positive_class import describe_positive_class, find_label, print_positive_class
from .survival import to_survival_data, to_survival_target
from .validation_input import read_validation

_MAX_LISTED_NAMES = 10


class FitOptions(NamedTuple):
    method: str
    task: str
    settings: Sequence[str]
    resume_path: Path | None
    exposure_column: str | None
    is_survival: bool  # the targets are then the event and the time
    parameters: dict[str, Any]  # from the options that each set one
    positive: str | None
    threshold: float | None


class ClusterOptions(NamedTuple):
    scheduler: str | None
    n_workers: int | None


@contextlib.contextmanager
def _open_training_data(
    data_file: DataFile, roles: ColumnRoles, options: FitOptions, cluster: ClusterOptions
) -> Iterator[TrainingData]:
    """Yield the training data, read locally or on a cluster that stays connected until exit."""
    if not cluster.scheduler and not cluster.n_workers:
        if options.method == "matrix":
            roles = assign_user_item_roles(data_file, roles)
        training_data = read_training(data_file, roles)
        if options.exposure_column:
            training_data = training_data._replace(
                y=convert_to_rates(training_data.y, training_data.weights),
                exposure=options.exposure_column,
            )
        yield training_data
        return
    if cluster.scheduler and cluster.n_workers:
        raise ValueError("--scheduler and --workers are mutually exclusive. Pass only one.")
    if options.method == "matrix":
        raise ValueError("--method matrix runs on one machine. Remove --scheduler or --workers.")
    for module in "distributed", "cryptography":
        import_extra(module, "dask")
    from .cluster import connect_to_cluster, read_on_cluster

    with connect_to_cluster(cluster.scheduler, cluster.n_workers) as client:
        yield read_on_cluster(client, data_file, roles, options.exposure_column)


def _parse_test_fraction(test: str | None, cluster: ClusterOptions) -> float | None:
    """Return the value of --test as a fraction, or None if it names a file."""
    if test is None or not is_numeral(test) or Path(test).exists():
        return None
    if not 0 < float(test) < 1:
        raise ValueError(f"--test {test} is neither a file nor a fraction between 0 and 1.")
    if cluster.scheduler or cluster.n_workers:
        raise ValueError(f"--test {test} needs the rows on one machine. Pass a test file.")
    return float(test)


def _read_validation_arguments(
    path: Path | None, read_options: ReadOptions, training_data: TrainingData, options: FitOptions
) -> dict[str, Any]:
    """Return the estimator's arguments for the file of --validation, if there is one."""
    if path is None:
        return {}
    data = read_validation(open_data(path, read_options), training_data)
    y = to_survival_target(data.y) if options.is_survival else data.y
    return {"X_val": data.X, "y_val": y, "sample_weight_val": data.weights}


def run_fit(
    train_paths: Sequence[Path],
    test: str | None,
    validation_path: Path | None,
    output_path: Path,
    roles: ColumnRoles,
    options: FitOptions,
    checkpoint: CheckpointOptions,
    cluster: ClusterOptions,
    read_options: ReadOptions,
    as_json: bool,
) -> None:
    """Fit a model, save it to `output_path`, and print its size and metrics."""
    data_file = open_data(train_paths, read_options)
    test_fraction = _parse_test_fraction(test, cluster)
    test_path = Path(test) if test is not None and test_fraction is None else None
    for path in filter(None, [output_path, checkpoint.path]):
        check_output_path(path, [*data_file.paths, test_path, validation_path])
    test_file = None if test_path is None else open_data(test_path, read_options)
    test_data = None
    with _open_training_data(data_file, roles, options, cluster) as training_data:
        print_column_table(training_data, _describe_column_roles(training_data, options))
        estimator = _configure_estimator(training_data, options)
        validation_arguments = _read_validation_arguments(
            validation_path, read_options, training_data, options
        )
        if options.is_survival:
            training_data = to_survival_data(training_data)
        if test_fraction is not None:
            training_data, test_data = split_test_rows(estimator, training_data, test_fraction)
        start_time = time.perf_counter()
        finished = fit_with_checkpoints(
            estimator, training_data, validation_arguments, checkpoint, output_path
        )
        seconds = time.perf_counter() - start_time
        estimator.verbose = False
        estimator.warm_start = False
        if options.threshold is not None:
            estimator.set_threshold(options.threshold)
        save_estimator(estimator, training_data, output_path)

    model = estimator.model_
    print_positive_class(model, hint="" if options.positive else " (--positive overrides)")
    if model.offset_feature is not None and model.outputs.task == "binary":
        print_diagnostic(f"The offset is read as log odds of {model.outputs.labels.tolist()[1]!r}.")
    warn_of_negative_predictions(estimator, training_data)
    message = f"Saved {output_path}"
    if not finished:
        message += f". The time limit was reached; --resume {output_path} continues the fit."
    print_diagnostic(message)

    result = {
        "estimator": type(estimator).__name__,
        "task": "survival" if options.is_survival else model.outputs.task,
        **describe_positive_class(model),
        "rows": training_data.n_rows,
        "seconds": round(seconds, 3),
        "finished": finished,
        "size": estimator.size_._asdict(),
    }
    if finished and (validation := summarize_validation_losses(estimator)):
        result["validation"] = validation
    if test_file is not None:
        test_data = read_labelled(test_file, add_file_metadata(model, training_data))
    if test_data is not None:
        result["test"] = estimator.evaluate(test_data.X, test_data.y, test_data.weights)
    if as_json:
        print_json(result)
    else:
        print_fit_result(result, has_offset=model.offset_feature is not None)


def _describe_column_roles(training_data: TrainingData, options: FitOptions) -> dict[str, str]:
    """Return a note for the offset, event and time columns, and those with special values."""
    notes = {
        name: f"special values {', '.join(f'{value:.15g}' for value in values)}"
        for name, values in options.parameters.get("special_values", {}).items()
    }
    if offset_column := options.parameters.get("offset_feature"):
        notes[offset_column] = "offset"
    if options.is_survival:
        notes.update(zip(training_data.targets.column_names, ["event", "time"], strict=True))
    return notes


def _configure_estimator(training_data: TrainingData, options: FitOptions) -> Any:
    """Create the estimator, or load it for --resume, and set its parameters from `options`."""
    settings = parse_settings(options.settings)
    if options.resume_path is not None:
        estimator = load(options.resume_path)
        if "warm_start" not in estimator.get_params():
            raise ValueError(f"A {type(estimator).__name__} cannot be resumed. Remove --resume.")
        estimator.set_params(warm_start=True)
    else:
        task = _resolve_task(training_data, options, settings)
        targets = training_data.targets
        message = f"Task: {task} of {_format_names(targets.column_names, targets.num_columns)}"
        if options.task == "auto" and not options.is_survival:
            message += " (--task overrides)"
        print_diagnostic(message)
        estimator = make_estimator(options.method, task)
        if options.exposure_column and "loss" not in settings and "loss" in estimator.get_params():
            print_diagnostic("Loss: poisson, for a rate (--set loss=... overrides)")
            estimator.set_params(loss="poisson")
    apply_settings(estimator, {"verbose": True} | settings)
    apply_model_options(estimator, options.parameters)
    if options.positive is not None or options.threshold is not None:
        labels = _get_binary_labels(estimator, training_data.targets)
        if options.positive is not None:
            estimator.set_params(pos_label=find_label(options.positive, labels))
    return estimator


def _get_binary_labels(estimator: Any, targets: pa.Table) -> list[Any]:
    """Return the target's two classes. Checking them before the fit saves the user's time."""
    labels: list[Any] = targets.column(0).unique().to_pylist()
    if not is_classifier(estimator) or targets.num_columns > 1 or len(labels) != 2:
        raise ValueError("--positive and --threshold need one target column with two classes.")
    return labels


def _resolve_task(
    training_data: TrainingData, options: FitOptions, settings: dict[str, Any]
) -> str:
    """Return the task from --task, --exposure, the loss or the target values, in that order."""
    if options.exposure_column and options.task == "classification":
        raise ValueError("--exposure makes the target a rate. Remove --task classification.")
    if options.is_survival:
        return "survival"
    if options.task != "auto":
        return options.task
    if options.exposure_column:
        return "regression"
    task = get_task_for_loss(settings.get("loss"))
    return task or infer_task(training_data.targets, options.method)


def _format_names(names: Iterable[str], count: int) -> str:
    """Join the first few of `count` names, and append how many were omitted."""
    text = ", ".join(itertools.islice(names, _MAX_LISTED_NAMES))
    if count > _MAX_LISTED_NAMES:
        text += f" and {count - _MAX_LISTED_NAMES:,} more"
    return text
