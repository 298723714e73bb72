"""Test error by round for stumps, products and trees, with sizes chosen by validation.

Usage: python benchmarks/products_paper.py [ROUNDS]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from datasets import load_dataset
from harness import print_header, print_row, save_figure
from sklearn.model_selection import train_test_split

from terseboost import AdaBoostMHClassifier

DATASET_NAMES = "pendigits", "letter", "usps", "isolet"
SIZES = {
    "stump": [{}],
    "product": [{"n_factors": size} for size in (2, 3, 5, 10)],
    "tree": [{"n_nodes": size} for size in (4, 8, 20)],
}


def compute_staged_errors(model, X, y):
    return np.array([100 * np.mean(labels != y) for labels in model.staged_predict(X)])


def select_size(learner, X, y, rounds):
    """Return the size with the minimum validation error over the last half of the rounds."""
    X, X_val, y, y_val = train_test_split(X, y, test_size=0.25, stratify=y, random_state=0)

    def compute_validation_error(size):
        model = AdaBoostMHClassifier(
            learner=learner, n_estimators=rounds, early_stopping=False, **size
        ).fit(X, y)
        return compute_staged_errors(model, X_val, y_val)[model.n_iter_ // 2 :].mean()

    return min(SIZES[learner], key=compute_validation_error) if len(SIZES[learner]) > 1 else {}


def main(rounds):
    reported_rounds = [count for count in (100, 1000, 10_000) if count < rounds] + [rounds]
    columns = (f"Error at {count:,}, %" for count in reported_rounds)
    print_header("The first paper's comparison", "Set", "Learner", *columns, "Stored numbers")
    figure, panels = plt.subplots(1, len(DATASET_NAMES), figsize=(13, 3.4), layout="constrained")
    for name, axes in zip(DATASET_NAMES, panels, strict=True):
        X, y, X_test, y_test = load_dataset(name)
        for learner in SIZES:
            size = select_size(learner, X, y, min(rounds, 1000))
            model = AdaBoostMHClassifier(
                learner=learner, n_estimators=rounds, early_stopping=False, **size
            ).fit(X, y)
            errors = compute_staged_errors(model, X_test, y_test)
            label = " of ".join([learner, *map(str, size.values())])
            print_row(
                name,
                label,
                *(f"{errors[:count][-1]:.2f}" for count in reported_rounds),
                f"{model.size_.numbers:,}",
            )
            axes.loglog(np.arange(len(errors)) + 1, errors, label=label)
        axes.set(title=name, xlabel="rounds", ylabel="test error, %")
        axes.legend()
    save_figure(figure, "products-paper.png")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3000)
