"""Terse fits on edge-case tables."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from terseboost import TerseClassifier, TerseRegressor


def generate_tables(rng):
    """Yield (X, y) pairs with unusual shapes and values."""
    codes = rng.integers(700, size=(2000, 2))
    yield pd.DataFrame(codes).astype("category"), 1.0 * (codes[:, 0] % 2 + codes[:, 1] % 3)
    codes = rng.integers(2, size=(200, 3))
    yield pd.DataFrame(codes).astype("category"), codes.sum(axis=1) % 2 + codes[:, 0] / 9
    wide = rng.normal(size=(70, 260))
    yield wide, wide[:, 0] * wide[:, -1]
    sparse_values = rng.normal(size=(333, 150)) * (rng.random((333, 150)) < 0.05)
    sparse_values[rng.random(sparse_values.shape) < 0.002] = np.nan
    yield sp.csr_array(sparse_values), np.nansum(sparse_values[:, ::10], axis=1)
    degenerate = np.tile(rng.normal(size=(129, 1)), 7)
    degenerate[:, 0] = np.nan
    degenerate[:, 1] = 3
    degenerate[1:, 2] = np.nan
    degenerate[:, 3] = np.where(degenerate[:, 3] > 0, 1, np.nan)
    degenerate[::2, 4] = np.inf
    degenerate[::5, 5] = -1e308
    yield degenerate, degenerate[:, 6]
    yield degenerate[:, :2], degenerate[:, 6]
    yield degenerate[:, 3:4], degenerate[:, 6]
    for n_rows in 2, 3, 16, 17:
        yield rng.normal(size=(n_rows, 2)), np.arange(n_rows) * 1.0


TABLES = list(generate_tables(np.random.default_rng(0)))


@pytest.mark.filterwarnings("ignore::UserWarning")  # about models without terms
@pytest.mark.parametrize("X, y", TABLES)
def test_predictions_are_finite_and_size_is_within_budget(X, y):
    full_budget_params = {"early_stopping": False, "max_conditions": 18}
    ranks = y.argsort().argsort()
    for estimator, target in [
        (TerseRegressor(max_conditions=10), y),
        (TerseRegressor(**full_budget_params, form="product", max_bins=None, max_factors=16), y),
        (TerseRegressor(**full_budget_params, loss="quantile", quantile=[0.1, 0.5, 0.9]), y),
        (TerseClassifier(max_factors=1, max_features=1, max_bins=2), ranks * 2 // len(y)),
        (TerseClassifier(**full_budget_params, form="rule", alpha=1e-3), ranks * 17 // len(y)),
    ]:
        model = estimator.set_params(effort="quick").fit(X, target)
        assert np.isfinite(getattr(model, "predict_proba", model.predict)(X)).all()
        assert model.size_.conditions <= (model.max_conditions or np.inf)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "index, min_score",
    [(0, 0.6), (1, 0.99), (3, 0.5), (4, 0.97), (6, 0.55)],
    ids=["many categories", "parity", "sparse", "degenerate columns", "only missingness"],
)
def test_signal_is_found(index, min_score):
    X, y = TABLES[index]
    assert TerseRegressor(max_conditions=30).fit(X, y).score(X, y) > min_score
