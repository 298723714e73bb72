"""The Terse estimators on the real tables of tables.csv, in the directory TERSEBOOST_SUITE.

    accuracy    loss, size and CPU seconds for each setting, table and seed
    summary     geometric means of `accuracy`; writes docs/results/accuracy.csv
    ebm         the Explainable Boosting Machine beside max_effects=24
    survival    concordance and calibration of TerseSurvival
    peers       geometric means of reference_losses.csv
    reference   recomputes losses of reference_losses.csv, and prints both; the columns
                lightgbm_N and figs_30 came from other search settings, and may differ
    speed       fit times of both collections beside the peers', and on two threads;
                writes docs/results/fit-seconds.csv

accuracy, ebm, survival and reference append each measurement to a CSV file in --results, and skip
those that it has, so several processes can share the work. Delete the file when the code changes.
"""

import argparse
import importlib
import itertools
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import RESULTS_DIRECTORY, ResultLog, print_frame
from reference_models import PEERS, fit_ebm
from scipy.stats import gmean
from scoring import (
    REFERENCE_LOSSES,
    TABLES,
    compute_loss_ratio,
    compute_test_loss,
    convert_to_reported_loss,
    evaluate_on_folds,
    get_table_names,
    load_folds,
    load_peer_folds,
)
from sklearn.datasets import make_classification
from survival import SURVIVAL_COLUMNS, measure_survival
from threadpoolctl import threadpool_limits

from terseboost import TerseClassifier, TerseRegressor

DOCS_RESULTS_DIRECTORY = Path(__file__).parents[1] / "docs" / "results"
SETTINGS = {
    "default": {},
    "30 conditions": {"max_conditions": 30},
    "10 conditions": {"max_conditions": 10},
    "quick": {"effort": "quick"},
    "24 effects": {"max_effects": 24},
    "12 effects": {"max_effects": 12},
}
MIN_THREADED_ROWS = 5000
CURVE_SIZES = {"curve_10": 10, "curve_30": 30, "curve_100": 100, "curve_default": None}
KEY_COLUMNS = "setting", "table", "seed"
TIME_COLUMNS = "cpu_seconds", "wall_seconds"
SIZE_COLUMNS = "conditions", "numbers", "effects"
VALUE_COLUMNS = "loss", *SIZE_COLUMNS, *TIME_COLUMNS, "refit_loss", *CURVE_SIZES


@cache
def load_kernels():
    """Compile or load the kernels, so that no timed fit includes that."""
    X, y = make_classification(300, 6, n_informative=4, n_classes=3, random_state=0)
    X = pd.DataFrame(X).add_prefix("x").assign(group=pd.Categorical(np.arange(300) % 5))
    TerseClassifier(n_jobs=1).fit(X, y)
    TerseClassifier(n_jobs=1, max_effects=4).fit(X, y == 0)
    TerseRegressor(n_jobs=1).fit(X, y)


def fit_terse(fold, **parameters):
    estimator_class = TerseRegressor if fold.task == "regression" else TerseClassifier
    return estimator_class(**{"n_jobs": 1, **parameters}).fit(fold.X_train, fold.y_train)


def evaluate_terse(name, describe_model=None, **parameters):
    load_kernels()
    return evaluate_on_folds(partial(fit_terse, **parameters), load_folds(name), describe_model)


def describe_size(model, fold):
    return {
        "conditions": model.size_.conditions,
        "numbers": model.size_.numbers,
        "effects": len(model.get_effects()),
    }


def describe_default_model(model, fold):
    """Return the sizes, the test loss after `refit`, and the size curve's and test losses."""
    record = describe_size(model, fold)
    record["refit_loss"] = compute_test_loss(model.refit(fold.X_train, fold.y_train), fold)
    curve = model.size_curve_
    # The curve has half the squared error of the standardised target.
    loss_scale = 2 * np.var(fold.y_train) if fold.task == "regression" else 1
    for column, size in CURVE_SIZES.items():
        resized = model if size is None else model.at_size(conditions=size)
        curve_loss = curve["loss"][curve["conditions"] == resized.size_.conditions][0]
        record[column] = loss_scale * curve_loss
        record[f"{column}_test"] = compute_test_loss(resized, fold)
    return record


def measure_setting(setting, name, seed):
    """Return one line's values. A curve column is the size curve's loss over the test loss."""
    if setting != "default":
        return evaluate_terse(name, describe_size, random_state=seed, **SETTINGS[setting])
    task = TABLES.loc[name, "task"]
    record = evaluate_terse(name, describe_default_model, random_state=seed)
    record["refit_loss"] = convert_to_reported_loss(record["refit_loss"], task)
    for column in CURVE_SIZES:
        ratio = record[column] / record.pop(f"{column}_test")
        record[column] = convert_to_reported_loss(ratio, task)
    return record


def measure_ebm(name, seed):
    importlib.import_module("interpret.glassbox")  # outside the timed fit
    return evaluate_on_folds(
        partial(fit_ebm, seed=seed),
        load_peer_folds(name),
        lambda model, _: {"effects": len(model.term_features_)},
    )


def measure_peer(peer, name):
    return evaluate_on_folds(PEERS[peer], load_peer_folds(name))


def select_tables(arguments):
    return arguments.tables or get_table_names(arguments.collection)


def is_multiclass(name):
    return TABLES.loc[name, "task"] == "multiclass"


def open_log(arguments, part):
    return ResultLog(arguments.results / f"{part}.csv", KEY_COLUMNS, VALUE_COLUMNS)


def read_runs(log):
    """Return the lines of `log` with each table's collection, task, rows and loss ratio."""
    runs = log.read_records()
    if runs.empty:
        raise SystemExit(f"{log.path} has no results. Run the part {log.path.stem!r} first.")
    runs = runs.join(TABLES[["collection", "task", "rows"]], on="table")
    return runs.assign(ratio=compute_loss_ratio(runs["loss"], runs["table"]))


def compute_geometric_mean(values):
    present_values = values.dropna()
    return gmean(present_values) if len(present_values) else np.nan


def run_accuracy(arguments):
    log = open_log(arguments, "accuracy")
    names = select_tables(arguments)
    for seed, setting, name in itertools.product(arguments.seeds, arguments.settings, names):
        if "max_effects" in SETTINGS[setting] and is_multiclass(name):
            continue
        log.append_if_missing((setting, name, seed), partial(measure_setting, setting, name, seed))


def run_summary(arguments):
    runs = read_runs(open_log(arguments, "accuracy"))
    runs["refit_ratio"] = runs["refit_loss"] / runs["loss"]
    groups = ["collection", "setting", "task"]
    columns = ["ratio", *SIZE_COLUMNS, "cpu_seconds", "refit_ratio", *CURVE_SIZES]
    by_table = runs.groupby([*groups, "table"])
    table_means = by_table[["loss", *columns]].mean().assign(seeds=by_table.size())

    # An empty model would make a geometric mean 0.
    floored_means = table_means.assign(**table_means[list(SIZE_COLUMNS)].clip(lower=1))
    by_task = floored_means.groupby(groups)
    means = by_task[columns].agg(compute_geometric_mean)
    means = means.assign(tables=by_task.size(), min_seeds=by_task["seeds"].min())
    print_frame("Geometric means over tables of means over seeds", means)

    default_runs = runs[(runs["setting"] == "default") & (runs["rows"] >= 2000)]
    by_seed = default_runs.groupby("table")[["loss", "conditions"]]
    spread = (by_seed.max() / by_seed.min()).assign(seeds=by_seed.size()).query("seeds > 1")
    if not spread.empty:
        print_frame("The default's maximum over its minimum across seeds", spread)
    table_means.to_csv(DOCS_RESULTS_DIRECTORY / "accuracy.csv", float_format="%.4g")


def run_ebm(arguments):
    log = open_log(arguments, "ebm")
    names = [name for name in select_tables(arguments) if not is_multiclass(name)]
    for seed, name in itertools.product(arguments.seeds, names):
        log.append_if_missing(("ebm", name, seed), partial(measure_ebm, name, seed))
        key = "24 effects", name, seed
        log.append_if_missing(key, partial(measure_setting, *key))
    runs = read_runs(log)
    columns = ["ratio", "effects", "cpu_seconds"]
    table_means = runs.groupby(["task", "table", "setting"])[["loss", *columns]].mean()
    print_frame("EBM and max_effects=24", table_means)
    means = table_means.groupby(["task", "setting"])[columns].agg(compute_geometric_mean)
    print_frame("Geometric means", means)


def run_survival(arguments):
    log = ResultLog(arguments.results / "survival.csv", ("table", "seed"), SURVIVAL_COLUMNS)
    load_kernels()
    for key in itertools.product(arguments.tables or get_table_names("survival"), arguments.seeds):
        log.append_if_missing(key, partial(measure_survival, *key))
    means = log.read_records().drop(columns="seed").groupby("table").mean()
    print_frame("Concordance, and survival at the median time by third of risk", means)


def run_peers(arguments):
    losses = REFERENCE_LOSSES.loc[select_tables(arguments)].dropna(axis=1, how="all")
    ratios = losses.apply(compute_loss_ratio, table_names=losses.index)
    means = ratios.groupby(TABLES["task"]).agg(compute_geometric_mean)
    print_frame("The peers' losses over CatBoost's", means.T)


def run_reference(arguments):
    log = ResultLog(arguments.results / "reference.csv", ("peer", "table"), ("loss", *TIME_COLUMNS))
    for peer, name in itertools.product(arguments.peers, select_tables(arguments)):
        if not (peer.startswith("figs") and is_multiclass(name)):
            log.append_if_missing((peer, name), partial(measure_peer, peer, name))
    losses = log.read_records().set_index(["peer", "table"])[["loss"]]
    losses["stored_loss"] = [REFERENCE_LOSSES.loc[name, peer] for peer, name in losses.index]
    print_frame("Recomputed losses, and those of reference_losses.csv", losses)


def measure_fit_seconds(name):
    """Return wall-clock seconds on the table's first fold, with the peers' in the same run."""
    load_kernels()
    folds = load_folds(name)[:1]
    fits = {"default": fit_terse, "quick": partial(fit_terse, effort="quick")}
    if TABLES.loc[name, "rows"] >= MIN_THREADED_ROWS:
        fits["two_threads"] = partial(fit_terse, n_jobs=2)
    results = {label: evaluate_on_folds(fit, folds) for label, fit in fits.items()}
    record = {label: result["wall_seconds"] for label, result in results.items()}
    if "two_threads" in results:
        record["two_threads_cpu"] = results["two_threads"]["cpu_seconds"]
    peer_folds = load_peer_folds(name)[:1]
    for peer in "lightgbm", "xgboost", "bagged_lightgbm":
        record[peer] = evaluate_on_folds(PEERS[peer], peer_folds)["wall_seconds"]
    return record


def run_speed(arguments):
    for module in "lightgbm", "xgboost":
        importlib.import_module(module)  # outside the timed fits
    names = arguments.tables or [*get_table_names("suite"), *get_table_names("raw")]
    index = pd.MultiIndex.from_arrays([TABLES.loc[names, "task"], names], names=["task", "table"])
    seconds = pd.DataFrame(list(map(measure_fit_seconds, names)), index)
    two_threads = seconds.get("two_threads", np.nan)
    ratios = pd.DataFrame(
        {
            "default / bagged LightGBM": seconds["default"] / seconds["bagged_lightgbm"],
            "default / LightGBM": seconds["default"] / seconds["lightgbm"],
            "quick / faster peer": seconds["quick"] / seconds[["lightgbm", "xgboost"]].min(axis=1),
            "one thread / two": seconds["default"] / two_threads,
            # The part of the CPU time during which the second core is idle.
            "serial share": 2 * two_threads / seconds.get("two_threads_cpu", np.nan) - 1,
        }
    )
    by_task = ratios.groupby("task")
    print_frame("Geometric means of fit time ratios", by_task.agg(compute_geometric_mean))
    print_frame("Extreme fit time ratios", ratios.agg(["min", "max"]))
    seconds.to_csv(DOCS_RESULTS_DIRECTORY / "fit-seconds.csv", float_format="%.4g")


PARTS = {
    "accuracy": run_accuracy,
    "summary": run_summary,
    "ebm": run_ebm,
    "survival": run_survival,
    "peers": run_peers,
    "reference": run_reference,
    "speed": run_speed,
}


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--collection", choices=("suite", "raw"), default="suite")
    parser.add_argument(
        "--tables",
        nargs="+",
        choices=list(TABLES.index),
        metavar="NAME",
        help="default: the whole collection",
    )
    parser.add_argument(
        "--settings",
        nargs="+",
        choices=SETTINGS,
        default=list(SETTINGS),
        metavar="SETTING",
        help="default: all of %(choices)s",
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="default: 0")
    parser.add_argument(
        "--peers",
        nargs="+",
        choices=PEERS,
        default=["catboost"],
        metavar="PEER",
        help="for reference, among %(choices)s; default: catboost",
    )
    parser.add_argument(
        "--results", type=Path, default=RESULTS_DIRECTORY, help="default: benchmarks/results"
    )
    return parser.parse_args()


if __name__ == "__main__":
    arguments = parse_arguments()
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    PARTS[arguments.part](arguments)
