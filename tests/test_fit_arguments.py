"""The positive class, thresholds, validation weights and other arguments that estimators share."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import mean_poisson_deviance

import terseboost
from terseboost import (
    AdaBoostMHClassifier,
    SparseBoostClassifier,
    SparseBoostRegressor,
    TerseClassifier,
)


@pytest.fixture
def churn_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    return X, np.where(rng.random(300) < expit(2 * X[:, 0] - 1), "Churned", "Stayed")


@pytest.mark.parametrize(
    "estimator", [SparseBoostClassifier(alpha=0.01), AdaBoostMHClassifier(n_estimators=5)], ids=repr
)
def test_threshold_refers_to_pos_label_and_is_saved(estimator, churn_data, tmp_path):
    X, y = churn_data
    default_probabilities = estimator.fit(X, y).predict_proba(X)
    estimator.set_params(pos_label="Churned").fit(X, y).set_threshold(0.2).save(tmp_path / "m.json")
    loaded = terseboost.load(tmp_path / "m.json")
    assert_array_equal(loaded.predict_proba(X), default_probabilities)
    assert_array_equal(loaded.predict(X) == "Churned", default_probabilities[:, 0] >= 0.2)
    assert (loaded.predict(X) != loaded.set_threshold(None).predict(X)).any()


@pytest.mark.parametrize(
    "convert",
    [
        lambda y, levels: pd.Categorical(y, levels, ordered=True),
        lambda y, levels: pd.Series(pd.Categorical(y, levels, ordered=True)),
        lambda y, levels: pl.Series(y, dtype=pl.Enum(levels)),
    ],
)
def test_higher_level_of_an_ordered_target_is_positive(convert, churn_data):
    X, y = churn_data
    for levels, expected in (["Stayed", "Churned"], 0), (["Churned", "Unused", "Stayed"], 1):
        estimator = SparseBoostClassifier(alpha=0.01).fit(X, convert(y, levels))
        assert estimator.model_.outputs.positive_index == expected


def test_invalid_pos_label_and_threshold_raise(churn_data, numeric_data):
    with pytest.raises(ValueError, match=r"pos_label is 'Left', but the classes are \['Churned'"):
        SparseBoostClassifier(pos_label="Left").fit(*churn_data)
    with pytest.raises(ValueError, match="pos_label=1 needs one target with two classes"):
        SparseBoostClassifier(pos_label=1).fit(*numeric_data)
    with pytest.raises(ValueError, match="threshold must be a number from 0 to 1"):
        SparseBoostClassifier(alpha=0.1).fit(*churn_data).set_threshold(30)
    with pytest.raises(ValueError, match="needs two classes"):
        SparseBoostClassifier(alpha=0.1).fit(*numeric_data).set_threshold(0.3)


@pytest.mark.filterwarnings("ignore:.*has no terms")
def test_class_weight_shift_is_the_change_of_the_prior_log_odds(churn_data):
    plain = SparseBoostClassifier(alpha=10).fit(*churn_data)
    balanced = SparseBoostClassifier(alpha=10, class_weight="balanced").fit(*churn_data)
    shift = balanced.model_.outputs.class_weight_shift
    assert_allclose(balanced.intercept_ - shift, plain.intercept_, atol=1e-6)


def test_validation_loss_uses_sample_weight_val():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3))
    exposure = rng.uniform(0.05, 1, 600)
    rates = rng.poisson(exposure * np.exp(X[:, 0] / 2)) / exposure
    estimator = SparseBoostRegressor(loss="poisson").fit(
        X[:400], rates[:400], exposure[:400], X[400:], rates[400:], sample_weight_val=exposure[400:]
    )
    predictions = estimator.predict(X[400:])
    expected = mean_poisson_deviance(rates[400:], predictions, sample_weight=exposure[400:]) / 2
    assert estimator.validation_curve_["loss"].min() == pytest.approx(expected, rel=1e-2)
    with pytest.raises(ValueError, match="sample_weight_val weights the rows of X_val"):
        estimator.fit(X, rates, sample_weight_val=exposure)


@pytest.mark.parametrize(
    "estimator",
    [TerseClassifier(n_jobs=2), SparseBoostClassifier(), AdaBoostMHClassifier(n_estimators=20)],
    ids=repr,
)
def test_numpy_error_state_is_ignored_and_restored(estimator):
    X = np.random.default_rng(0).integers(4, size=(200, 2))
    with np.errstate(all="raise"):
        estimator.fit(X, X[:, 0] > 0)
        assert np.isfinite(estimator.predict_log_proba(X)).all()
        assert_array_equal(estimator.predict(X), X[:, 0] > 0)
        assert np.geterr()["under"] == "raise"


def test_keywords_of_other_libraries_name_their_replacement(churn_data):
    with pytest.raises(TypeError, match="no argument eval_set. .*X_val"):
        TerseClassifier().fit(*churn_data, eval_set=[churn_data])


def test_negative_verbose_is_silent(churn_data, capsys):
    SparseBoostClassifier(alpha=0.1, verbose=-1).fit(*churn_data)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("estimator", [TerseClassifier(), SparseBoostRegressor()], ids=repr)
def test_survival_target_names_the_survival_estimator(estimator):
    frame = pd.DataFrame({"event": [True, False, True], "time": [3.0, 5.0, 1.0]})
    for y in frame, frame.to_records(index=False):
        with pytest.raises(ValueError, match="Use TerseSurvival"):
            estimator.fit(np.eye(3), y)
