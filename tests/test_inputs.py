"""Input containers and column types, for every classifier."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from terseboost import AdaBoostMHClassifier, TerseClassifier


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: pl.from_pandas(X.astype({"shop": int})),
        lambda X: pa.table(X),
        lambda X: X.convert_dtypes(),
        lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
        lambda X: X.astype(object),
        lambda X: X.astype(object).to_numpy(),
        lambda X: X.astype(object).to_numpy().tolist(),
        lambda X: X.astype({X.columns[1]: "category"}),
        lambda X: X.assign(day=X["day"].dt.date),
        lambda X: pl.from_pandas(X.astype({"shop": int})).cast(
            {X.columns[1]: pl.Categorical, "day": pl.Date}
        ),
    ],
)
def test_model_is_independent_of_container_type(
    make_classifier, mixed_data, fitted_classifier, convert
):
    X, y = mixed_data
    expected = fitted_classifier.decision_function(X)
    assert fitted_classifier.score(X, y) > 0.75
    assert_array_equal(fitted_classifier.decision_function(convert(X)), expected)
    refitted = make_classifier(categorical_features=[5]).fit(convert(X), y)
    assert_array_equal(refitted.decision_function(X), expected)


def test_model_is_independent_of_time_zone(mixed_data):
    X, y = mixed_data
    in_utc = X.assign(day=X["day"].dt.tz_localize("UTC"))
    in_tokyo = X.assign(day=in_utc["day"].dt.tz_convert("Asia/Tokyo"))
    estimator = AdaBoostMHClassifier(n_estimators=20, early_stopping=False, random_state=0)
    expected = estimator.fit(X, y).decision_function(X)
    assert_array_equal(estimator.fit(in_tokyo, y).decision_function(in_utc), expected)


def test_columns_match_by_name_and_categories_by_value(fitted_classifier, mixed_data):
    model = fitted_classifier
    X = mixed_data[0]
    reordered = X[X.columns[::-1]].assign(
        shop=X["shop"].cat.set_categories([13, 5, 7, 11]), extra="?"
    )
    assert_array_equal(model.decision_function(reordered), model.decision_function(X))
    with pytest.raises(ValueError, match="lacks the column.*'flag'"):
        model.predict(X.drop(columns="flag"))


@pytest.mark.parametrize("start, step", [(1.7e9, 1), (20180131, 1), (1e-9, 1e-18), (1e300, 1e290)])
def test_close_values_stay_distinct(make_classifier, start, step):
    X = (start + step * np.repeat(np.arange(4), 25))[:, None]
    y = np.repeat([0, 0, 1, 1], 25)
    assert make_classifier().fit(X, y).score(X, y) == 1


def test_unseen_categories_are_treated_as_missing(fitted_classifier, mixed_data):
    model = fitted_classifier
    X = mixed_data[0]
    colour = mixed_data[0].columns[1]
    unseen, missing = (
        model.decision_function(X.assign(**{colour: value})) for value in ("teal", None)
    )
    assert_array_equal(unseen, missing)


@pytest.mark.parametrize("values", [[0.0, 1.0], ["a", "b"]])
@pytest.mark.parametrize("majority_class", [0, 1])
def test_missing_value_unseen_in_training_follows_majority(values, majority_class):
    y = np.array([majority_class] * 7 + [1 - majority_class] * 3)
    model = AdaBoostMHClassifier().fit([[values[label]] for label in y], y)
    assert model.predict([[None]]) == majority_class


@pytest.mark.parametrize("levels", [list("dcba"), [2**62 + 1, 2**62, 7, 3], [0.5, 1.5, 2.5, 3.5]])
@pytest.mark.parametrize("codes", [[0, 1, 2, 3], [0, 1, 2, 3, -1], [3, 1], [3, 1, -1], [-1]])
def test_pandas_categorical_equals_its_values(levels, codes):
    def make_frame(row_codes):
        return pd.DataFrame({"x": pd.Categorical.from_codes(np.tile(row_codes, 300), levels)})

    model = AdaBoostMHClassifier(n_estimators=8, early_stopping=False)
    model.fit(make_frame([0, 1, 2, 3, -1]), np.tile([0, 1, 2, 3, 4], 300))
    X = make_frame(codes)
    values = pd.Series([levels[code] if code >= 0 else None for code in codes] * 300, dtype=object)
    assert_array_equal(model.predict_proba(X), model.predict_proba(values.to_frame("x")))


@pytest.mark.parametrize("labels", [[0, 1, 2], [2, 0, 1], list("abc"), list("cab")])
def test_numeric_frame_equals_array(labels):
    X = np.random.default_rng(0).integers(9, size=(1500, 3)).astype(float)
    frame = pd.DataFrame(X, columns=sorted(labels))
    model = AdaBoostMHClassifier(n_estimators=8, early_stopping=False).fit(
        frame, X @ [1, 2, 3] > 24
    )
    reordered = frame[labels].astype({labels[0]: np.int8, labels[1]: np.float32})
    assert_array_equal(model.predict_proba(reordered), model.predict_proba(X))


def test_missingness_is_learned(make_classifier):
    x = np.tile([1.0, 2.0, np.nan, 3.0], 30)
    assert make_classifier().fit(x[:, None], np.isnan(x)).score(x[:, None], np.isnan(x)) == 1


@pytest.mark.parametrize("sparse_type", [sp.csr_matrix, sp.csc_array, sp.coo_array, sp.lil_array])
@pytest.mark.parametrize("categorical", [None, [3]])
def test_sparse_equals_dense(make_classifier, sparse_type, categorical, fit_cache):
    rng = np.random.default_rng(0)
    X = rng.integers(-3, 4, (300, 50)) * (rng.random((300, 50)) < np.geomspace(0.9, 0.01, 50))
    y = (X[:, 0] + 2 * X[:, 3] + X[:, 25] > 0) + (X[:, 1] > 0) * 1
    X = np.where(rng.random(X.shape) < 0.01, np.nan, X)
    sparse = sparse_type(X)
    if sparse_type is sp.csc_array:
        sparse.indices = sparse.indices.astype(int)
        sparse.indptr = sparse.indptr.astype(int)
    key = make_classifier, "dense", bool(categorical)
    if key not in fit_cache:
        fit_cache[key] = make_classifier(categorical_features=categorical).fit(X, y)
    dense_fit = fit_cache[key]
    sparse_fit = make_classifier(categorical_features=categorical).fit(sparse, y)
    tolerance = 100 * getattr(dense_fit, "tol", 0)  # the sparse solver has different iterates
    assert_allclose(sparse_fit.predict_proba(sparse), dense_fit.predict_proba(X), atol=tolerance)
    assert_allclose(dense_fit.decision_function(sparse), dense_fit.decision_function(X), atol=1e-12)


def test_wide_sparse_input_is_not_densified(make_classifier):
    n_rows = 200_000  # dense, this would be 320 GB
    X = sp.eye_array(n_rows, format="lil")
    X[::2, 0] = 1
    y = np.arange(n_rows) % 2
    assert make_classifier().fit(X.tocsr(), y).score(X.tocsr(), y) > 0.9999


def test_distillation_preserves_thousands_of_categories():
    codes = np.tile(np.arange(12_000), 10)
    X = pd.DataFrame({"id": [f"c{code}" for code in codes]})
    y = codes * 7919 % 11 < 5
    assert TerseClassifier().fit(X, y).score(X[:12_000], y[:12_000]) > 0.995


def test_tens_of_thousands_of_categories(make_classifier):
    codes = np.tile(np.arange(30_000), 10)
    X = pd.DataFrame({"id": [f"c{code}" for code in codes]})
    y = codes * 7919 % 11 < 5
    model = (
        make_classifier(effort="quick") if make_classifier is TerseClassifier else make_classifier()
    )
    assert model.fit(X, y).score(X[:30_000], y[:30_000]) > 0.999


def test_unique_id_column_preserves_accuracy(make_classifier, numeric_data):
    X = pd.DataFrame(numeric_data[0]).add_prefix("x")
    y = numeric_data[1]
    model = make_classifier().fit(X.assign(id=[f"row {i}" for i in range(300)]), y)
    assert model.score(X.assign(id="new"), y) > 0.7


def test_long_integer_categories_stay_distinct(make_classifier):
    X = pl.DataFrame({"id": [2**60, 2**60 + 1, None] * 20})
    y = [0, 1, 0] * 20
    assert make_classifier(categorical_features=["id"]).fit(X, y).score(X, y) == 1


def test_read_only_inputs_are_accepted_and_unmodified(make_classifier, numeric_data):
    X, y = numeric_data
    weights = np.full(len(y), 0.5)
    with_duplicates = sp.csc_array(([1.0, 1.0, 3.0], [2, 2, 0], [0, 3]), shape=(3, 1))
    for array in (
        X,
        y,
        weights,
        with_duplicates.data,
        with_duplicates.indices,
        with_duplicates.indptr,
    ):
        array.flags.writeable = False
    assert make_classifier().fit(X, y, weights).score(X, y) > 0.7
    make_classifier().fit(with_duplicates, [1, 0, 1]).predict(with_duplicates)
    assert with_duplicates.data.tolist() == [1, 1, 3]


@pytest.mark.parametrize(
    "column, message",
    [
        ([1.5, "two"] * 20, "'bad' mixes numbers"),
        (
            [*map(str, np.arange(39) / 7), "oops"],
            "'bad' is numbers stored as text, apart from 'oops'",
        ),
        ([[1, 2]] * 40, "'bad' holds a value that cannot be used"),
        ([dt.date(2020, 1, 1), 3] * 20, "'bad' mixes dates"),
    ],
)
def test_invalid_column_raises_with_column_name(make_classifier, column, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make_classifier().fit(pd.DataFrame({"fine": range(40), "bad": column}), [0, 1] * 20)


@pytest.mark.parametrize("name, value", [("size", "big"), ("day", 3.0), ("shop", "7")])
def test_changed_column_type_raises_with_column_name(fitted_classifier, mixed_data, name, value):
    with pytest.raises(ValueError, match=f"Column '{name}' .* during fit"):
        fitted_classifier.predict(mixed_data[0].assign(**{name: value}))


@pytest.mark.parametrize(
    "name, value",
    [("categorical_features", ["nope"]), ("n_jobs", 0), ("class_weight", "even"), ("cv", 1)],
)
def test_invalid_parameter_raises_with_parameter_name(make_classifier, mixed_data, name, value):
    with pytest.raises(ValueError, match=name):
        make_classifier(**{name: value}).fit(*mixed_data)
