"""The arguments and options that several commands declare."""

import math
from pathlib import Path
from typing import Any

import click


class NumberRange(click.FloatRange):
    """A range that excludes NaN, which passes the comparisons of `FloatRange`."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


PATH = click.Path(readable=False, path_type=Path)  # the command reports a file that it cannot read

add_model_argument = click.argument("model", type=PATH, help="A model file written by fit.")
add_output_option = click.option("--output", "-o", type=PATH, help="[default: standard output]")
add_keep_option = click.option(
    "--keep",
    multiple=True,
    metavar="COL",
    help="Copy a column, such as an ID, to the output. Repeatable.",
)
add_target_option = click.option(
    "--target", multiple=True, metavar="COL", help="The target column. [default: as in fit]"
)
add_threshold_option = click.option(
    "--threshold",
    type=NumberRange(min=0, max=1),
    metavar="P",
    help="Predict the positive class at probabilities >= P.",
)
add_saved_threshold_option = click.option(
    "--threshold",
    type=NumberRange(min=0, max=1),
    metavar="P",
    help="Save P as the threshold of the positive class.",
)
add_positive_option = click.option(
    "--positive",
    metavar="CLASS",
    help="Of two classes, the one that thresholds, constraints, reasons and metrics refer to.",
)
add_weight_option = click.option("--weight", metavar="COL", help="The column of sample weights.")
add_exposure_option = click.option(
    "--exposure",
    "--time",
    metavar="COL",
    help="The exposure column, or a survival model's time. [default: as in fit]",
)
add_evidence_argument = click.argument(
    "file",
    type=PATH,
    required=False,
    help="Labelled rows, for observed against predicted values and bands.",
)
add_times_option = click.option(
    "--times", metavar="T1,T2", help="For a survival model: the times to report."
)
add_json_option = click.option("--json", "as_json", is_flag=True, help="Write JSON.")
