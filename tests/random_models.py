"""Random models with every kind of term, condition and link."""

from dataclasses import replace

import numpy as np
import pandas as pd

from terseboost import TerseClassifier, TerseRegressor
from terseboost._data.schema import DerivedFeature, Outputs, Schema
from terseboost._model.link import Link
from terseboost._model.lowering import lower_term
from terseboost._model.model import Model
from terseboost._model.products import MAX_SAVED_JOINT_FEATURES, ProductEvaluator
from terseboost._model.survival import BaselineHazard
from terseboost._model.terms import Condition, Reference, Term

COLOURS = ("=1+1", "back\\slash", "grün, */ -- %s", 'it\'s "blue"', "red")
SCHEMA = Schema(
    n_features=6,
    names=("size", "größe */", 'the "colour"; --', "shop", "flag", "day"),
    kinds={2: "category", 3: "category", 4: "boolean", 5: "date"},
    categories={2: COLOURS, 3: (7, 11, 13)},
)
FIRST_DAY = 1_600_041_600
DAY = 86_400
TASKS = {  # task, outputs, link
    "binary": ("binary", 1, Link("logistic", 2.0)),
    "multilabel": ("multilabel", 2, Link("logistic")),
    "softmax": ("multiclass", 5, Link("softmax")),
    "one_vs_rest": ("multiclass", 3, Link("one_vs_rest", 0.7, -0.3)),
    "identity": ("regression", 2, Link("identity")),
    "log": ("regression", 1, Link("log")),
    "quantile": ("regression", 3, Link("quantile")),
}


def _make_random_condition(rng, ramps=True):
    feature = int(rng.integers(6))
    negated = rng.random() < 0.5
    missing = rng.random() < 0.5
    if feature in SCHEMA.categories:
        codes = np.flatnonzero(rng.random(len(SCHEMA.categories[feature])) < 0.5)
        return Condition(feature, categories=codes.astype(np.int32), negated=negated)
    if feature == 4:
        return Condition(feature, threshold=0.5, missing=missing, negated=negated)
    start, end = np.sort(rng.choice(np.arange(-20, 20), 2, replace=False)).tolist()
    start, end = (FIRST_DAY + DAY * float(x) if feature == 5 else x / 10 for x in (start, end))
    if ramps and rng.random() < 0.6:
        return Condition(
            feature,
            threshold=start,
            missing=rng.choice([0, 1, rng.random()]),
            negated=negated,
            ramp_end=end,
        )
    return Condition(
        feature,
        threshold=start if rng.random() < 0.9 else -np.inf,
        missing=missing,
        negated=negated,
    )


def _make_random_term(rng, kind, n_outputs):
    def draw_weights(n_rows):
        return rng.normal(0, 0.3, (n_rows, n_outputs))

    if kind == "linear":
        return Term(kind, (Condition(int(rng.integers(2))),), draw_weights(2))
    if kind == "lookup":
        condition = Condition(int(rng.integers(2, 4)), categories=np.array([0, 2], np.int32))
        return Term(kind, (condition,), draw_weights(3))
    if kind == "factor":
        profiles = rng.normal(size=5), rng.normal(size=3)
        return Term(kind, (Condition(2), Condition(3)), draw_weights(1), profiles=profiles)
    if kind == "tree":
        conditions = tuple(_make_random_condition(rng, ramps=False) for _ in range(3))
        return Term(
            kind=kind,
            conditions=conditions,
            weights=draw_weights(3),
            children=((0, 1), (2, 0), (0, 0)),
        )
    return Term(
        kind, tuple(_make_random_condition(rng) for _ in range(rng.integers(5))), draw_weights(1)
    )


def make_random_model(
    seed, task, kinds=("rule", "product") * 9 + ("tree", "linear", "lookup", "factor")
):
    rng = np.random.default_rng(seed)
    task, count, link = TASKS[task]
    labels = {"regression": [], "multiclass": COLOURS[:count]}.get(task, [0, 1])
    outputs = Outputs(
        task=task,
        count=count,
        labels=np.array(labels),
        names=None,
        flat=count == 1 or task == "multiclass",
    )
    terms = tuple(_make_random_term(rng, kind, count) for kind in kinds)
    return Model(
        schema=SCHEMA, outputs=outputs, intercept=rng.normal(0, 0.3, count), terms=terms, link=link
    )


def wrap_in_estimator(model):
    """Return a fitted estimator that predicts with `model`."""
    estimator = TerseRegressor() if model.outputs.task == "regression" else TerseClassifier()
    estimator._set_model(model)
    return estimator


def make_rule_regressor(schema, *conditions):
    """Return a regressor whose prediction has a binary digit for each condition."""
    terms = tuple(
        Term("rule", (condition,), np.array([[2.0**index]]))
        for index, condition in enumerate(conditions)
    )
    outputs = Outputs("regression", 1, np.zeros(0))
    return wrap_in_estimator(
        Model(
            schema=schema,
            outputs=outputs,
            intercept=np.zeros(1),
            terms=terms,
            link=Link("identity"),
        )
    )


def make_random_rows(seed, n_rows=150):
    """Return a frame with missing values, and many values exactly at thresholds and ramp ends."""
    rng = np.random.default_rng(seed)
    columns = [
        rng.integers(-25, 25, n_rows) / 10,
        rng.normal(size=n_rows),
        rng.choice(np.array(COLOURS, object), n_rows),
        rng.choice([7.0, 11.0, 13.0], n_rows),
        pd.array(rng.random(n_rows) < 0.5, "boolean"),
        pd.to_datetime(FIRST_DAY + rng.integers(-90, 90, n_rows) * DAY // 4, unit="s"),
    ]
    frame = pd.DataFrame(dict(zip(SCHEMA.names, columns, strict=True)))
    return frame.mask(rng.random(frame.shape) < 0.1)


DEBT, INCOME, DUE, LOG_EXPOSURE, UNUSED = range(6, 11)
DERIVED_SCHEMA = replace(
    SCHEMA,
    n_features=11,
    names=(*SCHEMA.names, "debt", "income", "due", "log exposure", "unused"),
    kinds={**SCHEMA.kinds, DUE: "date"},
    missing_values={DEBT: (-999.0,), INCOME: (96.0, 98.0)},
).replace_derived(
    [
        DerivedFeature("code", (INCOME,), values=(96.0, 98.0)),
        DerivedFeature("ratio", (DEBT, INCOME)),
        DerivedFeature("difference", (DEBT, INCOME)),
        DerivedFeature("sum", (0, DEBT)),
        DerivedFeature("difference", (DUE, 5)),
        DerivedFeature("calendar", (DUE,), "hour", -8 * 3600),
        DerivedFeature("calendar", (DUE,), "day_of_week", -8 * 3600),
        DerivedFeature("calendar", (DUE,), "day_of_month", -8 * 3600),
        DerivedFeature("calendar", (DUE,), "month", -8 * 3600),
        DerivedFeature("calendar", (DUE,), "day_of_year", -8 * 3600),
        DerivedFeature("calendar", (5,), "hour", 19_800),
        DerivedFeature("cross", (2, 3), values=((0, 1), (1, 0), (2, 2), (3, 1), (4, 0), (4, 2))),
    ]
)
_CALENDAR_RANGES = {"hour": 24, "day_of_month": 32, "month": 13, "day_of_year": 367}
_BOUNDARY_DAYS = [
    "1900-02-28", "1900-03-01", "1964-02-29", "1969-12-31", "1970-01-01", "2000-02-29",
    "2000-03-01", "2021-01-01", "2024-02-29", "2024-12-31", "2100-03-01",
]  # fmt: skip


def _make_derived_conditions(rng, feature):
    """Return conditions on a feature of DERIVED_SCHEMA that tell most of its values apart."""
    if feature in DERIVED_SCHEMA.categories:
        codes = rng.permutation(len(DERIVED_SCHEMA.categories[feature]))[:4].astype(np.int32)
        return [
            Condition(feature, categories=np.sort(subset), negated=rng.random() < 0.5)
            for subset in (codes[:1], codes[1:])
        ]
    derived = DERIVED_SCHEMA.get_derived(feature)
    if DERIVED_SCHEMA.get_kind(feature) == "duration":
        start = -4e9
        end = 3e9
    elif derived and derived.part:
        start = 0.0
        end = float(_CALENDAR_RANGES[derived.part])
    else:
        start = -3.0
        end = 7.0
    threshold = float(round(start + (end - start) * rng.uniform(0.3, 0.7)))
    return [
        Condition(feature, threshold=start, missing=rng.random(), ramp_end=end),
        Condition(feature, threshold=threshold, missing=rng.random() < 0.5),
    ]


def make_derived_model(seed, task):
    """Return a model that reads every derived feature of DERIVED_SCHEMA, and not "unused".

    `task` is a key of TASKS, or "survival". A binary model has a threshold, and its positive class
    is the first for an even seed. A model with one score has an offset, and quantiles have bounds.
    """
    rng = np.random.default_rng(seed)
    model = make_random_model(seed, "log" if task == "survival" else task, kinds=["rule"] * 2)
    features = [DEBT, INCOME, *range(DERIVED_SCHEMA.n_inputs, DERIVED_SCHEMA.n_features)]
    conditions = [item for feature in features for item in _make_derived_conditions(rng, feature)]
    groups = [("rule", (condition,)) for condition in conditions]
    for kind in ["rule", "product"] * 3:
        groups.append((kind, tuple(conditions[i] for i in rng.choice(len(conditions), 2))))
    count = model.outputs.count
    terms = [Term(kind, group, rng.normal(0, 0.3, (1, count))) for kind, group in groups]
    model = replace(
        model,
        schema=DERIVED_SCHEMA,
        terms=(*model.terms, *terms),
        offset_feature=LOG_EXPOSURE if count == 1 else None,
    )
    if task == "binary":
        outputs = replace(model.outputs, positive_index=seed % 2, threshold=0.3)
        return replace(model, outputs=outputs)
    if task == "quantile":
        return replace(model, link=Link("quantile", minimum=-0.4, maximum=0.6))
    if task == "survival":
        hazard = BaselineHazard(np.array([1.0, 2.0]), np.array([0.1, 0.3]))
        return replace(model, link=Link("identity"), baseline_hazard=hazard)
    return model


def make_derived_rows(seed, n_rows=120):
    """Return rows for DERIVED_SCHEMA, with zero denominators, special codes and missing values.

    "due" has a time zone, and runs from 1900 to 2100. Many of its values are at or one second
    before the local midnight of a leap day, a new year or the epoch.
    """
    rng = np.random.default_rng(seed)
    midnights = np.array(_BOUNDARY_DAYS, "M8[s]").astype(np.int64) + 8 * 3600
    boundaries = np.concatenate([midnights, midnights - 1])
    seconds = np.append(boundaries, rng.integers(-2e9, 4e9, n_rows))[:n_rows]
    columns = {
        "debt": rng.choice([-999, -2, 0, 0.5, 1, 2, 3, 4.25, 6], n_rows),
        "income": rng.choice([-1, 0, 0, 0.5, 1, 2, 3, 96, 98], n_rows),
        "due": pd.to_datetime(seconds, unit="s", utc=True).tz_convert("America/Los_Angeles"),
    }
    frame = pd.DataFrame(columns).mask(rng.random((n_rows, 3)) < 0.1)
    frame["log exposure"] = rng.normal(0, 1.5, n_rows).round(2)
    frame["unused"] = 1.0
    return pd.concat([make_random_rows(seed, n_rows), frame], axis=1)


def add_random_reference(model):
    """Return an estimator whose terms have random reference means, so that it has reasons."""
    rng = np.random.default_rng(0)
    terms = []
    for term in model.terms:
        means = rng.random(
            ProductEvaluator(lower_term(term), MAX_SAVED_JOINT_FEATURES).n_means.sum()
        )
        terms.append(term._replace(reference=Reference(tuple(means), ())))
    offset_reference = None if model.offset_feature is None else Reference((0.3, 0.0), ())
    return wrap_in_estimator(replace(model, terms=tuple(terms), offset_reference=offset_reference))


def make_category_regressor(categories, spellings=None):
    schema = Schema(
        n_features=1,
        names=("x",),
        kinds={0: "category"},
        categories={0: categories},
        spellings={0: spellings or {}},
    )
    return make_rule_regressor(schema, *(Condition(0, categories=np.array([k])) for k in range(2)))


def make_timestamp_case():
    """Return a model sensitive to the exact time, and rows around a daylight saving change."""
    first = pd.Timestamp("2021-03-14 09:30", tz="UTC")
    offsets = pd.to_timedelta([-4e8, -9 * 3600, -0.25, 0, 0.5, 1801, 7 * 3600, np.nan], "s")
    start = first.timestamp()
    conditions = (
        Condition(0, start),
        Condition(0, threshold=start - 5e8, missing=0.1, negated=False, ramp_end=start + 5e4),
    )
    ramp = Condition(0, threshold=start - 1, missing=0, negated=False, ramp_end=start + 2000)
    model = make_rule_regressor(Schema(1, ("x",), {0: "date"}), *conditions, ramp)
    return model, pd.DataFrame({"x": first + offsets})


def make_identity_regressor(kind):
    """Return a regressor that predicts its one feature "x", or -1 where that is missing."""
    schema = Schema(1, ("x",), {} if kind == "number" else {0: kind})
    term = Term("linear", (Condition(0),), np.array([[1.0], [-1.0]]))
    return wrap_in_estimator(replace(make_rule_regressor(schema).model_, terms=(term,)))


ISO_TEXTS = {  # and their Unix seconds
    "1970-01-02": 86_400,
    "1970-01-02T03": 97_200,
    "1970-01-02 03:04": 97_440,
    "1970-01-02T03:04Z": 97_440,
    "1970-01-02T03:04+02": 90_240,
    "1970-01-02 03:04:05+0200": 90_245,
    "1970-01-02 03:04:05 -0330": 110_045,
    "1970-01-02 03:04:05.5 UTC": 97_445.5,
    "1969-12-31T23:59:59.250000999-00:30": 1799.25,
}
