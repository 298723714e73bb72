"""Matrix factorisation on MovieLens 100K. Usage: python benchmarks/matrix.py [PART...]"""

import sys
import time
import tracemalloc
from functools import partial

import cvxpy as cp
import numpy as np
import surprise
from datasets import load_dataset
from harness import measure_time, print_header, print_row, run_parts

from terseboost import MatrixBoostClassifier, MatrixBoostRegressor
from terseboost._threads import Threads
from terseboost._training.matrix.observations import Observations
from terseboost._training.matrix.signs import SignLearner


def format_rmse(predicted, y):
    return f"{np.sqrt(np.mean((predicted - y) ** 2)):.4f}"


def run_ratings():
    print_header("MovieLens 100K, split u1", "Model", "Test RMSE", "Rank", "Fit, s")
    X, y, X_test, y_test = load_dataset("movielens100k")

    def evaluate_model(label, **parameters):
        model, seconds = measure_time(
            partial(MatrixBoostRegressor(n_jobs=1, **parameters).fit, X, y)
        )
        print_row(
            label,
            format_rmse(model.predict(X_test), y_test),
            len(model.factor_weights_),
            f"{seconds:.2f}",
        )
        return model

    evaluate_model("sign factors, defaults", factors="sign")
    alpha = evaluate_model("real factors, defaults").alpha_
    evaluate_model("real factors at that alpha", alpha=alpha)
    evaluate_model("real factors at that alpha, 2 passes", alpha=alpha, n_estimators=2)
    triples = [(*pair, rating, None) for pair, rating in zip(X.tolist(), y.tolist(), strict=True)]
    train = surprise.Dataset(surprise.Reader()).construct_trainset(triples)
    for label, options in {
        "defaults": {},
        "tuned": {"n_epochs": 50, "lr_all": 0.01, "reg_all": 0.1},
    }.items():
        peer, seconds = measure_time(partial(surprise.SVD(random_state=0, **options).fit, train))
        predicted = np.array([peer.predict(*pair).est for pair in X_test.tolist()])
        print_row(f"Surprise SVD, {label}", format_rmse(predicted, y_test), 100, f"{seconds:.2f}")


def run_max_margin():
    """Hinge loss with the trace norm, its strength chosen on a tenth of the training entries."""
    X, y, X_test, y_test = load_dataset("movielens100k")
    is_test = np.arange(len(y) + len(y_test)) >= len(y)
    X = np.vstack([X, X_test]).astype(int)
    y = np.append(y, y_test)
    top_ids = [np.sort(np.argsort(-np.bincount(ids), kind="stable")[:100]) for ids in X.T]
    keep_mask = np.isin(X[:, 0], top_ids[0]) & np.isin(X[:, 1], top_ids[1])
    X = np.column_stack(
        [np.searchsorted(ids, column) for ids, column in zip(top_ids, X[keep_mask].T, strict=True)]
    )
    y = np.where(y[keep_mask] > 3, 1, -1)
    test = is_test[keep_mask]
    title = "Liked (4 or 5) or not, top 100 users × 100 films"
    title += f": {(~test).sum():,} entries, {test.sum():,} to test"
    print_header(title, "Model", "Sign error, %", "Seconds")
    for label, options in {
        "sign factors, no biases (the paper's model)": {"factors": "sign", "biases": False},
        "sign factors": {"factors": "sign"},
        "real factors": {},
    }.items():
        model, seconds = measure_time(
            partial(MatrixBoostClassifier(n_jobs=1, **options).fit, X[~test], y[~test])
        )
        print_row(label, f"{100 - 100 * model.score(X[test], y[test]):.1f}", f"{seconds:.2f}")

    def compute_trace_norm_error(train, evaluation_mask, strength):
        matrix = cp.Variable((100, 100))
        hinge = cp.sum(cp.pos(1 - cp.multiply(y[train], matrix[X[train, 0], X[train, 1]])))
        cp.Problem(cp.Minimize(hinge + strength * cp.normNuc(matrix))).solve(cp.SCS, eps=1e-3)
        return 100 * np.mean(
            np.sign(matrix.value[X[evaluation_mask, 0], X[evaluation_mask, 1]])
            != y[evaluation_mask]
        )

    validation_mask = ~test & (np.random.default_rng(0).random(len(y)) < 0.1)
    strength = min(
        (2, 4, 6, 9),
        key=partial(compute_trace_norm_error, ~test & ~validation_mask, validation_mask),
    )
    error, seconds = measure_time(
        partial(compute_trace_norm_error, ~test, test, strength), max_calls=1
    )
    print_row("trace norm and hinge loss, one CVXPY solve", f"{error:.1f}", f"{seconds:.2f}")


def run_edges():
    print_header("Edges on the residuals of the biases, mean of 20 seeds", "Start", "Edge", "ms")
    X, y, _, _ = load_dataset("movielens100k")
    inputs = MatrixBoostRegressor()._read_fit_inputs(X, y, None, None, None)
    observations = Observations(inputs.data, inputs.outputs, "squared", Threads(1))
    negative_gradients = observations.compute_quadratic_approximation(
        observations.compute_scores(observations.fit_baseline_model(biases=True))
    )[1]
    records = []
    for seed in range(20):
        learner = SignLearner(observations, seed)
        rng = np.random.default_rng(seed)
        learner.set_targets(negative_gradients)
        for _ in range(5):  # in a fit, each round starts from the previous round's vectors
            candidate, seconds = measure_time(learner.search, max_calls=1)
        start_time = time.perf_counter()
        edges = []
        while time.perf_counter() - start_time < seconds:
            edges.append(learner.optimize_signs(rng.normal(size=observations.padded_shape[1])).edge)
        records.append([(candidate.edge, seconds), (max(edges), time.perf_counter() - start_time)])
    for label, (edge, seconds) in zip(
        ("singular vectors", "the best of random ones"), np.mean(records, axis=0), strict=True
    ):
        print_row(label, f"{edge / 2**29:.4f}", f"{1e3 * seconds:.1f}")


def run_scale():
    print_header(
        "Generated ratings",
        "Ratings",
        "Factors",
        "Seconds a round",
        "Peak memory with the input, MB",
    )
    rng = np.random.default_rng(0)
    for count in 1_000_000, 10_000_000:
        X = np.column_stack(
            [rng.integers(count // 100, size=count), rng.integers(20_000, size=count)]
        )
        y = (
            np.sin(X[:, 0]) * np.cos(X[:, 1])
            + np.sin(3 * X[:, 0]) * np.sin(X[:, 1])
            + rng.normal(0, 0.5, count)
        )
        for factors in "sign", "real":
            model = MatrixBoostRegressor(factors=factors, n_estimators=10, max_rank=10, n_jobs=1)
            tracemalloc.start()
            model.fit(X, y)
            peak_bytes = tracemalloc.get_traced_memory()[1] + X.nbytes + y.nbytes
            tracemalloc.stop()
            model.set_params(alpha=model.alpha_, early_stopping=False)
            one_round_seconds, total_seconds = (
                measure_time(partial(model.set_params(n_estimators=n).fit, X, y), max_calls=1)[1]
                for n in (1, 4)
            )
            round_seconds = (total_seconds - one_round_seconds) / (model.n_iter_ - 1)
            print_row(
                f"{count:,}",
                factors,
                f"{round_seconds:.2f}",
                round(peak_bytes / 1e6),
            )


if __name__ == "__main__":
    for factors in "sign", "real":  # loads the kernels
        MatrixBoostRegressor(factors=factors).fit(np.arange(200).reshape(-1, 2) % 7, np.arange(100))
    run_parts([run_ratings, run_max_margin, run_edges, run_scale], sys.argv[1:])
