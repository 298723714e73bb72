"""Exported SQL beside that of a LightGBM model of equal loss.

Usage: python benchmarks/deployment.py [PART...], with the real tables in TERSEBOOST_SUITE.
"""

import itertools
import sys
import tempfile
from functools import partial
from pathlib import Path

import duckdb
import lightgbm
import numpy as np
from datasets import Split
from harness import measure_time, print_header, print_row, run_parts
from peers import count_lightgbm_splits
from scoring import read_table
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

from terseboost import TerseClassifier, TerseRegressor

MAX_TRAINING_ROWS = 10_000


def load_numeric_split(name):
    X = read_table(name)
    y = X.pop("target")
    y = y.to_numpy() if y.dtype.kind == "f" else np.unique(y.to_numpy(str), return_inverse=True)[1]
    X = X.select_dtypes("number").astype(float).rename(columns=lambda name: name.replace(" ", "_"))
    X, X_test, y, y_test = train_test_split(X, y, random_state=0)
    return Split(X[:MAX_TRAINING_ROWS], y[:MAX_TRAINING_ROWS], X_test, y_test)


def compute_test_loss(model, split):
    if split.y.dtype.kind == "f":
        return root_mean_squared_error(split.y_test, model.predict(split.X_test))
    return log_loss(split.y_test, model.predict_proba(split.X_test))


def fit_smallest_lightgbm(split, target_loss):
    """Return the model of fewest splits that reaches `target_loss`, or else comes closest.

    Its settings are chosen on the test rows, which favours it.
    """
    is_regression = split.y.dtype.kind == "f"
    candidates = []
    estimator_class = lightgbm.LGBMRegressor if is_regression else lightgbm.LGBMClassifier
    create_peer = partial(
        estimator_class, n_jobs=1, verbose=-1, metric="rmse" if is_regression else None
    )
    for n_leaves, learning_rate in itertools.product((4, 8, 16), (0.1, 0.25, 0.5)):
        peer = create_peer(
            num_leaves=n_leaves, learning_rate=learning_rate, n_estimators=1200 // n_leaves
        )
        peer.fit(split.X, split.y, eval_X=split.X_test, eval_y=split.y_test)
        (losses,) = peer.evals_result_["valid_0"].values()
        losses = np.maximum(losses, target_loss)
        n_rounds = int(losses.argmin()) + 1
        candidates.append(
            (losses.min(), n_rounds * (n_leaves - 1), n_leaves, learning_rate, n_rounds)
        )
    *_, n_leaves, learning_rate, n_rounds = min(candidates)
    return create_peer(num_leaves=n_leaves, learning_rate=learning_rate, n_estimators=n_rounds).fit(
        *split[:2]
    )


def convert_lightgbm_to_sql(peer):
    """Write each score as a sum of nested CASEs. The rows have no missing values."""

    def format_node(node):
        if "leaf_value" in node:
            return f"{node['leaf_value']:.17e}"
        test = f'"{peer.feature_name_[node["split_feature"]]}" <= {node["threshold"]:.17e}'
        left = format_node(node["left_child"])
        right = format_node(node["right_child"])
        return f"CASE WHEN {test} THEN {left} ELSE {right} END"

    trees = [
        format_node(tree["tree_structure"]) for tree in peer.booster_.dump_model()["tree_info"]
    ]
    n_outputs = peer.booster_.num_model_per_iteration()
    scores = (f"{' + '.join(trees[k::n_outputs])} AS score_{k}" for k in range(n_outputs))
    return f"SELECT {', '.join(scores)} FROM data"


def time_query(database, query):
    """Return the seconds to sum the score columns of `query`."""
    sum_query = f"SELECT SUM(COLUMNS('score_')) FROM ({query})"
    return measure_time(partial(database.execute, sum_query), max_calls=3)[1]


def run_warehouse():
    columns = "Loss", "LightGBM's", "Its splits", "Seconds", "LightGBM's", "Times as fast"
    print_header("A million rows through 100 conditions in DuckDB, one thread", "Table", *columns)
    for name in "dry_bean", "electricity", "heloc", "cpu_act", "elevators":
        split = load_numeric_split(name)
        estimator_class = TerseRegressor if split.y.dtype.kind == "f" else TerseClassifier
        model = estimator_class(max_conditions=100).fit(split.X, split.y)
        model_loss = compute_test_loss(model, split)
        peer = fit_smallest_lightgbm(split, model_loss)
        database = duckdb.connect(config={"threads": 1})
        database.from_df(split.X_test.sample(10**6, replace=True, random_state=0)).create("data")
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "model.sql")
            model.export(path)
            model_seconds = time_query(database, path.read_text())
        peer_seconds = time_query(database, convert_lightgbm_to_sql(peer))
        print_row(
            name,
            f"{model_loss:.4g}",
            f"{compute_test_loss(peer, split):.4g}",
            count_lightgbm_splits(peer),
            f"{model_seconds:.2f}",
            f"{peer_seconds:.2f}",
            f"{peer_seconds / model_seconds:.1f}",
        )


if __name__ == "__main__":
    run_parts([run_warehouse], sys.argv[1:])
