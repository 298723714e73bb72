"""The effect of the Terse trainer's hyperparameters on losses, sizes and times on the suite.

    python benchmarks/tune.py                     # each hyperparameter, lower and higher
    python benchmarks/tune.py learning_rate=0.15 "fold_count=5,stopping_ratio=2"    # these only

Each trial takes a few minutes a seed. A seed moves a mean loss by about 0.5%, so keep only
changes that do better than that, or that save time and do no worse.
"""

import argparse
import ast
import warnings
from unittest import mock

import pandas as pd
from harness import print_header, print_row
from scipy.stats import gmean
from scoring import TABLES, compute_loss_ratio, get_table_names
from suite import evaluate_terse
from threadpoolctl import threadpool_limits

from terseboost._estimators import terse_config
from terseboost._training.terse.hyperparameters import FULL, DistillationStage

STEP_FACTOR = 1.5


def compute_neighbor_values(name, value):
    """Return a lower and a higher value of a hyperparameter. A fraction stays below 1."""
    is_fraction = name == "subsample" or name.endswith("_fraction")
    higher = 1 - (1 - value) / STEP_FACTOR if is_fraction else value * STEP_FACTOR
    return type(value)(value / STEP_FACTOR), type(value)(higher)


def generate_default_changes():
    """Yield a change of each hyperparameter in turn. A stage's field changes in all stages."""
    for name, value in FULL._asdict().items():
        if type(value) in (int, float):
            for neighbor in compute_neighbor_values(name, value):
                yield {name: neighbor}
    for name in DistillationStage._fields[1:]:
        neighbors_by_stage = []
        for stage in FULL.stages:
            neighbors = compute_neighbor_values(name, getattr(stage, name))
            neighbors_by_stage.append([stage._replace(**{name: value}) for value in neighbors])
        for stages in zip(*neighbors_by_stage, strict=True):
            yield {"stages": stages}


def parse_assignments(text):
    keywords = ast.parse(f"f({text})", mode="eval").body.keywords
    return {keyword.arg: ast.literal_eval(keyword.value) for keyword in keywords}


def describe_conditions(model, fold):
    return {"conditions": max(model.size_.conditions, 1)}


def run_trial(changes, seed_count, parameters):
    with mock.patch.object(terse_config, "FULL", FULL._replace(**changes)):
        runs = pd.DataFrame(
            evaluate_terse(name, describe_conditions, random_state=seed, **parameters)
            | {"table": name, "task": TABLES.loc[name, "task"]}
            for seed in range(seed_count)
            for name in get_table_names("suite")
        )
    runs["ratio"] = compute_loss_ratio(runs["loss"], runs["table"])
    means = runs.groupby("task")[["ratio", "conditions", "cpu_seconds"]].agg(gmean)
    cells = [" / ".join(f"{value:.4g}" for value in means[column]) for column in means]
    print_row(changes or "none", *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("changes", nargs="*", type=parse_assignments)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument(
        "--fit", type=parse_assignments, default={}, help="such as max_conditions=30"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    print_header("Binary / multiclass / regression", "Change", "Loss", "Conditions", "CPU seconds")
    for changes in [{}, *(arguments.changes or generate_default_changes())]:
        run_trial(changes, arguments.seeds, arguments.fit)
