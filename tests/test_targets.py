"""Targets and weights, on every classifier."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal


@pytest.mark.parametrize(
    "labels", [["b", "a", "ç"], [10, -3, 7], [0.5, 1.5, 2.5], [True, False, False], [2**60, 1, 0]]
)
def test_predict_matches_predict_proba_for_any_label_type(make_classifier, numeric_data, labels):
    X = numeric_data[0]
    y = np.array(labels)[numeric_data[1]]
    model = make_classifier().fit(X, y)
    probabilities = model.predict_proba(X)
    assert_array_equal(model.classes_, np.unique(labels))
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(model.classes_[probabilities.argmax(axis=1)], model.predict(X))
    assert (model.predict(X) == y).mean() > 0.7


@pytest.mark.parametrize("missing_value", [np.nan, None, pd.NA])
def test_missing_target_raises_with_row_index(make_classifier, numeric_data, missing_value):
    X, y = numeric_data
    y = [*y[:17].tolist(), missing_value, *y[18:].tolist()]
    with pytest.raises(ValueError, match="missing .* row 17"):
        make_classifier().fit(X, y)


def test_missing_labels_are_masked_not_negative(make_classifier, numeric_data):
    X, _ = numeric_data
    Y = (X[:, :3] > 0).astype(float)
    masked = np.where((np.arange(300) % 3 > 0)[:, None] & [True, False, False], np.nan, Y)
    model = make_classifier().fit(X, masked)
    assert (model.predict(X) == Y).mean(axis=0).min() > 0.9
    assert_array_equal(model.predict(X), model.predict_proba(X) > 0.5)


def test_sparse_labels_match_dense_labels(make_classifier, numeric_data):
    X = numeric_data[0]
    Y = (numeric_data[0][:, :3] > 0.5).astype(int)
    dense = make_classifier().fit(X, Y)
    sparse = make_classifier().fit(X, sp.csr_array(Y))
    assert_array_equal(dense.decision_function(X), sparse.decision_function(X))


def test_integer_weights_equal_repeated_rows(make_classifier, mixed_data):
    X, y = mixed_data
    weights = np.random.default_rng(0).integers(4, size=len(y))
    rows = np.random.default_rng(1).permutation(np.repeat(np.arange(len(y)), weights))
    validation = {"X_val": X[:90], "y_val": y[:90]}
    weighted = make_classifier().fit(X, y, weights, **validation)
    repeated = make_classifier().fit(X.iloc[rows], y[rows], **validation)
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-6)


def test_small_weights_are_scaled_up(make_classifier, numeric_data):
    X, y = numeric_data
    tiny = make_classifier().fit(X, y, np.full(len(y), 2.0**-40))
    assert_allclose(tiny.predict_proba(X), make_classifier().fit(X, y).predict_proba(X))


@pytest.mark.parametrize("invalid_weight", [-1, np.nan, np.inf])
def test_invalid_weight_raises_with_row_index(make_classifier, numeric_data, invalid_weight):
    with pytest.raises(ValueError, match="sample_weight is .* in row 299"):
        make_classifier().fit(*numeric_data, sample_weight=[1] * 299 + [invalid_weight])


def test_class_weight_increases_predicted_frequency(make_classifier, numeric_data):
    X, y = numeric_data
    X_test = np.random.default_rng(5).normal(size=(2000, 5))
    unweighted, upweighted = (
        make_classifier(class_weight=class_weight).fit(X, y).predict(X_test)
        for class_weight in (None, {1: 30})
    )
    assert (upweighted == 1).mean() > (unweighted == 1).mean() + 0.02
    with pytest.raises(ValueError, match="class_weight has the key 'one'"):
        make_classifier(class_weight={"one": 2}).fit(X, y)


@pytest.mark.parametrize("counts", [(30, 70), (10, 20, 70), (5, 5, 10, 20, 60)])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_constant_features_predict_class_prior(make_classifier, counts, class_weight):
    y = np.repeat(np.arange(len(counts)), counts)
    probabilities = (
        make_classifier(class_weight=class_weight).fit(np.ones((100, 2)), y).predict_proba([[1, 5]])
    )
    assert_allclose(
        probabilities[0], 1 / len(counts) if class_weight else np.divide(counts, 100), atol=0.02
    )


def test_separable_data_with_singleton_class(make_classifier):
    X = np.arange(30.0)[:, None]
    y = np.array([0] * 15 + [1] * 14 + [2])
    model = make_classifier().fit(X, y)
    probabilities = model.predict_proba(X)
    assert probabilities.shape == (30, 3)
    assert probabilities[0, 0] > 0.7
    assert model.score(X, y) > 0.9


def test_single_class_raises(make_classifier):
    with pytest.raises(ValueError, match="only one class, 'a'"):
        make_classifier().fit([[1], [2], [3]], ["a", "a", "b"], sample_weight=[1, 1, 0])


def test_continuous_target_raises(make_classifier, numeric_data):
    with pytest.raises(ValueError, match="continuous.*Use a regressor"):
        make_classifier().fit(numeric_data[0], numeric_data[0][:, 0])
