"""The ℓ1 path of the log-link losses beside glum's. Usage: python benchmarks/glm.py"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse as sp
from datasets import get_dataset_directory
from glum import GeneralizedLinearRegressor, TweedieDistribution
from harness import measure_time, print_header, print_row
from sklearn.metrics import mean_tweedie_deviance

from terseboost import SparseBoostRegressor

POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}


def generate_problems():
    """Yield a name, a loss, X, the rates and the exposures."""
    table = pd.read_parquet(get_dataset_directory("fremtpl2") / "data.parquet")
    exposure, claims = (table.pop(name).to_numpy(float) for name in ("exposure", "target"))
    numeric_columns = table.select_dtypes("number").astype(float)
    indicator_columns = pd.get_dummies(table.drop(columns=numeric_columns.columns), dtype=float)
    X = np.ascontiguousarray(
        np.hstack(
            [(numeric_columns - numeric_columns.mean()) / numeric_columns.std(), indicator_columns]
        )
    )
    yield "fremtpl2, dense", "poisson", X, claims / exposure, exposure
    yield "fremtpl2, sparse", "poisson", sp.csc_matrix(X), claims / exposure, exposure

    rng = np.random.default_rng(0)
    X = rng.normal(size=(50_000, 100))
    exposure = rng.uniform(0.2, 1, 50_000)
    X[:, 1:] = 0.6 * X[:, :-1] + 0.8 * X[:, 1:]
    mean = np.exp(X @ (rng.normal(0, 0.15, 100) * (rng.random(100) < 0.3)))
    amounts = rng.gamma(rng.poisson(mean * exposure)) / exposure
    yield "50,000 × 100", "tweedie", X, amounts, exposure
    yield "50,000 × 100", "gamma", X, rng.gamma(2, mean / 2), exposure


def compute_objectives(X, y, exposure, power, alphas, coefs, intercepts):
    deviance = partial(mean_tweedie_deviance, y, sample_weight=exposure, power=power)
    losses = [
        deviance(np.exp(X @ coef + intercept)) / 2
        for coef, intercept in zip(coefs, intercepts, strict=True)
    ]
    return losses + alphas * np.abs(coefs).sum(axis=1)


def compare_with_glum(name, loss, X, y, exposure):
    """Give each side the loosest tolerance that is within 1e-6 of the optimum at every alpha."""
    model = SparseBoostRegressor(loss=loss, penalty="l1", standardize=False, n_jobs=1)
    reference_path, default_seconds = measure_time(
        partial(model.path, X, y, sample_weight=exposure), max_calls=2
    )
    compute_path_objectives = partial(
        compute_objectives, X, y, exposure, POWERS[loss], reference_path.alphas
    )
    optimum = compute_path_objectives(reference_path.coefs[:, 0], reference_path.intercepts[:, 0])

    def solve_with_terseboost(tol):
        path = model.set_params(tol=tol).path(X, y, reference_path.alphas, exposure)
        return path.coefs[:, 0], path.intercepts[:, 0]

    def solve_with_glum(tol):
        peer = GeneralizedLinearRegressor(
            family=TweedieDistribution(POWERS[loss]),
            link="log",
            l1_ratio=1,
            alpha=list(reference_path.alphas),
            alpha_search=True,
            gradient_tol=tol,
        )
        peer.fit(X, y, exposure)
        return peer.coef_path_, peer.intercept_path_

    def time_at_equal_objective(solve):
        for tol in np.logspace(-1, -8, 15):
            if (compute_path_objectives(*solve(tol)) / optimum).max() < 1 + 1e-6:
                return measure_time(partial(solve, tol), max_calls=3)[1]
        return np.nan

    glum_seconds = time_at_equal_objective(solve_with_glum)
    seconds = time_at_equal_objective(solve_with_terseboost)
    print_row(
        name,
        loss,
        f"{glum_seconds:.2f}",
        f"{seconds:.2f}",
        f"{glum_seconds / seconds:.1f}",
        f"{default_seconds:.2f}",
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    columns = "glum, s", "Ours, s", "Times as fast", "Ours at the default tol, s"
    print_header("The ℓ1 path of 30 alphas, at equal objective", "Problem", "Loss", *columns)
    for problem in generate_problems():
        compare_with_glum(*problem)
