"""The options of the `fit` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from .model_options import add_model_options
from .read_options import add_read_options
from .shared_options import (
    PATH,
    NumberRange,
    add_json_option,
    add_positive_option,
    add_saved_threshold_option,
    add_weight_option,
)


@click.command()
@click.argument(
    "train",
    type=PATH,
    nargs=-1,
    required=True,
    help="CSV, TSV, Parquet, xlsx, ARFF or svmlight. One or more paths or globs.",
)
@click.option("--output", "-o", type=PATH, required=True, help="The model file to write.")
@click.option("--target", multiple=True, metavar="COL", help="The column to predict. Repeatable.")
@add_positive_option
@add_saved_threshold_option
@click.option(
    "--test",
    metavar="FILE|FRACTION",
    help="Report metrics on a test file, or on a held-out fraction such as 0.2.",
)
@click.option(
    "--validation", type=PATH, metavar="FILE", help="Choose the model's size on these rows."
)
@click.option(
    "--method",
    type=click.Choice(["terse", "adaboost", "sparse", "matrix"]),
    default="terse",
    show_default=True,
    help="The estimator.",
)
@click.option(
    "--task",
    type=click.Choice(["auto", "classification", "regression"]),
    default="auto",
    show_default=True,
    help="auto infers it from the target values.",
)
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    help="A parameter, such as max_terms=20. Repeatable.",
)
@add_weight_option
@click.option("--groups", metavar="COL", help="Keep each group, such as a customer, in one fold.")
@click.option("--exposure", metavar="COL", help="The exposure column, such as years insured.")
@click.option(
    "--time", metavar="COL", help="Fit a survival model of this time to the event --target."
)
@click.option("--categorical", multiple=True, metavar="COL", help="Read as categorical.")
@click.option("--numeric", multiple=True, metavar="COL", help="Read as numeric.")
@click.option("--ignore", multiple=True, metavar="COL", help="Exclude this column.")
@click.option("--checkpoint", type=PATH, help="Periodically save the partial model to this file.")
@click.option(
    "--checkpoint-every",
    type=NumberRange(min=0),
    default=30,
    show_default=True,
    metavar="SECONDS",
)
@click.option("--resume", type=PATH, help="Resume the fit of a partial model.")
@click.option(
    "--time-limit",
    type=NumberRange(min=0),
    metavar="SECONDS",
    help="Stop and save the partial model.",
)
@click.option("--scheduler", metavar="ADDRESS", help="Read and fit on this Dask cluster.")
@click.option(
    "--workers",
    type=click.IntRange(min=1),
    metavar="N",
    help="Read and fit on N new local Dask workers.",
)
@add_json_option
@add_model_options
@add_read_options
def fit(
    parameters: dict[str, Any],
    read_options: Any,
    train: Sequence[Path],
    output: Path,
    target: Sequence[str],
    positive: str | None,
    threshold: float | None,
    test: str | None,
    validation: Path | None,
    method: str,
    task: str,
    settings: Sequence[str],
    weight: str | None,
    groups: str | None,
    exposure: str | None,
    time: str | None,
    categorical: Sequence[str],
    numeric: Sequence[str],
    ignore: Sequence[str],
    checkpoint: Path | None,
    checkpoint_every: float,
    resume: Path | None,
    time_limit: float | None,
    scheduler: str | None,
    workers: int | None,
    as_json: bool,
) -> None:
    """Fit a model to one or more files and save it."""
    from .._threads import Threads
    from .._training.terse.compiler_process import open_compiler_process

    # A first fit's second process starts before the slow imports below. With `n_jobs`, --resume or
    # a cluster, the estimator decides whether to start it.
    sets_n_jobs = any("n_jobs" in setting for setting in settings)
    if method == "terse" and not (sets_n_jobs or resume or scheduler or workers):
        click.get_current_context().with_resource(open_compiler_process(Threads(-1)))

    from .._io.targets import resolve_weight_column
    from .._io.training_input import ColumnRoles
    from .checkpointing import CheckpointOptions
    from .fit import ClusterOptions, FitOptions, run_fit

    targets = list(target)
    if time is not None:
        if len(targets) != 1 or exposure or task != "auto":
            raise ValueError("--time needs one --target, the event, and no --exposure or --task.")
        targets = [*targets, time]
    weight = resolve_weight_column(weight, exposure)
    roles = ColumnRoles(
        targets=targets,
        weight=[weight] if weight else (),
        categorical=categorical,
        numeric=numeric,
        ignore=ignore,
        groups=[groups] if groups else (),
    )
    fit_options = FitOptions(
        method=method,
        task=task,
        settings=settings,
        resume_path=resume,
        exposure_column=exposure,
        is_survival=time is not None,
        parameters=parameters,
        positive=positive,
        threshold=threshold,
    )
    run_fit(
        train_paths=train,
        test=test,
        validation_path=validation,
        output_path=output,
        roles=roles,
        options=fit_options,
        checkpoint=CheckpointOptions(
            path=checkpoint, interval=checkpoint_every, time_limit=time_limit
        ),
        cluster=ClusterOptions(scheduler=scheduler, n_workers=workers),
        read_options=read_options,
        as_json=as_json,
    )
