"""`max_effects`, `interaction_cst`, and simple terms at small sizes."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from terseboost import TerseClassifier, TerseRegressor


def make_data(row_count=1500, seed=0):
    """Return X, a score of four main effects and one pair, and noise."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-1, 1, (row_count, 8)), columns=list("abcdefgh"))
    scores = 2 * X.a + 3 * X.b.abs() + (X.c > 0.3) + X.d + 3 * (X.c > 0.3) * (X.d > 0)
    return X, scores, rng.normal(0, 0.3, row_count)


def list_feature_sets(model):
    return [{condition.feature for condition in term.conditions} for term in model.model_.terms]


def count_effects(model):
    feature_sets = set(map(frozenset, list_feature_sets(model)))
    assert all(len(features) <= 2 for features in feature_sets)
    return len(set().union(*feature_sets)) + sum(len(features) == 2 for features in feature_sets)


def test_max_effects_selects_the_true_effects():
    X, scores, noise = make_data()
    model = TerseRegressor(max_effects=5).fit(X, scores + noise)
    actual = {effect.features for effect in model.get_effects()}
    assert actual == {("a",), ("b",), ("c",), ("d",), ("c", "d")}
    assert model.score(*make_data(seed=1)[:2]) > 0.99
    assert model.size_.conditions <= 18


@pytest.mark.parametrize(
    "task, parameters",
    [
        ("binary", {"max_effects": 1}),
        ("binary", {"max_effects": 4, "monotonic_cst": {"a": 1}, "effort": "quick"}),
        ("multiclass", {"max_effects": 4, "max_conditions": 9}),
        ("squared", {"max_effects": 3, "max_terms": 5, "early_stopping": False}),
        ("squared", {"max_effects": 6, "max_features": 3, "form": "product"}),
        ("poisson", {"max_effects": 4, "interaction_cst": [["a", "b"]]}),
        ("quantile", {"max_effects": 5, "ramps": False}),
    ],
    ids=str,
)
def test_max_effects_binds_at_every_size(task, parameters):
    X, scores, noise = make_data(800)
    y = scores + noise
    if task in ("binary", "multiclass"):
        cuts = y.quantile([0.5] if task == "binary" else [0.3, 0.7])
        model = TerseClassifier(**parameters).fit(X, np.digitize(y, cuts))
    else:
        model = TerseRegressor(loss=task, **parameters).fit(X, y - y.min())
    assert count_effects(model) >= min(parameters["max_effects"] - 1, 3)
    assert model.size_.conditions <= parameters.get("max_conditions", np.inf)
    for term_count in model.size_curve_["terms"]:
        assert count_effects(model.at_size(term_count)) <= parameters["max_effects"]


@pytest.mark.parametrize("effort", ["full", "quick"])
@pytest.mark.parametrize(
    "interaction_cst, is_allowed",
    [
        ("no_interactions", lambda features: len(features) == 1),
        ("pairwise", lambda features: len(features) <= 2),
        ([{"a", "c"}, [2, "d"]], lambda s: s <= {0, 2} or s <= {2, 3} or not s & {0, 2, 3}),
    ],
    ids=["none", "pairs", "sets"],
)
def test_interaction_cst_limits_the_inputs_of_each_term(interaction_cst, is_allowed, effort):
    X, scores, noise = make_data(600)
    y = scores + noise + 4 * X.a * X.b * X.c + 3 * X.a * X.d
    model = TerseRegressor(interaction_cst=interaction_cst, effort=effort, max_conditions=55)
    schema = model.fit(X, y).model_.schema
    feature_sets = list_feature_sets(model)
    for features in feature_sets:
        assert is_allowed({index for feature in features for index in schema.get_inputs(feature)})
    assert interaction_cst == "no_interactions" or {2, 3} in feature_sets


@pytest.mark.parametrize(
    "parameters, message",
    [
        ({"interaction_cst": "triples"}, "interaction_cst must be"),
        ({"interaction_cst": ["a", "b"]}, "must hold sets of features"),
        ({"interaction_cst": [{"a", "z"}]}, "'z'"),
        ({"max_effects": 0}, "max_effects must be"),
        ({"min_samples_leaf": 0.5}, "min_samples_leaf must be"),
    ],
)
def test_invalid_parameter_raises(parameters, message):
    with pytest.raises(ValueError, match=message):
        TerseRegressor(**parameters).fit(*make_data(50)[:2])


def test_small_models_use_simple_terms():
    X, scores, _ = make_data(2000)
    y = np.random.default_rng(1).random(2000) < expit(scores - 3 + X.e * X.f * X.g)
    model = TerseClassifier(max_conditions=30).fit(X, y)
    for term in model.model_.terms:
        ramp_features = [c.feature for c in term.conditions if c.ramp_end is not None]
        assert term.kind == "rule" and len(term.conditions) <= 2
        assert len(ramp_features) == len(set(ramp_features))


def test_three_features_are_joined_where_that_clearly_gains():
    X, _, noise = make_data()
    y = 3.0 * ((X.a > 0) & (X.b > 0) & (X.c > 0))
    model = TerseRegressor(max_conditions=10).fit(X, y + noise)
    assert {0, 1, 2} in list_feature_sets(model)
    assert model.score(X, y) > 0.98
