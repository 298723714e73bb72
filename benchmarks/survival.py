"""Discrimination and calibration of TerseSurvival, for `suite.py survival`."""

import time

import numpy as np
import pandas as pd
from scipy.stats import CensoredData, ecdf
from scoring import FOLD_COUNT, convert_features, read_table

from terseboost import TerseSurvival

RISK_GROUPS = "low", "middle", "high"
SURVIVAL_COLUMNS = (
    "concordance",
    "conditions",
    "cpu_seconds",
    "median_time",
    *(f"{group}_{source}" for group in RISK_GROUPS for source in ("predicted", "kaplan_meier")),
)


def estimate_kaplan_meier(y, horizon):
    """Return the Kaplan-Meier probability of no event up to the time `horizon`."""
    sample = CensoredData.right_censored(y["time"], ~y["event"].astype(bool))
    return float(ecdf(sample).sf.evaluate(horizon))


def measure_survival(name, seed):
    """Return the mean concordance over the folds, and survival at the median of `time`.

    Each fold's test rows are divided into thirds by predicted risk, and the thirds are pooled.
    """
    frame = read_table(name)
    y = frame[["event", "time"]]
    X = convert_features(frame.drop(columns=y.columns))
    median_time = y["time"].median()
    fold_indices = np.random.RandomState(0).permutation(len(y)) % FOLD_COUNT
    predicted_survival = np.empty(len(y))
    group_indices = np.empty(len(y), int)
    records = []
    for fold_index in range(FOLD_COUNT):
        test_mask = fold_indices == fold_index
        X_test = X[test_mask]
        model = TerseSurvival(max_conditions=30, random_state=seed, n_jobs=1)
        cpu_start = time.process_time()
        model.fit(X[~test_mask], y[~test_mask])
        records.append(
            {
                "cpu_seconds": time.process_time() - cpu_start,
                "concordance": model.score(X_test, y[test_mask]),
                "conditions": model.size_.conditions,
            }
        )
        predicted_survival[test_mask] = model.predict_survival_function(X_test, [median_time])[:, 0]
        risk_ranks = model.predict(X_test).argsort(kind="stable").argsort()
        group_indices[test_mask] = risk_ranks * len(RISK_GROUPS) // len(risk_ranks)

    result = pd.DataFrame(records).mean().to_dict() | {"median_time": median_time}
    for group_index, group in enumerate(RISK_GROUPS):
        group_mask = group_indices == group_index
        result[f"{group}_predicted"] = predicted_survival[group_mask].mean()
        result[f"{group}_kaplan_meier"] = estimate_kaplan_meier(y[group_mask], median_time)
    return result
