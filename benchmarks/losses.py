"""Monotone constraints, claim rates and quantiles, beside LightGBM.

Usage: python benchmarks/losses.py [PART...]

It reads the real tables from TERSEBOOST_SUITE, and fremtpl2 from TERSEBOOST_DATA.
"""

import itertools
import sys
import warnings

import numpy as np
import pandas as pd
from datasets import get_dataset_directory
from harness import measure_time, print_header, print_row, run_parts
from lightgbm import LGBMClassifier, LGBMRegressor
from peers import count_lightgbm_splits
from scipy.stats import gmean
from scoring import TABLES, convert_features, read_table
from sklearn.metrics import d2_tweedie_score, log_loss, mean_pinball_loss
from sklearn.model_selection import KFold

from terseboost import TerseClassifier, TerseRegressor

LEVELS = [0.05, 0.5, 0.95]
MAX_TRAINING_ROWS = 30_000  # for quantiles
PEER_OPTIONS = {"n_jobs": 1, "verbose": -1}
# The features of heloc with which a lender expects repayment to increase, and to decrease.
INCREASING_FEATURES = """ExternalRiskEstimate MSinceOldestTradeOpen MSinceMostRecentTradeOpen
AverageMInFile NumSatisfactoryTrades PercentTradesNeverDelq MSinceMostRecentDelq
MSinceMostRecentInqexcl7days"""
DECREASING_FEATURES = """NumTrades60Ever2DerogPubRec NumTrades90Ever2DerogPubRec
NumTradesOpeninLast12M NumInqLast6M NumInqLast6Mexcl7days NetFractionRevolvingBurden
NetFractionInstallBurden NumBank2NatlTradesWHighUtilization"""


def split_target(table):
    return convert_features(table.drop(columns="target")), table["target"].to_numpy()


def generate_folds(n_rows, fold_count=4):
    return itertools.islice(KFold(4, shuffle=True, random_state=0).split(range(n_rows)), fold_count)


def count_conditions(model):
    if hasattr(model, "size_"):
        return model.size_.conditions
    return count_lightgbm_splits(model)


def run_monotone():
    """The mean over four folds. Negative numbers in heloc are codes for missing values."""
    X, y = split_target(read_table("heloc"))
    signs = [
        (name in INCREASING_FEATURES.split()) - (name in DECREASING_FEATURES.split()) for name in X
    ]
    title = f"heloc, with {np.count_nonzero(signs)} monotone features"
    print_header(title, "Codes", "Model", "Log loss", "Conditions")
    models = {
        "LightGBM": LGBMClassifier(monotone_constraints=signs, **PEER_OPTIONS),
        "LightGBM, 5 leaves": LGBMClassifier(
            monotone_constraints=signs, num_leaves=5, **PEER_OPTIONS
        ),
        "Default": TerseClassifier(monotonic_cst=signs, n_jobs=1),
        "30 conditions": TerseClassifier(monotonic_cst=signs, max_conditions=30, n_jobs=1),
    }
    tables = {"as numbers": X, "as missing": X.mask(X < 0)}
    for (codes, table), (name, model) in itertools.product(tables.items(), models.items()):
        records = []
        for train, test in generate_folds(len(y)):
            model.fit(table.iloc[train], y[train])
            records.append(
                (log_loss(y[test], model.predict_proba(table.iloc[test])), count_conditions(model))
            )
        loss, conditions = np.mean(records, axis=0)
        print_row(codes, name, f"{loss:.4f}", round(conditions))


def run_claims():
    """The mean over four folds, except for the ratio of claims, which is the furthest from 1."""
    X, counts = split_target(pd.read_parquet(get_dataset_directory("fremtpl2") / "data.parquet"))
    exposure = X.pop("exposure").to_numpy()
    y = counts / exposure
    ratio_title = "Predicted over actual training claims"
    print_header(
        "fremtpl2", "Model", "Poisson deviance explained", "Conditions", ratio_title, "Fit, s"
    )
    models = {
        "LightGBM": LGBMRegressor(objective="poisson", **PEER_OPTIONS),
        "LightGBM, 5 leaves": LGBMRegressor(objective="poisson", num_leaves=5, **PEER_OPTIONS),
        "Default": TerseRegressor(loss="poisson", n_jobs=1),
        "30 conditions": TerseRegressor(loss="poisson", max_conditions=30, n_jobs=1),
    }

    def evaluate_fold(model, train, test):
        _, seconds = measure_time(
            lambda: model.fit(X.iloc[train], y[train], exposure[train]), max_calls=1
        )
        rates = model.predict(X)
        explained = d2_tweedie_score(y[test], rates[test], sample_weight=exposure[test], power=1)
        claims_ratio = (rates * exposure)[train].sum() / counts[train].sum()
        return explained, count_conditions(model), seconds, claims_ratio

    for name, model in models.items():
        records = np.array([evaluate_fold(model, *fold) for fold in generate_folds(len(y))])
        explained, conditions, seconds, _ = records.mean(axis=0)
        ratio = max(records[:, -1], key=lambda value: abs(value - 1))
        print_row(name, f"{explained:.2%}", round(conditions), f"{ratio:.4f}", f"{seconds:.1f}")


def compute_interval_metrics(y, predictions):
    """Return the pinball loss at each of LEVELS, then the coverage of the outer interval."""
    pairs = zip(predictions.T, LEVELS, strict=True)
    losses = [mean_pinball_loss(y, column, alpha=level) for column, level in pairs]
    return *losses, np.mean((predictions[:, 0] <= y) & (y <= predictions[:, -1]))


def run_quantiles():
    """Small sets are tested on four quarters, and large ones on one."""
    names = TABLES.query("collection == 'suite' and task == 'regression'").index
    columns = "Rows", "Pinball loss over LightGBM's", "By level", "Coverage", "LightGBM's"
    print_header("Levels 0.05, 0.5 and 0.95", "Set", *columns, "Conditions")
    ratios = []
    for name in names:
        X, y = split_target(read_table(name))
        X.columns = [f"x{index}" for index in range(X.shape[1])]  # LightGBM rejects some names
        terse_metrics = []
        peer_metrics = []
        condition_counts = []
        for train, test in generate_folds(len(y), 4 if len(y) < 4000 else 1):
            train = np.random.default_rng(0).permutation(train)[:MAX_TRAINING_ROWS]
            data = X.iloc[train], y[train]
            X_test = X.iloc[test]
            model = TerseRegressor(loss="quantile", quantile=LEVELS, n_jobs=1).fit(*data)
            peers = (
                LGBMRegressor(objective="quantile", alpha=level, **PEER_OPTIONS) for level in LEVELS
            )
            peer_predictions = np.column_stack([peer.fit(*data).predict(X_test) for peer in peers])
            terse_metrics.append(compute_interval_metrics(y[test], model.predict(X_test)))
            peer_metrics.append(compute_interval_metrics(y[test], peer_predictions))
            condition_counts.append(count_conditions(model))
        terse_metrics = np.mean(terse_metrics, axis=0)
        peer_metrics = np.mean(peer_metrics, axis=0)
        ratios.append(terse_metrics[:3].sum() / peer_metrics[:3].sum())
        by_level = " / ".join(f"{ratio:.2f}" for ratio in terse_metrics[:3] / peer_metrics[:3])
        coverages = f"{terse_metrics[3]:.1%}", f"{peer_metrics[3]:.1%}"
        print_row(
            name,
            f"{len(y):,}",
            f"{ratios[-1]:.3f}",
            by_level,
            *coverages,
            round(np.mean(condition_counts)),
        )
    print_row("Geometric mean", "", f"{gmean(ratios):.3f}", "", "", "", "")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts([run_monotone, run_claims, run_quantiles], sys.argv[1:])
