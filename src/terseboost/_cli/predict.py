"""The `predict` command."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._data.schema import Outputs
from .._files import open_atomic
from .._inspection.reasons import find_reasons, resolve_direction
from .._io.files import open_data
from .._io.options import ReadOptions
from .._io.prediction_input import read_parts
from .._model.link import compute_class_probabilities, compute_predictions, predict_with_threshold
from .._model.reader import read_model
from .._threads import Threads
from .console import check_output_path
from .import_blocking import block_import
from .positive_class import override_positive_class, print_positive_class
from .prediction_output import select_writer


def run_predict(
    model_path: Path,
    data_path: Path,
    output_path: Path | None,
    include_probabilities: bool,
    threshold: float | None,
    n_reasons: int,
    toward: str | None,
    passthrough_columns: Sequence[str],
    read_options: ReadOptions,
    as_json: bool,
    positive: str | None = None,
    times: Sequence[float] | None = None,
) -> None:
    """Stream a prediction for each row of `data_path`, in the format of `output_path`."""
    model = override_positive_class(read_model(model_path)[0], positive)
    file = open_data(data_path, read_options)
    check_output_path(output_path, [model_path, *file.paths])
    write_batches = select_writer(output_path, as_json)
    outputs = model.outputs
    hazard = model.baseline_hazard
    if include_probabilities and outputs.task == "regression":
        raise ValueError("--probabilities is not available for a regression model.")
    if toward is not None and not n_reasons:
        raise ValueError("--toward has no effect alone. Add --reasons N.")
    if times and hazard is None:
        raise ValueError("--times needs a survival model.")
    header = [*passthrough_columns, *_make_header(outputs, include_probabilities, times, n_reasons)]
    direction = resolve_direction(model, toward)
    if threshold is not None or outputs.threshold is not None or n_reasons:
        print_positive_class(model, threshold)

    def predict_batches() -> Iterator[list[Any]]:
        monitor = model.create_monitor()
        batches = read_parts(file, model, passthrough_columns)
        for index, (X, passthrough_values) in enumerate(batches):
            reason_columns = []
            # Counting the cores imports joblib, which takes longer than scoring one batch.
            with Threads(-1 if index or n_reasons else 1) as threads:
                table = model.read_batch(X, "the model", monitor.unseen)
                monitor.add(table)
                scores = model.compute_scores(table, threads)
                if n_reasons:
                    reasons = find_reasons(model, table, n_reasons, direction, None, threads)
                    reason_columns += [*reasons.features.T, *reasons.values.T]
                    reason_columns += list(reasons.descriptions.T)
            if threshold is None:
                y_pred = compute_predictions(scores, model.link, outputs)
            else:
                y_pred = predict_with_threshold(threshold, scores, model.link, outputs)
            columns = [*passthrough_values, *y_pred.reshape(len(scores), -1).T]
            if include_probabilities:
                columns += list(compute_class_probabilities(scores, model.link, outputs).round(9).T)
            if times and hazard is not None:
                columns += list(hazard.compute_survival(scores[:, 0], np.array(times)).round(9).T)
            yield columns + reason_columns
        monitor.warn(model.input_features)

    output = contextlib.nullcontext(sys.stdout) if output_path is None else open_atomic(output_path)
    # PyArrow imports pandas if it can, which takes longer than most predictions. It needs pandas
    # only to convert nanosecond times, which only Parquet files hold.
    pandas_guard = contextlib.nullcontext() if file.has_parquet else block_import("pandas")
    with output as stream, pandas_guard:
        write_batches(stream, header, predict_batches())


def _make_header(
    outputs: Outputs, include_probabilities: bool, times: Sequence[float] | None, n_reasons: int
) -> list[str]:
    """Return the names of the prediction, probability and reason columns."""
    if not outputs.flat and outputs.count > 1:
        names = outputs.names or range(outputs.count)
        header = [f"prediction_{name}" for name in names]
    else:
        names = outputs.labels.tolist()
        header = ["prediction"]
    if include_probabilities:
        header += [f"probability_{name}" for name in names]
    header += [f"survival_{time:g}" for time in times or ()]
    for prefix in "reason", "effect", "description":
        header += [f"{prefix}_{rank + 1}" for rank in range(n_reasons)]
    return header
