"""Shapley values, the training reference, importances and reasons."""

import itertools
import json
import math
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from random_models import (
    SCHEMA,
    TASKS,
    make_random_model,
    make_random_rows,
    make_rule_regressor,
    wrap_in_estimator,
)

from terseboost import (
    AdaBoostMHClassifier,
    MatrixBoostRegressor,
    SparseBoostRegressor,
    TerseClassifier,
    TerseRegressor,
    load,
)
from terseboost._data.dataset import Dataset
from terseboost._data.derived import DerivedFeature, add_derived_features, apply_special_values
from terseboost._data.inputs import InputData, read_training_table
from terseboost._data.partitioning import Partitioning
from terseboost._data.schema import Schema
from terseboost._data.table import get_feature_values
from terseboost._model.shapley import expand_shapley_values
from terseboost._model.terms import Condition, Term
from terseboost._threads import Threads
from terseboost._training.reference import (
    add_reference_statistics,
    add_reference_statistics_to_models,
)


def make_dataset(estimator, X, weights=None):
    weights = np.ones(len(X)) if weights is None else weights
    return Dataset(
        estimator._read_features(X), np.zeros(len(X)), weights, Partitioning.from_row_count(len(X))
    )


def make_estimator_with_reference(model, X, weights=None):
    """Return an estimator that holds the model, with X as its training rows."""
    data = make_dataset(wrap_in_estimator(model), X, weights)
    return wrap_in_estimator(
        replace(model, terms=add_reference_statistics(model.terms, data, Threads(1)))
    )


def compute_expected_shapley(estimator, X, row, background):
    """Compute Shapley values from their definition, using only the model's scores."""
    n_features = X.shape[1]
    coalitions = [
        frozenset(coalition)
        for size in range(n_features + 1)
        for coalition in itertools.combinations(range(n_features), size)
    ]
    all_rows = pd.concat([background, X])
    background_rows = np.arange(len(background))
    columns = {
        name: all_rows[name]
        .iloc[
            np.concatenate(
                [
                    0 * background_rows + len(background_rows) + row
                    if feature in coalition
                    else background_rows
                    for coalition in coalitions
                ]
            )
        ]
        .reset_index(drop=True)
        for feature, name in enumerate(X)
    }
    scores = estimator._compute_scores(pd.DataFrame(columns)).reshape(
        len(coalitions), len(background_rows), -1
    )
    coalition_values = dict(zip(coalitions, scores.mean(axis=1), strict=True))
    return [
        sum(
            (coalition_values[coalition | {feature}] - coalition_values[coalition])
            / (n_features * math.comb(n_features - 1, len(coalition)))
            for coalition in coalitions
            if feature not in coalition
        )
        for feature in range(n_features)
    ]


@pytest.mark.parametrize(("seed", "task"), list(enumerate(TASKS)))
def test_random_models_match_shapley_definition(seed, task):
    train = make_random_rows(seed, 45)
    X = make_random_rows(seed + 100, 40)
    estimator = make_estimator_with_reference(make_random_model(seed, task), train)
    for actual in estimator.explain(X), estimator.explain(X, background=train):
        assert_allclose(actual.base, estimator._compute_scores(train).mean(axis=0), atol=1e-12)
        for row in 0, 39:
            assert_allclose(
                actual.values[row], compute_expected_shapley(estimator, X, row, train), atol=1e-12
            )


def make_long_term_model(n_columns, ramps=True):
    """Return a model of a long rule and a long product with ramps, and correlated rows."""
    rng = np.random.default_rng(n_columns)
    X = pd.DataFrame(rng.normal(size=(12, n_columns)) + rng.normal(1.5, 1, (12, 1)))
    conditions = [
        Condition(j, -0.5, ramp_end=1.0 if j % 3 and ramps else None)
        for j in [*range(n_columns), 1]
    ]
    terms = tuple(Term(kind, tuple(conditions), np.ones((1, 1))) for kind in ("rule", "product"))
    return replace(make_random_model(0, "log"), schema=Schema(n_columns), terms=terms), X


@pytest.mark.parametrize("n_columns", [5, 11])
def test_long_terms_are_exact_with_background(n_columns):
    model, X = make_long_term_model(n_columns)
    estimator = wrap_in_estimator(model)
    actual = estimator.explain(X, background=X[:9])
    assert_allclose(
        actual.values[10], compute_expected_shapley(estimator, X, 10, X[:9]), atol=1e-12
    )


@pytest.mark.parametrize("ramps", [True, False])
def test_long_terms_assume_independent_features_and_keep_exact_base(ramps):
    model, X = make_long_term_model(6, ramps)
    X -= 1.2
    estimator = make_estimator_with_reference(model, X[:4])
    actual = estimator.explain(X)
    scores = estimator._compute_scores(X)
    assert_allclose(actual.base, scores[:4].mean(axis=0))
    assert_allclose(actual.base + actual.values.sum(axis=1), scores, atol=1e-12)
    independent = estimator.explain(
        X, background=np.array([*itertools.product(*X[:4].to_numpy().T)])
    )
    assert_allclose(
        actual.values, independent.values + (independent.base - actual.base) / 6, atol=1e-12
    )


def test_training_reference_is_default_background_and_is_saved(
    make_classifier, mixed_data, tmp_path
):
    X, y = mixed_data
    repeats = np.arange(400) % 3
    model = make_classifier().fit(X, y, sample_weight=repeats)
    if (
        max(
            len({condition.feature for condition in term.conditions}) for term in model.model_.terms
        )
        <= 4
    ):
        expected = model.explain(X, background=X.iloc[np.arange(400).repeat(repeats)])
        assert_allclose(model.explain(X).values, expected.values, atol=1e-10)
    actual = model.explain(X)
    assert_allclose(actual.base, np.average(model.decision_function(X), 0, repeats), atol=1e-10)
    model.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    for rows in np.s_[7:8], np.s_[100:150]:  # independent of the other rows in the batch
        assert_array_equal(loaded.explain(X[rows]).values, actual.values[rows])


def test_sparse_and_matrix_models_store_reference():
    rng = np.random.default_rng(0)
    X = sp.random_array((300, 20), density=0.2, random_state=rng, format="csr")
    y = X[:, :8] @ np.arange(8.0)
    X.data[::9] = np.nan
    pairs = rng.integers(20, size=(300, 2))
    for model, rows in [
        (SparseBoostRegressor().fit(X, y), X),
        (TerseRegressor(max_factors=3, max_terms=20).fit(X, y), X),
        (MatrixBoostRegressor(alpha=1e-3).fit(pairs, np.sin(pairs).prod(axis=1)), pairs),
    ]:
        actual = model.explain(rows, background=rows)
        assert_allclose(model.explain(rows).values, actual.values, atol=1e-10)
        mean_magnitudes = np.abs(actual.values).mean(axis=(0, 2))
        assert_allclose(
            model.feature_importances_, mean_magnitudes / mean_magnitudes.sum(), atol=0.005
        )


def test_reference_is_independent_of_thread_count():
    model = make_random_model(3, "softmax", ("rule", "product", "tree", "lookup") * 5)
    X = make_random_rows(0, 70_000)
    data = make_dataset(wrap_in_estimator(model), X)
    with Threads(2) as threads:
        serial, parallel = (
            add_reference_statistics(model.terms, data, thread_pool)
            for thread_pool in (Threads(1), threads)
        )
    assert [term.reference for term in serial] == [term.reference for term in parallel]
    estimator = wrap_in_estimator(replace(model, terms=serial))
    assert_allclose(estimator.explain(X[:1]).base, estimator._compute_scores(X).mean(axis=0))
    mean_magnitudes = np.abs(estimator.explain(X).values).mean(axis=(0, 2))
    assert_allclose(
        estimator.feature_importances_, mean_magnitudes / mean_magnitudes.sum(), rtol=0.03
    )
    unselected, selected = add_reference_statistics_to_models(
        [model.terms] * 2, data, Threads(1), selected_index=1
    )
    assert [term.reference for term in selected] == [term.reference for term in serial]
    assert [term.reference.means for term in unselected] == [
        term.reference.means for term in serial
    ]
    assert_allclose(
        replace(model, terms=unselected).compute_feature_importances(),
        mean_magnitudes / mean_magnitudes.sum(),
        rtol=0.15,
    )


def test_batched_references_match_individual_references():
    model = make_random_model(1, "identity", ("rule", "product") * 6)
    X = make_random_rows(1)
    data = make_dataset(wrap_in_estimator(model), X)
    term_subset = [term._replace(weights=term.weights[:, ::-1] * 3) for term in model.terms[2::2]]
    actual = add_reference_statistics_to_models([[], term_subset, model.terms], data, Threads(1))
    for terms, batched in zip([[], term_subset, model.terms], actual, strict=True):
        individual = add_reference_statistics(terms, data, Threads(1))
        assert [term[4:] for term in individual] == [term[4:] for term in batched]


def test_coverage_and_importance_match_definitions():
    X = make_random_rows(2)
    model = make_estimator_with_reference(make_random_model(2, "softmax"), X)
    outputs = model.explain(X, by="term").values.transpose(1, 0, 2)
    for term, output in zip(model.model_.terms, outputs, strict=True):
        if term.kind != "linear":
            assert term.importance == pytest.approx(output.var(axis=0).sum() ** 0.5, 1e-5, 1e-7)
        if term.kind in ("rule", "product"):
            assert term.coverage == pytest.approx(np.mean(output @ term.weights[0] > 0), abs=1e-6)


def test_importances_are_mean_absolute_shapley_values(fitted_classifier, mixed_data):
    mean_magnitudes = np.abs(fitted_classifier.explain(mixed_data[0]).values).mean(axis=(0, 2))
    assert_allclose(
        fitted_classifier.feature_importances_, mean_magnitudes / mean_magnitudes.sum(), atol=0.004
    )


def test_nearly_constant_condition_has_low_importance():
    X = np.random.default_rng(0).random((5000, 2))
    rule = Term("rule", (Condition(0, 0.5), Condition(1, 0.02)), np.ones((1, 1)))
    model = replace(make_random_model(0, "log"), schema=Schema(2), terms=(rule,))
    assert_allclose(
        make_estimator_with_reference(model, X).feature_importances_, [0.96, 0.04], atol=0.01
    )


def test_edited_model_keeps_reference():
    X = make_random_rows(4)
    model = make_estimator_with_reference(make_random_model(4, "binary"), X).model_
    new_rule = Term("rule", (Condition(0, 0.0),), np.zeros((1, 1)))
    edited = wrap_in_estimator(replace(model, terms=(*model.terms[::2], new_rule)))
    assert_allclose(edited.explain(X).values, edited.explain(X, background=X).values, atol=1e-12)
    assert edited.feature_importances_.sum() == pytest.approx(1)


def test_version_1_file_requires_background():
    saved_directory = Path(__file__).parent / "saved" / "0.1.0"
    X = pd.DataFrame(json.loads((saved_directory / "expected.json").read_text())["rows"])
    model = load(saved_directory / "v1-terse-classifier.json")
    X = X.astype({"day": "M8[us]"})
    for method in model.explain, model.reasons:
        with pytest.raises(ValueError, match="version 1.*background=X_train"):
            method(X)
        assert method(X, background=X).values.any()
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_infinite_input_and_corrupt_reference_raise():
    X = make_random_rows(5)
    model = make_estimator_with_reference(make_random_model(5, "binary", ["rule", "linear"]), X)
    infinite = X.assign(**dict.fromkeys(SCHEMA.names[:2], np.inf))
    for rows, background in (infinite, None), (X, infinite):
        with pytest.raises(ValueError, match="holds infinity"):
            model.explain(rows, background=background)
    truncated_terms = [
        term._replace(reference=term.reference._replace(means=(1.0,)))
        for term in model.model_.terms
    ]
    with pytest.raises(ValueError, match="damaged"):
        wrap_in_estimator(replace(model.model_, terms=tuple(truncated_terms))).explain(X)


@pytest.mark.parametrize("case", ["softmax", "binary", "long"])
def test_export_products_match_shapley_values(case):
    model, X = (
        make_long_term_model(6)
        if case == "long"
        else (make_random_model(6, case), make_random_rows(6))
    )
    estimator = make_estimator_with_reference(model, X)
    columns = get_feature_values(estimator._read_features(X), range(6))
    expected = estimator.explain(X).values
    actual = np.zeros_like(expected)
    for feature, summands in expand_shapley_values(estimator.model_.terms).items():
        for weights, factors in summands:
            product = math.prod(
                (factor.evaluate(columns[factor.feature]) for factor in factors),
                start=np.ones(len(X)),
            )
            actual[:, feature] += np.outer(product, weights)
    assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("task", "toward", "output", "sign"),
    [
        ("binary", None, 0, 1),
        ("binary", 0, 0, -1),
        ("binary", "1", 0, 1),
        ("softmax", None, None, 1),
        ("softmax", "red", 4, 1),
        ("multilabel", None, None, 1),
        ("multilabel", (1, "lower"), 1, -1),
        ("log", "lower", 0, -1),
        ("identity", "y1", 1, 1),
        ("quantile", None, 1, 1),
    ],
)
def test_reasons_are_largest_shapley_values(task, toward, output, sign):
    X = make_random_rows(7)
    model = make_estimator_with_reference(make_random_model(7, task), X)
    outputs = model._compute_scores(X).argmax(axis=1) if output is None else output
    contributions = sign * model.explain(X).values[np.arange(len(X)), :, outputs]
    order = np.argsort(-contributions, axis=1, kind="stable")[:, :4]
    values = np.maximum(np.take_along_axis(contributions, order, axis=1), 0)
    actual = model.reasons(X, top=4, toward=toward)
    assert_allclose(actual.values, values, atol=1e-12)
    assert_array_equal(actual.features, np.where(values > 1e-12, np.array(X.columns)[order], None))
    assert 0 < np.mean(values == 0) < 1


def test_reasons_break_ties_by_feature_order_and_ignore_rounding_error():
    terms = [Term("rule", (Condition(j, 0.5),), np.full((1, 1), 1.0 + (j == 2))) for j in range(3)]
    terms += [Term("rule", (Condition(0, 0.5), Condition(3, -1.0)), np.full((1, 1), 0.0))]
    model = replace(make_random_model(0, "log"), schema=Schema(4), terms=tuple(terms))
    X = np.repeat([[1.0], [0.0], [0.0]], 4, axis=1)
    actual = make_estimator_with_reference(model, X).reasons(X, top=5)
    assert actual.features.tolist() == [["x2", "x0", "x1", None, None], [None] * 5, [None] * 5]


def test_default_reasons_are_toward_positive_class():
    X = make_random_rows(7)
    model = make_random_model(7, "binary")
    model = replace(model, outputs=replace(model.outputs, positive_index=0))
    estimator = make_estimator_with_reference(model, X)
    features, values = estimator.reasons(X)
    expected = np.sort(-estimator.explain(X).values[..., 0])[:, :-4:-1]
    assert_allclose(values, np.maximum(expected, 0), atol=1e-12)
    assert_array_equal(features, estimator.reasons(X, toward=0).features)


def test_reasons_describe_inputs_with_their_values():
    X = pd.DataFrame(
        {
            "debt": [9.0, 1, 1, 1],
            "income": [2.0, 4, 4, 4],
            "late": [0, 96, np.nan, 0],
            "town": ["Oslo", "Rome", "Oslo", "Oslo"],
            "day": pd.to_datetime(["2024-01-01", "2024-01-01", "2024-03-05", "2024-01-01"]),
            "base": [0, 0, 0, 1 / 3],
        }
    )
    table = apply_special_values(read_training_table(InputData(X), None, None), {2: [96]})
    table = add_derived_features(table, [DerivedFeature("ratio", (0, 1))])
    conditions = [
        Condition(7, 1.0),
        Condition(6, categories=np.array([0], np.int32)),
        Condition(2, negated=True),
        Condition(3, categories=np.array([1], np.int32)),
        Condition(4, 1.705e9),
    ]
    model = replace(make_rule_regressor(table.schema, *conditions).model_, offset_feature=5)
    estimator = wrap_in_estimator(model)
    reasons = estimator.reasons(X, top=2, background=X)
    assert reasons.descriptions.tolist() == [
        ["debt = 9", "income = 2"],
        ["town = 'Rome'", "late = 96"],
        ["day = 2024-03-05", "late is missing"],
        ["base = 0.333333", None],
    ]
    assert_allclose(reasons.values[0], [0.375, 0.375])
    assert_array_equal(pickle.loads(pickle.dumps(reasons)).descriptions, reasons.descriptions)
    for by, last_name in ("feature", "base"), ("term", "offset base"):
        values, base, names = estimator.explain(X, by, background=X)
        assert (len(names), names[-1]) == (6, last_name)
        assert_allclose(values[:, -1, 0], X.base - X.base.mean())
        assert_allclose((base + values.sum(axis=1))[:, 0], estimator.predict(X))


@pytest.mark.filterwarnings("ignore:.*has no terms")
def test_reasons_with_empty_model_and_invalid_arguments(numeric_data):
    X, y = numeric_data
    assert not TerseClassifier().fit(0 * X, y).reasons(X).values.any()
    model = AdaBoostMHClassifier(n_estimators=3, early_stopping=False).fit(X, y)
    with pytest.raises(ValueError, match=r"one of the classes \(0, 1, 2\), but it is 7"):
        model.reasons(X, toward=7)
    with pytest.raises(ValueError, match="top must be an integer of at least 1"):
        model.reasons(X, top=0)
    with pytest.raises(ValueError, match="'higher', 'lower'"):
        SparseBoostRegressor(alpha=0.1).fit(X, y).reasons(X, toward="sideways")


def test_coef_is_available_only_if_it_reproduces_scores():
    """shap and other tools assume that `X @ coef_ + intercept_` gives the scores."""
    X = np.random.default_rng(0).integers(5, size=(200, 2))
    y = X[:, 0] + (X[:, 1] == 2)
    numeric = SparseBoostRegressor(alpha=0.01).fit(X, y)
    assert_allclose(X @ numeric.coef_[0] + numeric.intercept_, numeric.predict(X))
    with pytest.raises(AttributeError, match="'x1' has a weight for each category"):
        _ = SparseBoostRegressor(alpha=0.01, categorical_features=[1]).fit(X, y).coef_


def test_reference_subsampling_preserves_heavily_weighted_rows(monkeypatch):
    monkeypatch.setattr("terseboost._training.reference._MAX_ROWS_FOR_MEANS", 100)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 2))
    weights = np.where(np.arange(1000) < 10, 500.0, 1.0)
    model = AdaBoostMHClassifier(n_estimators=5, early_stopping=False)
    model.fit(X, X.sum(axis=1) + rng.normal(size=1000) > 0, sample_weight=weights)
    mean = np.average(model.decision_function(X), weights=weights)
    assert_allclose(model.explain(X[:1]).base, mean, atol=1e-9)
