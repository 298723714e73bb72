"""Times adelie or SPAMS, which need their own environment, on the files that linear.py wrote."""

import os
import sys
import time

import numpy as np
import scipy.io


def solve_adelie_path(X, y, alphas):
    import adelie

    n_classes = int(y.max()) + 1
    labels = np.eye(n_classes)[y.astype(int)]
    matrix = np.asfortranarray(X) if isinstance(X, np.ndarray) else adelie.matrix.sparse(X)
    start_time = time.perf_counter()
    state = adelie.grpnet(
        matrix,
        adelie.glm.multinomial(labels),
        lmda_path=alphas / n_classes,
        penalty=np.ones(X.shape[1]),
        early_exit=False,
        progress_bar=False,
        n_threads=1,
    )
    seconds = time.perf_counter() - start_time
    weights = state.betas.toarray().reshape(len(alphas), -1, n_classes)
    return seconds, np.concatenate([state.intercepts[:, None], weights], axis=1).transpose(2, 0, 1)


def solve_spams_linf(X, y, alphas):
    import spams

    X = np.asfortranarray(np.column_stack([X, np.ones(len(X))]))
    initial_weights = np.zeros((X.shape[1], int(y.max()) + 1), order="F")
    options = {"loss": "multi-logistic", "regul": "l1linf", "intercept": True, "numThreads": 1}
    start_time = time.perf_counter()
    weights = spams.fistaFlat(
        np.asfortranarray(y[:, None]),
        X,
        initial_weights,
        lambda1=alphas[0],
        max_it=1000,
        L0=0.1,
        **options,
    )
    return time.perf_counter() - start_time, np.roll(weights, 1, axis=0).T[:, None]


if __name__ == "__main__":
    os.chdir(sys.argv[2])
    y = np.fromfile("y")
    alphas = np.fromfile("alphas")
    is_sparse = os.path.exists("X.mtx")
    X = scipy.io.mmread("X.mtx").tocsc() if is_sparse else np.fromfile("X").reshape(len(y), -1)
    seconds, solution = {"adelie": solve_adelie_path, "spams": solve_spams_linf}[sys.argv[1]](
        X, y, alphas
    )
    np.array(seconds).tofile("seconds")
    solution.tofile("solution")
