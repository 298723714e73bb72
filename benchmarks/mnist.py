"""The first paper's longest run: 100,000 products of 3 stumps on MNIST, on one thread.

    python benchmarks/mnist.py CHECKPOINT [--rounds N]

It takes an hour or two. Ctrl-C prints the figures so far, and the same command resumes.
"""

import argparse
import contextlib
import time
from dataclasses import replace
from pathlib import Path

import datasets
import numpy as np
from harness import print_header, print_row

from terseboost import AdaBoostMHClassifier, load
from terseboost._estimators.session import PROGRESS_CALLBACK

CHECKPOINT_SECONDS = 900


def fit_with_checkpoints(model, X, y, checkpoint):
    """Fit, and return the CPU seconds from the start to the end of each round."""
    seconds = []
    start_time = time.process_time()
    last_save_time = start_time

    def handle_progress(_step, _status, save_partial_model):
        nonlocal last_save_time
        seconds.append(time.process_time() - start_time)
        if time.process_time() - last_save_time > CHECKPOINT_SECONDS:
            save_partial_model()
            model.save(checkpoint)
            last_save_time = time.process_time()

    PROGRESS_CALLBACK.set(handle_progress)
    with contextlib.suppress(KeyboardInterrupt):
        model.fit(X, y)
    model.save(checkpoint)
    return seconds


def compute_staged_errors(model, round_counts, X, y):
    """Yield the test error after each number of rounds. `staged_predict` would take minutes."""
    full_model = model.model_
    scores = 0
    scored_count = 0
    for count in round_counts:
        model.model_ = replace(
            full_model,
            intercept=0 * full_model.intercept,
            terms=full_model.terms[scored_count:count],
        )
        scores = scores + model.decision_function(X)
        scored_count = count
        yield 100 * np.mean(model.classes_[(scores + full_model.intercept).argmax(axis=1)] != y)
    model.model_ = full_model


def main(checkpoint, rounds):
    X, y, X_test, y_test = datasets.load_dataset("mnist")
    model = AdaBoostMHClassifier(n_factors=3, early_stopping=False)
    resumed_rounds = 0
    if checkpoint.exists():
        model = load(checkpoint)
        resumed_rounds = model.n_iter_
    model.set_params(n_estimators=rounds, warm_start=True, n_jobs=1)
    seconds = fit_with_checkpoints(model, X, y, checkpoint)

    print_header("Products of 3 on mnist", "Rounds", "Test error, %", "CPU seconds so far")
    steps = [100, 300, 1000, 3000, 5000, *range(10_000, model.n_iter_, 10_000)]
    round_counts = [*(count for count in steps if count < model.n_iter_), model.n_iter_]
    for count, error in zip(
        round_counts, compute_staged_errors(model, round_counts, X_test, y_test), strict=True
    ):
        print_row(
            f"{count:,}", f"{error:.2f}", "" if resumed_rounds else f"{seconds[:count][-1]:,.0f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkpoint", type=Path, help="a model file to save to and resume from")
    parser.add_argument("--rounds", type=int, default=100_000)
    main(**vars(parser.parse_args()))
