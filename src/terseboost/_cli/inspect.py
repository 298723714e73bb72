"""The `evaluate` and `report` commands."""

import hashlib
from pathlib import Path

from .._estimators.loading import load
from .._estimators.output_formats import check_output_suffix
from .._inspection.metric_formatting import build_metric_tables, format_metric_lines
from .._inspection.report import render_report
from .console import check_output_path, print_blocks, print_json, print_line, write_bytes
from .labelled_file import LabelledFile
from .positive_class import override_positive_class


def run_evaluate(
    model_path: Path,
    file: LabelledFile,
    positive: str | None,
    threshold: float | None,
    by: str | None,
    as_json: bool,
) -> None:
    """Print a saved model's metrics on the rows of `file`, and for each value of column `by`."""
    estimator = load(model_path)
    estimator._set_model(override_positive_class(estimator.model_, positive))
    data = file.read(estimator.model_, by)
    metrics = estimator.evaluate(data.X, data.y, data.weights, threshold, data.segments)
    if as_json:
        print_json(metrics)
        return
    for line in format_metric_lines(metrics):
        print_line(line)
    print_line()
    print_blocks(build_metric_tables(metrics))


def run_report(model_path: Path, file: LabelledFile, output_path: Path | None) -> None:
    """Write a saved model's HTML report, with metrics and evidence if `file` has a path."""
    check_output_path(output_path, [model_path, file.path])
    if output_path is not None:
        check_output_suffix(output_path, "html")
    estimator = load(model_path)
    sources = {"Model file": model_path.name}
    if model_path.is_file():  # a pipe cannot be read twice
        sources["Its SHA-256"] = hashlib.sha256(model_path.read_bytes()).hexdigest()
    if file.path is not None:
        sources["Data file"] = file.path.name
    data = file.read(estimator.model_)
    html = render_report(estimator, data.X, data.y, data.weights, model_path.name, sources)
    write_bytes(html.encode(), output_path)
