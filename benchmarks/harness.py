"""Timing, Markdown tables and result files for the benchmarks."""

import csv
import fcntl
import gc
import os
import time
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits

RESULTS_DIRECTORY = Path(__file__).parent / "results"


def get_input_directory(variable):
    """Return the directory that the environment variable `variable` names."""
    value = os.environ.get(variable)
    if not value or not Path(value).is_dir():
        raise SystemExit(
            f"{variable} must name a directory of data, but it is {value!r}. "
            "See docs/benchmarks.md."
        )
    return Path(value)


def measure_time(function, time_budget=3.0, max_calls=5):
    """Return the result and the minimum seconds of up to `max_calls` calls on one thread.

    Calls stop once they have taken `time_budget` seconds, so a slow function runs once.
    """
    durations = []
    with threadpool_limits(1):
        while len(durations) < max_calls and sum(durations) < time_budget:
            gc.collect()
            start_time = time.perf_counter()
            result = function()
            durations.append(time.perf_counter() - start_time)
    return result, min(durations)


def print_header(title, *columns):
    print(f"\n### {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_frame(title, frame):
    """Print a numeric data frame as a Markdown table."""
    index_names = [name or "" for name in frame.index.names]
    print_header(title, *index_names, *frame.columns)
    for label, values in frame.iterrows():
        labels = label if isinstance(label, tuple) else (label,)
        print_row(*labels, *("" if pd.isna(value) else f"{value:.4g}" for value in values))


def run_parts(parts, names):
    """Call the functions `run_<name>` among `parts` for the given `names`, or all of them."""
    part_by_name = {part.__name__.removeprefix("run_"): part for part in parts}
    if not set(names) <= set(part_by_name):
        raise SystemExit(f"The parts must be among {list(part_by_name)}, but they are {names}.")
    for name in names or part_by_name:
        part_by_name[name]()


def save_figure(figure, name):
    RESULTS_DIRECTORY.mkdir(exist_ok=True)
    figure.savefig(RESULTS_DIRECTORY / name, dpi=110)
    print(f"\nPlot: benchmarks/results/{name}")


class ResultLog:
    """An append-only CSV file with one line for each measurement, which processes can share."""

    def __init__(self, path, key_columns, value_columns):
        self.path = path
        self.key_columns = list(key_columns)
        self.columns = [*key_columns, *value_columns]

    def read_records(self):
        if not self.path.exists() or not self.path.stat().st_size:
            return pd.DataFrame(columns=self.columns)
        with self.path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            return pd.read_csv(file).drop_duplicates(self.key_columns)

    def append_if_missing(self, key, measure):
        """Append the values that `measure()` returns, unless the file has a line for `key`."""
        if key in self.read_records()[self.key_columns].itertuples(index=False, name=None):
            return
        record = dict(zip(self.key_columns, key, strict=True)) | measure()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", newline="") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            writer = csv.DictWriter(file, self.columns, lineterminator="\n")
            if not self.path.stat().st_size:
                writer.writeheader()
            writer.writerow(record)
        print(f"Measured {key}", flush=True)
