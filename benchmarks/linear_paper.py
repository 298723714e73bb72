"""The second paper's experiments: error against features, and against time, for each penalty.

Usage: python benchmarks/linear_paper.py
"""

import time
import warnings

import matplotlib.pyplot as plt
import numpy as np
from datasets import load_dataset
from harness import print_header, print_row, save_figure

from terseboost import SparseBoostClassifier

PENALTIES = "l1", "l1/l2", "l1/linf"
FEATURE_COUNTS = {"rcv1": (30, 100, 300), "satimage": (6, 12, 24), "pendigits": (6, 10, 14)}


def generate_problems():
    text = load_dataset("rcv1")
    majority_class = np.bincount(text.y.astype(int)).argmax()
    yield (
        "rcv1, binary",
        text._replace(y=text.y == majority_class, y_test=text.y_test == majority_class),
    )
    yield "rcv1", text
    yield from ((name, load_dataset(name)) for name in ("satimage", "pendigits"))


def evaluate_path(data, penalty):
    """Return the features used and the test error at each of 100 alphas."""
    model = SparseBoostClassifier(
        penalty=penalty, standardize=isinstance(data.X, np.ndarray), tol=1e-4
    )
    max_alpha = model.path(data.X, data.y).alphas[0]
    path = model.path(data.X, data.y, max_alpha * np.logspace(0, -2.5, 100))
    classes = np.unique(data.y)
    points = []
    for coef, intercept in zip(path.coefs, path.intercepts, strict=True):
        scores = data.X_test @ coef.T + intercept
        class_indices = scores.argmax(axis=1) if len(coef) > 1 else (scores[:, 0] > 0) * 1
        points.append(
            (coef.any(axis=0).sum(), 100 * np.mean(classes[class_indices] != data.y_test))
        )
    return np.array(points).T


def plot_error_by_features(panels):
    print_header(
        "Test error in % at the last alpha that uses at most so many features",
        "Set",
        "Features",
        *PENALTIES,
    )
    for (name, data), axes in zip(generate_problems(), panels, strict=True):
        curves = [evaluate_path(data, penalty) for penalty in PENALTIES]
        for count in FEATURE_COUNTS[name.partition(",")[0]]:
            cells = [f"{errors[n_features <= count][-1]:.1f}" for n_features, errors in curves]
            print_row(name, count, *cells)
        for penalty, (n_features, errors) in zip(PENALTIES, curves, strict=True):
            axes.plot(n_features[n_features > 0], errors[n_features > 0], label=penalty)
        axes.set(title=name, xlabel="features used", ylabel="test error, %")
        axes.set_xscale("log" if "rcv1" in name else "linear")
    panels[0].legend()


def plot_error_by_time(name, alpha, error_axes, size_axes):
    data = load_dataset(name)
    for update in "auto", "gradboost", "adaboost":
        model = SparseBoostClassifier(alpha=alpha, penalty="l1/linf", update=update, n_jobs=1)
        model.set_params(standardize=name != "rcv1", max_iter=1).fit(data.X, data.y)
        points = []
        for steps in 2 ** np.arange(9):
            start_time = time.perf_counter()
            model.set_params(max_iter=int(steps)).fit(data.X, data.y)
            seconds = time.perf_counter() - start_time
            error = 100 - 100 * model.score(data.X_test, data.y_test)
            points.append((seconds, error, np.count_nonzero(model.coef_)))
        print_row(
            name,
            update,
            model.n_iter_,
            f"{seconds:.2f}",
            f"{model.objective_:.6f}",
            f"{error:.1f}",
            points[-1][2],
        )
        seconds, errors, sizes = np.array(points).T
        error_axes.semilogx(seconds, errors, ".-", label=update)
        size_axes.semilogx(seconds, sizes, ".-")
    error_axes.set(title=f"{name}, l1/linf", xlabel="seconds", ylabel="test error, %")
    size_axes.set(title=f"{name}, l1/linf", xlabel="seconds", ylabel="non-zero weights")
    error_axes.legend()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    figure, (top, bottom) = plt.subplots(2, 4, figsize=(13, 6.4), layout="constrained")
    plot_error_by_features(top)
    columns = "Set", "Update", "Steps", "Seconds", "Objective", "Error, %", "Non-zero weights"
    print_header("Each update under ℓ1/ℓ∞, for at most 256 steps", *columns)
    plot_error_by_time("rcv1", 1e-3, *bottom[:2])
    plot_error_by_time("satimage", 0.02, *bottom[2:])
    for axes in figure.axes:
        axes.tick_params(which="minor", labelbottom=False)  # on a log scale they overlap
    save_figure(figure, "sparsity-paper.png")
