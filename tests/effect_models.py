"""Small models with training statistics, for the tests of effects."""

from dataclasses import replace

import numpy as np
import pandas as pd
from random_models import wrap_in_estimator

from terseboost._data.dataset import Dataset
from terseboost._data.partitioning import Partitioning
from terseboost._data.schema import DerivedFeature, Outputs, Schema
from terseboost._model.link import Link
from terseboost._model.model import Model
from terseboost._model.terms import Condition, Term
from terseboost._threads import ONE_THREAD
from terseboost._training.reference import add_reference_statistics
from terseboost._training.statistics import attach_training_statistics

AGE, LATE, PLAN, INCOME, LATE_CODE, RATIO = range(6)
LOAN_SCHEMA = Schema(
    n_features=4,
    names=("age", "late", "plan", "income"),
    kinds={PLAN: "category"},
    categories={PLAN: ("a", "b", "c")},
    features_with_missing=frozenset([LATE]),
    missing_values={LATE: (96.0, 98.0)},
).replace_derived(
    [DerivedFeature("code", (LATE,), values=(96.0, 98.0)), DerivedFeature("ratio", (INCOME, AGE))]
)
BINARY = Outputs("binary", 1, np.array(["churned", "stayed"]), ("status",))
REGRESSION = Outputs("regression", 1, np.zeros(0), ("cost",))


def make_rule(weight, *conditions):
    return Term("rule", conditions, np.array([[float(weight)]]))


def make_category_condition(feature, *codes):
    return Condition(feature, categories=np.array(codes, np.int32))


STEP_TERMS = (
    make_rule(0.8, Condition(AGE, 29.5)),
    make_rule(-0.5, Condition(LATE, 0.5)),
    make_rule(0.3, Condition(LATE, negated=True)),
    make_rule(-1.2, make_category_condition(LATE_CODE, 0)),
    make_rule(0.4, make_category_condition(PLAN, 0), Condition(AGE, 49.5, True, negated=True)),
    make_rule(0.6, make_category_condition(PLAN, 1), make_category_condition(LATE_CODE, 1)),
    make_rule(0.2, Condition(RATIO, 1.25)),
)
RAMP_TERMS = (
    *STEP_TERMS,
    make_rule(0.9, Condition(AGE, 18, ramp_end=64)),
    make_rule(0.7, Condition(INCOME, 20, ramp_end=80), Condition(LATE, 0, ramp_end=3)),
)


def make_loan_rows(seed=0, n_rows=400):
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 80, n_rows)
    return pd.DataFrame(
        {
            "age": age,
            "late": rng.choice([0, 0, 1, 2, 3, 4, 96, 98, np.nan], n_rows),
            "plan": rng.choice(["a", "b", "c"], n_rows),
            "income": age * rng.uniform(0.5, 2, n_rows),
        }
    )


def make_loan_model(terms=RAMP_TERMS, outputs=REGRESSION, link="identity", **fields):
    if outputs.task == "binary":
        link = "logistic"
    return Model(LOAN_SCHEMA, outputs, np.array([-1.0]), tuple(terms), Link(link), **fields)


def attach_statistics(model, X, y=None, weights=None):
    """Return an estimator whose model has the statistics of a fit on X and the encoded y."""
    n_rows = len(X)
    if y is None and model.outputs.task in ("binary", "multiclass"):
        y = np.arange(n_rows) % 2
    elif y is None:
        y = np.ones((n_rows, 2 if model.baseline_hazard else model.outputs.count))
    table = model.read_input(X, "The model")
    weights = np.ones(n_rows) if weights is None else weights
    data = Dataset(table, y, weights, Partitioning.from_row_count(n_rows))
    model = replace(model, terms=add_reference_statistics(model.terms, data, ONE_THREAD))
    return wrap_in_estimator(attach_training_statistics(model, data, ONE_THREAD))
