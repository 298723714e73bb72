"""The decomposition into effects, against brute-force partial dependence."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from effect_models import (
    AGE,
    BINARY,
    INCOME,
    RAMP_TERMS,
    STEP_TERMS,
    attach_statistics,
    make_loan_model,
    make_loan_rows,
    make_rule,
)
from numpy.testing import assert_allclose
from random_models import TASKS, make_random_model, make_random_rows, wrap_in_estimator
from sklearn.inspection import partial_dependence

from terseboost import TerseRegressor, load
from terseboost._data.schema import Outputs, Schema
from terseboost._inspection.effects import get_effects
from terseboost._model.effects_statistics import read_effect_statistics
from terseboost._model.link import Link
from terseboost._model.model import Model
from terseboost._model.survival import BaselineHazard
from terseboost._model.terms import Condition


def compute_centred_dependence(estimator, X, features, weights=None):
    """Return the partial dependence at each row of X, by scoring every pair of rows."""
    n_rows = len(X)
    rows = X.iloc[np.tile(np.arange(n_rows), n_rows)].reset_index(drop=True)
    for feature in features:
        rows[feature] = X[feature].iloc[np.arange(n_rows).repeat(n_rows)].reset_index(drop=True)
    scores = estimator._compute_scores(rows).reshape(n_rows, n_rows, -1)
    dependence = np.average(scores, axis=1, weights=weights)
    return dependence - np.average(dependence, axis=0, weights=weights)


def evaluate_columns(effect, X):
    return effect.evaluate(X).reshape(len(X), -1)


def assert_effects_match_definition(estimator, effects, X, weights=None):
    expected = {}
    for effect in sorted(effects, key=lambda effect: len(effect.features)):
        values = compute_centred_dependence(estimator, X, effect.features, weights)
        if len(effect.features) == 2:
            values -= sum(expected[(feature,)] for feature in effect.features)
        expected[effect.features] = values
        assert_allclose(evaluate_columns(effect, X), values, atol=1e-9)


@pytest.mark.parametrize("seed, task", list(enumerate(["binary", "softmax", "identity"])))
def test_effects_equal_brute_force_partial_dependence(seed, task):
    X = make_random_rows(seed, 20)
    weights = np.random.default_rng(seed).uniform(0.5, 2, len(X))
    estimator = attach_statistics(make_random_model(seed, task), X, weights=weights)
    effects = get_effects(estimator, X, sample_weight=weights)
    assert_effects_match_definition(estimator, effects, X, weights)
    saved_effects = get_effects(estimator)  # exact too, since no term reads over four features
    for effect in effects:
        saved_effect = saved_effects.find(effect.feature_indices)
        assert_allclose(saved_effect.evaluate(X), effect.evaluate(X), atol=1e-9)


def test_special_values_belong_to_their_feature():
    X = make_loan_rows(n_rows=30)
    terms = [term for term in RAMP_TERMS if term is not STEP_TERMS[-1]]
    estimator = attach_statistics(make_loan_model(terms), X)
    for effects in get_effects(estimator), get_effects(estimator, X):
        assert sum(effect.features == ("late",) for effect in effects) == 1
        assert_effects_match_definition(estimator, effects, X)
    [late] = [effect for effect in effects if effect.features == ("late",)]
    ranges = [record["range"] for record in late.records]
    assert ranges[-3:] == ["late = 96 (code)", "late = 98 (code)", "late is missing"]


def make_numeric_regressor(*terms, n_features=12):
    outputs = Outputs("regression", 1, np.zeros(0))
    return wrap_in_estimator(
        Model(Schema(n_features), outputs, np.ones(1), terms, Link("identity"))
    )


def make_ramp_product(features):
    return make_rule(5, *(Condition(feature, -1, ramp_end=0.5) for feature in features))


def test_effects_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(25, 12)) + rng.normal(size=(25, 1))
    estimator = make_numeric_regressor(*map(make_ramp_product, [[0, 0, 1], range(6), range(12)]))
    for container in np.array, sp.csr_array:
        [effect] = [e for e in get_effects(estimator, container(X)) if e.features == (0,)]
        expected = partial_dependence(estimator, X, [0], method="brute", custom_values={0: X[:, 0]})
        assert_allclose(effect.evaluate(X), expected["average"][0] - expected["average"].mean())


def test_saved_means_of_long_terms_assume_independence():
    X = np.array(np.meshgrid(*[[-1, 0, 1.0]] * 6)).reshape(6, -1).T
    model = make_numeric_regressor(make_ramp_product(range(6)), n_features=6).model_
    estimator = attach_statistics(model, X)
    exact_effects = get_effects(estimator, X)
    for effect in get_effects(estimator):
        exact_effect = exact_effects.find(effect.feature_indices)
        assert_allclose(effect.evaluate(X), exact_effect.evaluate(X), atol=1e-12)


@pytest.mark.parametrize("task", TASKS)
def test_effects_and_remainder_add_up_and_have_their_variance_shares(task):
    X = make_random_rows(1)
    kinds = ("rule", "product") * 6 + ("tree", "linear", "lookup")
    estimator = attach_statistics(make_random_model(1, task, kinds), X)
    scores = estimator._compute_scores(X)
    total_variance = scores.var(axis=0).sum()
    effects = get_effects(estimator)
    residuals = scores - effects.base
    for rank, effect in enumerate(effects, 1):
        values = evaluate_columns(effect, X)
        residuals -= values
        share = values.var(axis=0).sum() / total_variance
        assert effect.variance_share == pytest.approx(share, rel=1e-3, abs=1e-12)
        unexplained_share = residuals.var(axis=0).sum() / total_variance
        assert effects.get_unexplained_share(rank) == pytest.approx(unexplained_share, rel=1e-3)
    assert_allclose(effects.evaluate_remainder(X).reshape(scores.shape), residuals, atol=1e-9)
    assert_allclose(effects.base, scores.mean(axis=0))
    shares = [effect.variance_share for effect in effects]
    assert shares == sorted(shares, reverse=True)


def test_pair_models_have_no_remainder_and_offset_is_no_effect():
    X = make_loan_rows()
    terms = [term for term in RAMP_TERMS[:-1] if term is not STEP_TERMS[-1]]
    estimator = attach_statistics(make_loan_model(terms, offset_feature=INCOME), X)
    effects = get_effects(estimator)
    total = effects.base + X.income + sum(effect.evaluate(X) for effect in effects)
    assert_allclose(total, estimator.predict(X))
    assert effects.remainder_share == 0
    assert "The offset income is added" in " ".join(str(estimator.summary()).split())


def test_derived_feature_has_its_own_effect():
    X = make_loan_rows()
    effects = get_effects(attach_statistics(make_loan_model(), X))
    [ratio] = [effect for effect in effects if effect.features == ("income / age",)]
    expected = 0.2 * (X.income / X.age >= 1.25)
    assert_allclose(ratio.evaluate(X), expected - expected.mean())


@pytest.mark.parametrize("positive_index", [0, 1])
def test_records_have_evidence_for_the_positive_class(positive_index):
    X = make_loan_rows()
    outputs = replace(BINARY, positive_index=positive_index)
    rng = np.random.default_rng(1)
    classes = rng.integers(2, size=len(X))
    weights = rng.uniform(0.5, 2, len(X))
    estimator = attach_statistics(make_loan_model(outputs=outputs), X, classes, weights)
    is_positive = classes == positive_index
    probabilities = estimator.predict_proba(X)[:, positive_index]
    for arguments in (), (X, outputs.labels[classes], weights):
        effect = get_effects(estimator, *arguments).find([AGE])
        values = effect.evaluate(X) * (1 if positive_index else -1)
        records = pd.DataFrame(effect.records).fillna({"at_least": -np.inf, "below": np.inf})
        information_value = 0
        for record in records.itertuples():
            w = weights * X.age.between(record.at_least, record.below, "left")
            shares = [w @ rows / (weights @ rows) for rows in (is_positive, ~is_positive)]
            information_value += (shares[0] - shares[1]) * np.log(shares[0] / shares[1])
            expected = {
                "row_count": np.count_nonzero(w),
                "exposure": w.sum(),
                "observed": np.average(is_positive, weights=w),
                "predicted": np.average(probabilities, weights=w),
                "weight_of_evidence": np.log(shares[0] / shares[1]),
                "effect_start": values[X.age[w > 0].idxmin()],
                "effect_end": values[X.age[w > 0].idxmax()],
            }
            assert {name: getattr(record, name) for name in expected} == pytest.approx(
                expected, abs=1e-5
            )
            if arguments:
                assert record.effect == pytest.approx(np.average(values, weights=w))
                assert record.lower <= record.effect <= record.upper
        assert records.row_count.sum() == len(X)
        assert set(records.output) == {outputs.labels[positive_index]}
        assert effect.information_value == pytest.approx(information_value, abs=1e-5)


def test_saved_statistics_round_trip_and_hide_targets_of_few_rows():
    X = make_loan_rows()
    X.loc[0, "age"] = 120
    terms = [*STEP_TERMS, make_rule(1, Condition(AGE, 100))]
    y = np.ones((len(X), 1))
    y[0] = 123_456
    statistics = attach_statistics(make_loan_model(terms), X, y).model_.statistics.effects
    text = json.dumps(statistics.to_record(), allow_nan=False)
    assert "123456" not in text
    assert read_effect_statistics(json.loads(text), 1).to_record() == statistics.to_record()


def test_shares_are_estimated_without_current_statistics():
    X = make_loan_rows(n_rows=2000)
    model = attach_statistics(make_loan_model(), X).model_
    for older_model in replace(model, statistics=None), replace(model, terms=model.terms[1:]):
        estimator = wrap_in_estimator(older_model)
        effects = get_effects(estimator)
        variances = np.array([effect.evaluate(X).var() for effect in effects])
        shares = [effect.variance_share for effect in effects]
        assert_allclose(shares, variances / variances.sum(), atol=0.06)
        assert "row_count" not in effects[0].records[0]
        assert "are estimates" in " ".join(str(estimator.summary()).split())


def test_model_without_references_needs_rows():
    estimator = wrap_in_estimator(make_loan_model())
    with pytest.raises(ValueError, match=r"get_effects\(X_train\)"):
        get_effects(estimator)
    with pytest.raises(ValueError, match="Pass X too"):
        get_effects(estimator, y=[1])
    assert "for each unit of age" in str(estimator.summary())


def test_quantile_levels_share_one_target():
    X = make_random_rows(0)
    y = np.arange(len(X), dtype=float)
    model = make_random_model(0, "quantile", ["rule"] * 3)
    estimator = attach_statistics(model, X, y[:, None]).set_params(quantile=[0.1, 0.5, 0.9])
    assert read_effect_statistics(estimator.model_.statistics.effects.to_record(), 3).totals
    records = pd.DataFrame(get_effects(estimator, X, y)[0].records)
    totals = (records.observed * records.row_count).groupby(records.output).sum()
    assert_allclose(totals, [y.sum()] * 3)


def test_survival_evidence_compares_events_with_expected_events():
    X = make_loan_rows()
    y = pd.DataFrame({"event": X.age % 3 == 0, "time": X.age % 5})
    baseline = BaselineHazard(np.array([1.0, 3]), np.array([0.2, 0.5]))
    model = make_loan_model(baseline_hazard=baseline)
    estimator = attach_statistics(model, X, y.to_numpy(float))
    expected_events = np.exp(estimator.predict(X)) @ np.take([0, 0.2, 0.2, 0.5, 0.5], y.time)
    for arguments in (), (X, y):
        records = pd.DataFrame(get_effects(estimator, *arguments).find([AGE]).records)
        assert records.observed @ records.row_count == pytest.approx(y.event.sum(), rel=1e-5)
        assert records.predicted @ records.row_count == pytest.approx(expected_events, rel=1e-5)


def test_saved_exposure_is_in_the_units_of_sample_weight():
    X = make_loan_rows()
    weights = np.linspace(0.1, 0.9, len(X))
    estimator = TerseRegressor(max_conditions=1, effort="quick", n_jobs=1).fit(X, X.age, weights)
    for fitted, scale in (estimator, 1), (estimator.refit(X, X.age, 7 * weights), 7):
        exposure = sum(record["exposure"] for record in fitted.get_effects()[0].records)
        assert exposure == pytest.approx(scale * weights.sum())


def test_unknown_label_is_refused():
    X = make_loan_rows(n_rows=3)
    estimator = attach_statistics(make_loan_model(outputs=BINARY), X)
    with pytest.raises(ValueError, match="y has a label in row 1"):
        get_effects(estimator, X, ["stayed", "left", "churned"])


@pytest.mark.parametrize("name", ["terse-binary", "sparse-poisson", "adaboost-one-vs-rest"])
def test_version_2_file_has_ranked_effects_and_a_summary(name):
    estimator = load(Path(__file__).parent / "saved" / "0.3.0" / f"{name}.json")
    effects = estimator.get_effects()
    assert sum(effect.variance_share for effect in effects) == pytest.approx(1)
    assert f"{effects[0].name}: " in str(estimator.summary())
