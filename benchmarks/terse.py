"""The Terse estimators beside other boosters. Usage: python benchmarks/terse.py [PART...]"""

import itertools
import sys
import tempfile
import timeit
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse as sp
from datasets import Split, encode_labels, generate_sklearn_datasets, load_dataset
from harness import measure_time, print_header, print_row, run_parts, save_figure
from peers import CatBoost, LightGBM, PerOutputPeer, XGBoost
from scipy.stats import gmean
from sklearn.datasets import make_classification

from terseboost import TerseClassifier, TerseRegressor

DATASET_NAMES = [
    "pendigits",
    "letter",
    "satimage",
    "usps",
    "isolet",
    "mnist",
    "rcv1",
    "reuters52",
    "adult",
    "amazon",
    "yeast",
    "rcv1_multilabel",
    "california",
    "sarcos",
    "energy",
]
REGRESSION_DATASETS = {"california", "sarcos", "energy", "diabetes", "friedman3"}
TERM_BUDGETS = {"pendigits": (10, 30, 100, 300), "letter": (30, 100, 300, 1000)}
REPEATED_BUDGETS = {"pendigits": (10, 30, 100), "letter": (1000,)}  # the others have one seed
N_SEEDS = 3
TARGET_ERRORS = {"pendigits": 3.72, "letter": 4.1}
MAX_CATBOOST_SIZE = 1e7  # rows × columns × outputs


class Result(NamedTuple):
    losses: np.ndarray
    score: float
    log_loss: float  # 0 unless the task is multiclass
    conditions: int
    fit_seconds: float
    predict_seconds: float


class SizePoint(NamedTuple):
    library: str
    error: float
    conditions: float
    numbers: float
    fit_seconds: float


class TerseModel:
    def __init__(self, is_regression=False, **parameters):
        self.model = (TerseRegressor if is_regression else TerseClassifier)(n_jobs=1, **parameters)
        self.predict = self.model.predict if is_regression else self.model.predict_proba

    def prepare_input(self, X):
        return X

    def fit(self, X, y):
        self.model.fit(X, y)
        return self

    def get_size(self):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "model.json"
            self.model.save(path)
            return self.model.size_.conditions, self.model.size_.numbers, path.stat().st_size


def compute_row_losses(task, predicted, y):
    """Return each row's squared error, log loss or, for many classes, error."""
    if task == "regression":
        return ((predicted.reshape(len(y), -1) - y.reshape(len(y), -1)) ** 2).mean(axis=1)
    if task == "multi-label":
        return -np.log(np.where(y > 0, predicted, 1 - predicted).clip(1e-15)).mean(axis=1)
    if task == "multiclass":
        return 100.0 * (predicted.argmax(axis=1) != y)
    return -np.log(predicted[np.arange(len(y)), y].clip(1e-15))


def create_models(task, X, y):
    is_regression = task == "regression"
    is_multi_output = y.ndim == 2
    if is_multi_output:
        n_outputs = y.shape[1]
        yield "LightGBM", PerOutputPeer(partial(LightGBM, is_regression))
    else:
        n_outputs = y.max() + 1 if task == "multiclass" else 1
        yield "LightGBM", LightGBM(is_regression)
    yield "terseboost", TerseModel(is_regression)
    yield "terseboost, quick", TerseModel(is_regression, effort="quick")
    yield "XGBoost", XGBoost(is_regression)
    if np.prod(X.shape) * n_outputs < MAX_CATBOOST_SIZE:
        joint_loss = "MultiRMSE" if is_regression else "MultiLogloss"
        options = {"loss_function": joint_loss} if is_multi_output else {}
        yield "CatBoost", CatBoost(is_regression, **options)


def evaluate_model(name, label, model, task, data):
    """Fit `model`, print its row of the table and return its Result."""
    fit = partial(model.fit, model.prepare_input(data.X), data.y)
    _, fit_seconds = measure_time(fit, time_budget=1.5, max_calls=3)
    predict = partial(model.predict, model.prepare_input(data.X_test))
    predicted, predict_seconds = measure_time(predict, time_budget=0.5)
    losses = compute_row_losses(task, predicted, data.y_test)
    score = losses.mean() ** (0.5 if task == "regression" else 1)
    log_loss = 0
    if task == "multiclass":
        log_loss = compute_row_losses("binary", predicted, data.y_test).mean()
    conditions, numbers, file_bytes = model.get_size()
    print_row(
        name,
        label,
        f"{score:.4g}",
        f"{conditions:,}",
        f"{numbers:,}",
        f"{file_bytes / 1e3:,.0f}",
        f"{fit_seconds:.2f}",
        f"{1e6 * predict_seconds / len(losses):.2f}",
    )
    return Result(losses, score, log_loss, conditions, fit_seconds, predict_seconds)


def compare_models(title, sets):
    columns = (
        "Set",
        "Model",
        "Score",
        "Conditions",
        "Numbers",
        "File, kB",
        "Fit, s",
        "Predict, µs a row",
    )
    print_header(f"{title}. Score: error in % (multiclass), RMSE, or else log loss", *columns)
    summaries = []
    for name, data in sets:
        task = "regression" if name in REGRESSION_DATASETS else "multi-label"
        if task != "regression" and data.y.ndim == 1:
            data = encode_labels(data)
            task = "binary" if data.y.max() == 1 else "multiclass"
        results = {
            label: evaluate_model(name, label, model, task, data)
            for label, model in create_models(task, data.X, data.y)
        }
        summaries.append((name, task, results))
    print_ratios(summaries)


def print_ratios(summaries):
    columns = "Score / LightGBM's", "Paired standard errors", "Times fewer conditions"
    print_header(
        "Ratios",
        "Set",
        *columns,
        "Fit / the faster of LightGBM and XGBoost",
        "Predict / the fastest",
    )
    groups = defaultdict(list)
    for name, task, results in summaries:
        terse = results["terseboost"]
        lightgbm = results["LightGBM"]
        peers = [result for label, result in results.items() if not label.startswith("terseboost")]
        differences = terse.losses - lightgbm.losses
        standard_error = differences.std() / np.sqrt(len(differences))
        z_score = differences.mean() / (standard_error or 1)
        score_ratio = (terse.score + 1e-9) / (lightgbm.score + 1e-9)
        cost_ratios = [
            lightgbm.conditions / max(terse.conditions, 1),
            terse.fit_seconds / min(lightgbm.fit_seconds, results["XGBoost"].fit_seconds),
            terse.predict_seconds / min(peer.predict_seconds for peer in peers),
        ]
        cells = [f"{ratio:.2f}" for ratio in cost_ratios]
        print_row(name, f"{score_ratio:.3f}", f"{z_score:+.1f}", *cells)
        log_loss_ratio = terse.log_loss / lightgbm.log_loss if task == "multiclass" else 1
        group = task if task.startswith("multi") else "binary and regression"
        groups[group].append([score_ratio, *cost_ratios, log_loss_ratio])
    for group, ratios in groups.items():
        score_ratio, *cost_ratios, log_loss_ratio = gmean(ratios)
        label = f"**{group}**, geometric mean"
        if group == "multiclass":
            label += f" (log loss {log_loss_ratio:.2f})"
        print_row(label, f"{score_ratio:.3f}", "", *(f"{ratio:.2f}" for ratio in cost_ratios))


def run_defaults():
    compare_models("Default settings", ((name, load_dataset(name)) for name in DATASET_NAMES))


def run_new_sets():
    compare_models("Sets that played no part in choosing the defaults", generate_sklearn_datasets())


def run_million():
    def generate_dataset(n_classes):
        options = {"n_informative": 15, "n_clusters_per_class": 3, "random_state": 7}
        X, y = make_classification(1_050_000, 30, n_classes=n_classes, **options)
        return f"{n_classes} classes", Split(
            X[:1_000_000], y[:1_000_000], X[1_000_000:], y[1_000_000:]
        )

    compare_models("A million generated rows of 30 columns", map(generate_dataset, (2, 6)))


def measure_size_point(library, model, data):
    """Fit `model` in place, and return its test error, size and time."""
    _, seconds = measure_time(partial(model.fit, data.X, data.y), max_calls=1)
    error = compute_row_losses("multiclass", model.predict(data.X_test), data.y_test).mean()
    conditions, numbers, _ = model.get_size()
    return SizePoint(library, error, conditions, numbers, seconds)


def create_small_peers():
    tree_settings = (4, 0.4), (8, 0.3), (16, 0.2)
    for (n_leaves, learning_rate), rounds in itertools.product(tree_settings, (10, 30, 100)):
        options = {"n_estimators": rounds, "learning_rate": learning_rate, "colsample_bytree": 0.5}
        yield LightGBM(num_leaves=n_leaves, min_child_weight=0.05, **options)
        yield XGBoost(max_depth=n_leaves.bit_length() - 1, **options)
    for depth in 3, 6, 8:
        yield CatBoost(depth=depth, learning_rate=0.3)


def measure_budgets(name):
    """Print a row for each term budget, and return the SizePoints of each library."""
    data = encode_labels(load_dataset(name))
    default_model = TerseModel()
    points = defaultdict(list)
    points["terseboost"].append(measure_size_point("terseboost", default_model, data))
    for max_terms in TERM_BUDGETS[name]:
        seeds = range(N_SEEDS if max_terms in REPEATED_BUDGETS[name] else 1)
        models = [TerseModel(max_terms=max_terms, random_state=seed) for seed in seeds]
        values = [measure_size_point("terseboost", model, data)[1:] for model in models]
        point = SizePoint("terseboost", *np.mean(values, axis=0))
        points["terseboost"].append(point)
        resized = default_model.model.at_size(max_terms)
        resized_error = 100 - 100 * resized.score(data.X_test, data.y_test)
        cells = point.conditions, point.numbers, point.error, point.fit_seconds, resized_error
        print_row(name, max_terms, *(f"{round(value, 2):g}" for value in cells))
    for peer in create_small_peers():
        library = type(peer).__name__
        points[library].append(measure_size_point(library, peer, data))
    return points


def plot_pareto_fronts(axes, points_by_library, size_field):
    for library, points in points_by_library.items():
        pairs = sorted((getattr(point, size_field), point.error) for point in points)
        sizes, errors = np.array(pairs).T
        front_mask = errors <= np.minimum.accumulate(errors)
        axes.loglog(sizes[front_mask], errors[front_mask], "o-", label=library)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:g}"[0] in "2346" else "")


def run_budgets():
    columns = "Conditions", "Numbers", "Error, %", "Fit, s", "Error of at_size, %"
    print_header("Budgets", "Set", "max_terms", *columns)
    points_by_dataset = {name: measure_budgets(name) for name in TERM_BUDGETS}

    figure, panels = plt.subplots(2, 2, figsize=(10, 6.5), layout="constrained", sharey="row")
    size_labels = {"conditions": "conditions", "numbers": "stored numbers"}
    for name, panel_row in zip(TERM_BUDGETS, panels, strict=True):
        for axes, (size_field, label) in zip(panel_row, size_labels.items(), strict=True):
            plot_pareto_fronts(axes, points_by_dataset[name], size_field)
            axes.set(title=name, xlabel=label, ylabel="test error, %")
    panels[0, 0].legend()
    save_figure(figure, "error-against-size.png")

    title = "The quickest of those settings to reach an error"
    print_header(title, "Set", "Error, %", "Library", "Fit, s")
    for name, target_error in TARGET_ERRORS.items():
        for library, points in points_by_dataset[name].items():
            seconds = [point.fit_seconds for point in points if point.error <= target_error]
            cell = f"{min(seconds):.2f}" if seconds else "not reached"
            print_row(name, target_error, library, cell)


def run_one_row():
    print_header("predict_proba on one NumPy row of pendigits", "Model", "µs")
    X, y, X_test, _ = load_dataset("pendigits")
    for model in TerseModel(), LightGBM(), XGBoost(), CatBoost():
        call = partial(model.fit(X, y).predict, X_test[:1])
        seconds = min(timeit.repeat(call, number=200, repeat=5)) / 200
        print_row(type(model).__name__.replace("TerseModel", "terseboost"), f"{1e6 * seconds:.1f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for form, classes in (np.asarray, 2), (sp.csr_array, 3):  # loads the kernels
        X, y = make_classification(3000, n_informative=5, n_classes=classes, random_state=0)
        TerseClassifier(alpha=1e-3).fit(form(X), y).predict_proba(X)
    run_parts([run_one_row, run_budgets, run_new_sets, run_defaults, run_million], sys.argv[1:])
