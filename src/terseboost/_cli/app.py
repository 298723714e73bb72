"""The commands and their options. Implementations are imported lazily, to keep --help fast."""

import atexit
import gc
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from .. import __version__
from .console import print_diagnostic
from .export_options import add_export_options
from .fit_options import fit
from .labelled_file import LabelledFile
from .model_options import parse_number_list
from .process import CommandGroup
from .read_options import add_read_options
from .shared_options import (
    PATH,
    NumberRange,
    add_evidence_argument,
    add_exposure_option,
    add_json_option,
    add_keep_option,
    add_model_argument,
    add_output_option,
    add_positive_option,
    add_saved_threshold_option,
    add_target_option,
    add_threshold_option,
    add_times_option,
    add_weight_option,
)

_DRIFT_EXIT_CODE = 3


@click.group(cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="terseboost %(version)s", help="Show the version.")
def app() -> None:
    """Small, fast boosted models.

    Exit codes: 0 success, 1 invalid input, 2 usage error, 3 drift, 130 interrupted, 143 terminated.
    """


@app.command()
def demo() -> None:
    """Fit and test a model on a small real data set."""
    from .demo import run_demo

    run_demo()


app.add_command(fit)


@app.command()
@add_model_argument
@click.argument("file", type=PATH, help="Rows with the model's columns. It may exceed memory.")
@add_output_option
@click.option("--probabilities", is_flag=True, help="Add a probability column for each class.")
@add_positive_option
@add_threshold_option
@add_times_option
@click.option(
    "--reasons",
    type=click.IntRange(min=0),
    default=0,
    show_default=True,
    metavar="N",
    help="Add the N features that contribute most.",
)
@click.option("--toward", help="The direction of --reasons: a class or target, higher or lower.")
@add_keep_option
@add_json_option
@add_read_options
def predict(
    read_options: Any,
    model: Path,
    file: Path,
    output: Path | None,
    probabilities: bool,
    positive: str | None,
    threshold: float | None,
    times: str | None,
    reasons: int,
    toward: str | None,
    keep: Sequence[str],
    as_json: bool,
) -> None:
    """Write a prediction for each row, as CSV or as a line of JSON."""
    from .predict import run_predict

    run_predict(
        model_path=model,
        data_path=file,
        output_path=output,
        include_probabilities=probabilities,
        threshold=threshold,
        n_reasons=reasons,
        toward=toward,
        passthrough_columns=keep,
        read_options=read_options,
        as_json=as_json,
        positive=positive,
        times=None if times is None else parse_number_list(times, "--times"),
    )


@app.command()
@add_model_argument
@click.argument("file", type=PATH, help="Rows with the model's columns and the target.")
@add_target_option
@add_weight_option
@add_exposure_option
@add_positive_option
@add_threshold_option
@click.option("--by", metavar="COL", help="Add the metrics for each value of this column.")
@add_json_option
@add_read_options
def evaluate(
    read_options: Any,
    model: Path,
    file: Path,
    target: Sequence[str],
    weight: str | None,
    exposure: str | None,
    positive: str | None,
    threshold: float | None,
    by: str | None,
    as_json: bool,
) -> None:
    """Evaluate a model on labelled rows, and compare it with a constant baseline."""
    from .inspect import run_evaluate

    labelled_file = LabelledFile(file, read_options, target, weight, exposure)
    run_evaluate(model, labelled_file, positive, threshold, by, as_json)


@app.command()
@add_model_argument
@add_evidence_argument
@click.option(
    "--top",
    type=click.IntRange(min=0),
    help="The number of effects or terms; 0 is all. [default: auto; all as JSON]",
)
@click.option("--terms", "by_term", is_flag=True, help="List terms, not effects.")
@add_target_option
@add_weight_option
@add_exposure_option
@add_json_option
@add_read_options
def show(
    read_options: Any,
    model: Path,
    file: Path | None,
    top: int | None,
    by_term: bool,
    target: Sequence[str],
    weight: str | None,
    exposure: str | None,
    as_json: bool,
) -> None:
    """Print a model's effects, strongest first, with the evidence of a file if one is given."""
    from .show import run_show

    labelled_file = LabelledFile(file, read_options, target, weight, exposure)
    run_show(model, labelled_file, top, by_term, as_json)


@app.command()
@add_model_argument
@click.argument("file", type=PATH, required=False, help="Labelled rows, for metrics and effects.")
@add_output_option
@add_target_option
@add_weight_option
@add_exposure_option
@add_read_options
def report(
    read_options: Any,
    model: Path,
    file: Path | None,
    output: Path | None,
    target: Sequence[str],
    weight: str | None,
    exposure: str | None,
) -> None:
    """Write an HTML report of the model, its parameters, metrics, effects and reasons."""
    from .inspect import run_report

    run_report(model, LabelledFile(file, read_options, target, weight, exposure), output)


@app.command()
@add_model_argument
@click.argument("file", type=PATH, help="Rows with the model's columns. It may exceed memory.")
@click.option(
    "--reference", type=PATH, metavar="FILE", help="Rows to compare with. [default: training rows]"
)
@click.option(
    "--max-psi",
    type=NumberRange(min=0),
    default=0.25,
    show_default=True,
    help="The population stability index above which there is drift.",
)
@add_json_option
@add_read_options
def drift(
    read_options: Any,
    model: Path,
    file: Path,
    reference: Path | None,
    max_psi: float,
    as_json: bool,
) -> None:
    """Compare new rows with the training rows. Exit with 3 if a feature or the score drifted."""
    from .drift import run_drift

    if run_drift(model, file, reference, max_psi, read_options, as_json):
        raise click.exceptions.Exit(_DRIFT_EXIT_CODE)


@app.command()
@add_model_argument
@click.argument("file", type=PATH, required=False, help="xlsx: labelled rows, for the evidence.")
@click.option(
    "--to",
    type=click.Choice(["c", "sql", "onnx", "python", "xlsx"]),
    help="[default: by the output's suffix]",
)
@add_output_option
@add_target_option
@add_weight_option
@add_exposure_option
@add_export_options
@add_read_options
def export(
    export_options: dict[str, Any],
    read_options: Any,
    model: Path,
    file: Path | None,
    to: str | None,
    output: Path | None,
    target: Sequence[str],
    weight: str | None,
    exposure: str | None,
) -> None:
    """Write a model as C, SQL, ONNX or Python, or as rating tables in an xlsx workbook."""
    from .show import run_export

    labelled_file = LabelledFile(file, read_options, target, weight, exposure)
    run_export(model, labelled_file, to, output, export_options)


@app.command()
@add_model_argument
@click.option("--output", "-o", type=PATH, help="A .csv, .sql, .c, .py or .onnx file.")
@click.option(
    "--base-points", type=float, default=600, show_default=True, help="The points at the base odds."
)
@click.option(
    "--base-odds",
    type=float,
    default=50,
    show_default=True,
    help="The base odds of the favoured class.",
)
@click.option(
    "--double-odds",
    type=float,
    default=20,
    show_default=True,
    help="The points that double the odds.",
)
@click.option(
    "--favour", metavar="CLASS", help="The class with more points. [default: the negative]"
)
@add_times_option
@add_json_option
@add_export_options
def scorecard(
    export_options: dict[str, Any],
    model: Path,
    output: Path | None,
    base_points: float,
    base_odds: float,
    double_odds: float,
    favour: str | None,
    times: str | None,
    as_json: bool,
) -> None:
    """Print a binary classifier or a survival model as integer points, or export them."""
    from .show import run_scorecard

    scale = {
        "base_points": base_points,
        "base_odds": base_odds,
        "double_odds": double_odds,
        "favour": favour,
        "times": None if times is None else parse_number_list(times, "--times"),
    }
    run_scorecard(model, output, scale, export_options, as_json)


@app.command()
@add_model_argument
@click.option("--output", "-o", type=PATH, required=True, help="The edited model's file.")
@click.option(
    "--drop", type=int, multiple=True, metavar="TERM", help="A term index, as in show. Repeatable."
)
@click.option(
    "--add", multiple=True, metavar="RULE", help="Such as 'age >= 30 and plan = gold'. Repeatable."
)
@click.option("--refit", type=PATH, metavar="FILE", help="Then refit all weights on this file.")
@add_saved_threshold_option
@add_target_option
@add_weight_option
@add_exposure_option
@add_read_options
def edit(
    read_options: Any,
    model: Path,
    output: Path,
    drop: Sequence[int],
    add: Sequence[str],
    refit: Path | None,
    threshold: float | None,
    target: Sequence[str],
    weight: str | None,
    exposure: str | None,
) -> None:
    """Drop terms from a Terse model, add rules and refit it, or set a classifier's threshold."""
    from .edit import run_edit

    refit_file = LabelledFile(refit, read_options, target, weight, exposure)
    run_edit(model, output, drop, add, refit_file, threshold)


@app.command("compile")
def compile_kernels() -> None:
    """Compile and cache every kernel ahead of time, such as in a container build."""
    from .precompile import run_precompile

    run_precompile()


def main() -> None:
    # Garbage collection during imports and at exit would only slow down a short command.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_diagnostic(f"Warning: {message}")
            app(prog_name="terseboost", windows_expand_args=False)  # `open_data` expands patterns
    except (ValueError, TypeError, LookupError, OSError, ImportError, MemoryError) as error:
        for line in f"Error: {str(error) or type(error).__name__}".splitlines():
            print_diagnostic(line)
        sys.exit(1)
