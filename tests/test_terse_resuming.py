"""An interrupted Terse fit leaves a usable model, and resumes to an identical result."""

import contextlib
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from terseboost import TerseClassifier, TerseRegressor, load
from terseboost._backend.term_rows import TermSearcher
from terseboost._training.terse import hyperparameters


@contextlib.contextmanager
def record_search_calls(limit=np.inf):
    """Record the search kernel calls, and raise KeyboardInterrupt after `limit` of them."""
    original_call = TermSearcher._call
    calls = []

    def record_call(*arguments):
        if len(calls) >= limit:
            raise KeyboardInterrupt
        calls.append(arguments[1].__name__)
        return original_call(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TermSearcher, "_call", record_call)
        yield calls


def fit_until_interrupt(estimator, n_calls, *data):
    model = clone(estimator)
    with record_search_calls(n_calls), pytest.raises(KeyboardInterrupt):
        model.fit(*data)
    return model


def predict_scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


ESTIMATORS = {
    "default": TerseClassifier(n_jobs=1, max_conditions=30),
    "budgets": TerseClassifier(max_terms=4, max_features=4, class_weight={0: 2}, alpha=1e-3),
    "no_early_stopping": TerseClassifier(
        max_conditions=12, early_stopping=False, loss="exponential"
    ),
    "poisson": TerseRegressor(loss="poisson", monotonic_cst={"size": 1}, cv=3, max_conditions=12),
    "quantile": TerseRegressor(loss="quantile", quantile=(0.1, 0.9), max_conditions=12),
}


@pytest.mark.parametrize(
    "name, constants",
    [
        *((name, {}) for name in ESTIMATORS),
        ("poisson", {"SUBSAMPLE_ROWS": 250}),
        ("default", {"MAX_UNSKETCHED_OUTPUTS": 1, "SKETCH_OUTPUTS": 1}),
    ],
)
def test_resumed_fit_matches_uninterrupted_fit(mixed_data, name, constants, tmp_path, monkeypatch):
    estimator = ESTIMATORS[name]
    for constant, value in constants.items():
        monkeypatch.setattr(hyperparameters, constant, value)
    X = mixed_data[0]
    y = np.unique(mixed_data[1], return_inverse=True)[1]
    with record_search_calls() as calls:
        uninterrupted = clone(estimator).fit(X, y)
    distillation_start = calls.index("revise_term")
    for n_calls in distillation_start // 2, distillation_start - 3, len(calls) - 1:
        model = fit_until_interrupt(estimator, n_calls, X, y)
        assert 0 < model.size_.terms <= (estimator.max_terms or np.inf)
        assert model.size_.conditions <= (estimator.max_conditions or np.inf)
        assert model.score(X, y) > (0 if name == "quantile" else 0.2)  # ties slow quantiles
        model.save(tmp_path / "m.json")
        for resumed in [load(tmp_path / "m.json"), model][
            : 1 + (n_calls == distillation_start // 2)
        ]:
            with record_search_calls() as resumed_calls:
                resumed.set_params(warm_start=True).fit(X, y)
            assert len(resumed_calls) < len(calls)
            assert resumed.unfinished_ is None
            assert_array_equal(predict_scores(resumed, X), predict_scores(uninterrupted, X))


def test_fit_resumes_from_start_and_repeatedly(numeric_data):
    model = fit_until_interrupt(TerseClassifier(warm_start=True), 0, *numeric_data)
    assert model.size_.terms == 0
    assert np.ptp(model.predict_proba(numeric_data[0]), axis=0).max() == 0
    for _ in range(2):
        with record_search_calls(20), pytest.raises(KeyboardInterrupt):
            model.fit(*numeric_data)
    expected = TerseClassifier().fit(*numeric_data)
    assert_array_equal(
        predict_scores(model.fit(*numeric_data), numeric_data[0]),
        predict_scores(expected, numeric_data[0]),
    )


def test_resume_with_different_data_or_parameters_raises(numeric_data):
    X, y = numeric_data
    model = fit_until_interrupt(TerseClassifier(warm_start=True), 30, X, y)
    for parameters, *data in [
        ({}, X[1:], y[1:]),
        ({}, X, y[::-1]),
        ({}, X, y, None, X[:50], y[:50]),
        ({"cv": 3}, X, y),
        ({"cv": None, "ramps": False}, X, y),
    ]:
        with pytest.raises(ValueError, match="other data, validation rows or parameters"):
            model.set_params(**parameters).fit(*data)
    assert model.set_params(warm_start=False).fit(X, y).unfinished_ is None


@pytest.mark.parametrize("value", [-1, 10**6, 10**12, None, "x"])
def test_corrupt_checkpoint_raises(numeric_data, value, tmp_path):
    fit_until_interrupt(TerseClassifier(warm_start=True), 30, *numeric_data).save(
        path := tmp_path / "m.json"
    )
    for field in range(3):
        model = load(path)
        terms = model.unfinished_["runs"][0][0] = list(model.unfinished_["runs"][0][0])
        terms[field] = value
        with pytest.raises(ValueError, match="damaged"):
            model.fit(*numeric_data)


def test_version_1_checkpoint_cannot_be_resumed(numeric_data):
    path = Path(__file__).parent / "saved" / "0.2.0" / "terse-unfinished.json"
    assert json.loads(path.read_text(encoding="utf-8"))["version"] == 1
    with pytest.raises(ValueError, match="another release of terseboost, so it cannot be resumed"):
        load(path).set_params(warm_start=True).fit(*numeric_data)
