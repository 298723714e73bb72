"""The sparse solver beside its peers. Usage: python benchmarks/linear.py [PART...]

PEER_PYTHON names a Python with adelie and spams-bin, and RSCRIPT an Rscript with glmnet.
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse as sp
from datasets import load_dataset
from harness import measure_time, print_header, print_row, run_parts
from scipy.special import logsumexp
from scoring import read_table
from sklearn.linear_model import LogisticRegression, MultiTaskLasso
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler, normalize

from terseboost import SparseBoostClassifier, SparseBoostRegressor

EXTERNAL_DIRECTORY = Path(__file__).parent / "external"
COMMANDS = {
    "adelie": [os.environ.get("PEER_PYTHON"), EXTERNAL_DIRECTORY / "numpy1_peers.py", "adelie"],
    "SPAMS": [os.environ.get("PEER_PYTHON"), EXTERNAL_DIRECTORY / "numpy1_peers.py", "spams"],
    "glmnet": [os.environ.get("RSCRIPT"), EXTERNAL_DIRECTORY / "glmnet_path.R"],
}
COLUMNS = "Problem", "Peer", "Peer, s", "Ours, s", "Times as fast", "Our objective / theirs - 1"
SOLVER_OPTIONS = {"standardize": False, "n_jobs": 1}


def solve_with_external_peer(peer, X, y, alphas):
    """Return a peer's seconds, and its coefficients and intercepts along the alphas."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if sp.issparse(X):
            scipy.io.mmwrite(directory / "X.mtx", X)
        else:
            X.tofile(directory / "X")
        y.astype(float).tofile(directory / "y")
        np.asarray(alphas).tofile(directory / "alphas")
        environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        subprocess.run([*COMMANDS[peer], directory], check=True, env=environment)
        solution = np.fromfile(directory / "solution").reshape(-1, len(alphas), X.shape[1] + 1)
        solution = solution.transpose(1, 0, 2)
        return np.fromfile(directory / "seconds").item(), solution[..., 1:], solution[..., 0]


def compute_multinomial_objectives(X, y, alphas, coefs, intercepts, order):
    for alpha, coef, intercept in zip(alphas, coefs, intercepts, strict=True):
        scores = X @ coef.T + intercept
        loss = np.mean(logsumexp(scores, axis=1) - scores[np.arange(len(y)), y])
        yield loss + alpha * np.linalg.norm(coef, order, axis=0).sum()


def compare_external_peers(problem, peers, X, y, model, alphas, order):
    path, our_seconds = measure_time(partial(model.path, X, y, alphas))
    compute_objectives = partial(compute_multinomial_objectives, X, y, path.alphas, order=order)
    for peer in peers:
        if COMMANDS[peer][0] is None:
            print_row(problem, peer, "not set up", f"{our_seconds:.2f}", "", "")
            continue
        peer_seconds, *solution = solve_with_external_peer(peer, X, y, path.alphas)
        excess = np.divide(
            list(compute_objectives(path.coefs, path.intercepts)),
            list(compute_objectives(*solution)),
        )
        print_row(
            problem,
            peer,
            f"{peer_seconds:.2f}",
            f"{our_seconds:.2f}",
            f"{peer_seconds / our_seconds:.1f}",
            f"{excess.max() - 1:.0e}",
        )


def load_multiclass(name):
    X, y, _, _ = load_dataset(name)
    if not sp.issparse(X):
        X = StandardScaler().fit_transform(X)
    return X, np.unique(y, return_inverse=True)[1]


def run_paths():
    print_header(
        "Grouped multinomial path, 30 alphas; the objective is at the worst alpha", *COLUMNS
    )
    for name in "usps", "rcv1":
        compare_external_peers(
            name,
            ["adelie", "glmnet"],
            *load_multiclass(name),
            SparseBoostClassifier(**SOLVER_OPTIONS),
            None,
            2,
        )


def run_small():
    print_header("The same path on small tables", *COLUMNS)
    for name in "eucalyptus", "cardiotocography", "page_blocks", "dry_bean":
        table = read_table(name)
        y = pd.factorize(table.pop("target"))[0]
        X = table.select_dtypes("number").astype(float)
        X = np.ascontiguousarray(StandardScaler().fit_transform(X.fillna(X.mean())))
        compare_external_peers(
            name, ["adelie"], X, y, SparseBoostClassifier(**SOLVER_OPTIONS), None, 2
        )


def run_auto():
    print_header('A default fit, with alpha="auto"', "Problem", "Fit, s", "Alpha", "Test log loss")
    for name in "letter", "reuters52":
        X, y, X_test, y_test = load_dataset(name)
        model, seconds = measure_time(partial(SparseBoostClassifier(n_jobs=1).fit, X, y))
        loss = log_loss(y_test, model.predict_proba(X_test), labels=model.classes_)
        print_row(name, f"{seconds:.1f}", f"{model.alpha_:.2g}", f"{loss:.4f}")


def run_linf():
    print_header("ℓ1/ℓ∞ multinomial at alpha 0.02", *COLUMNS)
    model = SparseBoostClassifier(penalty="l1/linf", **SOLVER_OPTIONS)
    for name in "satimage", "usps":
        compare_external_peers(name, ["SPAMS"], *load_multiclass(name), model, [0.02], np.inf)


def generate_word_counts(rng, n_rows, n_columns, nonzeros_per_row):
    """Return sparse rows of unit norm, whose column frequencies follow Zipf's law."""
    columns = (n_columns ** rng.random(n_rows * nonzeros_per_row) - 1).astype(np.int32)
    row_offsets = np.arange(0, len(columns) + 1, nonzeros_per_row, dtype=np.int32)
    X = sp.csr_array((rng.random(len(columns)), columns, row_offsets), shape=(n_rows, n_columns))
    X.sum_duplicates()
    return normalize(X, copy=False)


def generate_problems(n_outputs):
    """Yield a wide sparse and a tall dense problem, with noisy linear targets."""
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(100_000, 200))
    for column in range(1, 200):
        dense[:, column] = 0.6 * dense[:, column - 1] + 0.8 * dense[:, column]
    tables = {
        "20,000 × 500,000 sparse": generate_word_counts(rng, 20_000, 500_000, 100),
        "100,000 × 200 dense": dense,
    }
    for name, X in tables.items():
        weights = rng.normal(size=(X.shape[1], n_outputs)) * (rng.random((X.shape[1], 1)) < 0.2)
        signal = X @ weights
        yield name, X, (signal - signal.mean(0)) / signal.std(0) + rng.normal(0, 0.5, signal.shape)


def compare_at_equal_objective(problem, X, y, estimator, peers, compute_objective):
    """Give each peer the loosest tolerance that comes within 1e-6 of our objective."""
    model, our_seconds = measure_time(partial(estimator.fit, X, y))
    for name, create_peer in peers.items():
        for tol in 10.0 ** np.arange(-1, -9, -1):
            peer, seconds = measure_time(partial(create_peer(tol=tol).fit, X, y), max_calls=1)
            excess = compute_objective(model) / compute_objective(peer) - 1
            if excess > -1e-6:
                break
        seconds = min(
            seconds, measure_time(partial(create_peer(tol=tol).fit, X, y), max_calls=3)[1]
        )
        print_row(
            problem,
            name,
            f"{seconds:.3f}",
            f"{our_seconds:.3f}",
            f"{seconds / our_seconds:.1f}",
            f"{excess:.0e}",
        )


def run_binary():
    import skglm  # the other parts run without it

    print_header("Binary ℓ1 log loss at 2% of the largest useful alpha", *COLUMNS)
    X, y, _, _ = load_dataset("rcv1")
    problems = [("rcv1, largest class", X, y == np.bincount(y.astype(int)).argmax())]
    problems += [(name, X, y[:, 0] > 0) for name, X, y in generate_problems(1)]
    for name, X, y in problems:
        alpha = 0.02 * np.abs(X.T @ (y - y.mean())).max() / len(y)
        if sp.issparse(X):
            X.indices = X.indices.astype(np.int32)
            X.indptr = X.indptr.astype(np.int32)

        def compute_objective(model, X=X, y=y, alpha=alpha):
            margins = (2 * y - 1) * (X @ model.coef_[0] + model.intercept_)
            return np.logaddexp(0, -margins).mean() + alpha * np.abs(model.coef_).sum()

        # liblinear penalises the intercept; a large intercept_scaling makes that negligible.
        liblinear = {
            "solver": "liblinear",
            "l1_ratio": 1,
            "intercept_scaling": 1000,
            "max_iter": 1000,
        }
        peers = {
            "liblinear": partial(LogisticRegression, C=1 / (alpha * len(y)), **liblinear),
            "skglm": partial(skglm.SparseLogisticRegression, alpha=alpha),
        }
        compare_at_equal_objective(
            name,
            X,
            y,
            SparseBoostClassifier(alpha=alpha, penalty="l1", **SOLVER_OPTIONS),
            peers,
            compute_objective,
        )


def run_multitask():
    import skglm

    print_header("Squared loss on 10 outputs at 2% of the largest useful alpha", *COLUMNS)
    for name, X, Y in generate_problems(10):
        alpha = 0.02 * np.linalg.norm(X.T @ (Y - Y.mean(0)), axis=1).max() / len(Y)

        def compute_objective(model, X=X, Y=Y, alpha=alpha):
            squares = ((X @ model.coef_.T + model.intercept_ - Y) ** 2).sum() / (2 * len(Y))
            return squares + alpha * np.linalg.norm(model.coef_, axis=0).sum()

        peers = {"skglm": partial(skglm.MultiTaskLasso, alpha=alpha)}
        if not sp.issparse(X):  # scikit-learn's would need 80 GB for the dense form
            peers["MultiTaskLasso"] = partial(MultiTaskLasso, alpha=alpha)
        compare_at_equal_objective(
            name,
            X,
            Y,
            SparseBoostRegressor(alpha=alpha, **SOLVER_OPTIONS),
            peers,
            compute_objective,
        )


def run_memory():
    rng = np.random.default_rng(0)
    size = 1_000_000
    X = generate_word_counts(rng, size, size, 57)
    weights = rng.normal(size=(size, 10)) * (rng.random((size, 1)) < 0.1)
    y = (X @ weights * 8 + rng.gumbel(size=(size, 10))).argmax(axis=1)
    tracemalloc.start()
    start_time = time.perf_counter()
    model = SparseBoostClassifier(alpha=2e-5, **SOLVER_OPTIONS).fit(X, y)
    seconds = time.perf_counter() - start_time
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    data_bytes = X.data.nbytes + X.indices.nbytes + X.indptr.nbytes
    columns = "Non-zeros", "Features kept", "Fit, s", "Data, MB", "Peak beyond the data, MB"
    print_header("A million rows, a million features, 10 classes", *columns)
    print_row(
        f"{X.nnz:,}",
        model.size_.features,
        f"{seconds:.0f}",
        round(data_bytes / 1e6),
        round(peak_bytes / 1e6),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for form in np.asarray, sp.csr_array:  # loads the kernels
        SparseBoostClassifier(alpha=0.01).fit(form(np.eye(40)), np.arange(40) % 2)
    run_parts(
        [run_paths, run_small, run_auto, run_linf, run_binary, run_multitask, run_memory],
        sys.argv[1:],
    )
