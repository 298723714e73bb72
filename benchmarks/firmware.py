"""The C export beside emlearn on a Cortex-M0. Usage: python benchmarks/firmware.py SUITE DATA

SUITE holds dry_bean.parquet and wine_quality.parquet, each with a column `target`. DATA holds
pendigits, satimage and letter, each a directory with train.csv.gz and test.csv.gz. It needs
arm-none-eabi-gcc. Its figures do not depend on the machine's load.
"""

import argparse
import itertools
import tempfile
from pathlib import Path
from typing import NamedTuple

import emlearn
import numpy as np
import pandas as pd
from cortex_m0 import link_function, run_function
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier

from terseboost import TerseClassifier

FLASH_BUDGETS = 4096, 16384  # for emlearn, in bytes
MAX_CONDITIONS = 500
TREE_COUNTS = 1, 3, 5, 9, 15, 25
TOTAL_LEAF_COUNTS = 60, 90, 120, 160, 200, 250, 320, 400, 550, 700, 900, 1200, 1600
MIN_BYTES_PER_LEAF = 7
COUNTED_ROWS = 100
ADC_MAX = 4095
EMLEARN_MAIN = """
int predict_class(const int16_t *x) {{ return peer_predict(x, {n_features}); }}
"""
COLUMNS = "Table", "Model", "Accuracy, %", "Flash, bytes", "Instructions, mean", "Maximum"


class Table(NamedTuple):
    name: str
    X: np.ndarray
    X_test: np.ndarray
    y: np.ndarray
    y_test: np.ndarray


def load_table(name, arguments):
    """Return a table of whole numbers. Fractional columns become 12-bit readings."""
    if name in ("dry_bean", "wine_quality"):
        frame = pd.read_parquet(arguments.suite / f"{name}.parquet")
        y = np.unique(frame.pop("target").to_numpy(str), return_inverse=True)[1]
        X = frame.select_dtypes("number").to_numpy(float)
        X = np.round((X - X.min(axis=0)) / np.ptp(X, axis=0) * ADC_MAX).astype(int)
        return Table(name, *train_test_split(X, y, random_state=0))
    parts = [pd.read_csv(arguments.data / name / f"{part}.csv.gz") for part in ("train", "test")]
    targets = [part.pop("target").to_numpy(str) for part in parts]
    classes = np.unique(targets[0])
    return Table(name, *(part.to_numpy(int) for part in parts), *map(classes.searchsorted, targets))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(title, *columns):
    print(f"\n### {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def measure_firmware(firmware, rows, y):
    """Return the predictions, and the cells for accuracy, flash and instructions."""
    predictions, _ = run_function(firmware, rows, count_instructions=False)
    _, counts = run_function(firmware, rows[:: len(rows) // COUNTED_ROWS])
    sizes = (f"{value:,.0f}" for value in (firmware.flash_size, counts.mean(), counts.max()))
    return predictions, [f"{100 * np.mean(predictions == y):.1f}", *sizes]


def link_terseboost(model, precision, directory):
    model.export(directory / "model.c", precision=precision)
    return link_function(directory / "model.c", "predict_class")


def report_terseboost(table, model, precision, directory, has_agreement=False):
    firmware = link_terseboost(model, precision, directory)
    rows = table.X_test.astype(np.int32 if precision == "int" else np.float32)
    predictions, cells = measure_firmware(firmware, rows, table.y_test)
    if has_agreement:
        cells.append(f"{100 * np.mean(predictions == model.predict(table.X_test)):.2f}")
    print_row(table.name, f"{model.size_.conditions} conditions, {precision}", *cells)


def fit_peers(table):
    """Return (description, leaf count, estimator) for trees and forests, most accurate first.

    They are ranked on the test rows, which favours them. Their inputs are doubled, since emlearn
    truncates a threshold such as 8.5.
    """
    peers = []
    for tree_count, leaf_count in itertools.product(TREE_COUNTS, TOTAL_LEAF_COUNTS):
        settings = {"max_leaf_nodes": leaf_count // tree_count, "random_state": 0}
        if settings["max_leaf_nodes"] < table.y.max() + 1:
            continue
        if tree_count == 1:
            peer = DecisionTreeClassifier(**settings).fit(2 * table.X, table.y)
        else:
            peer = RandomForestClassifier(tree_count, **settings).fit(2 * table.X, table.y)
        # emlearn takes a majority vote, where scikit-learn averages probabilities.
        trees = getattr(peer, "estimators_", [peer])
        votes = sum(
            np.eye(peer.n_classes_)[tree.predict(2 * table.X_test).astype(int)] for tree in trees
        )
        accuracy = np.mean(votes.argmax(axis=1) == table.y_test)
        description = "tree" if tree_count == 1 else f"forest of {tree_count}"
        peers.append((accuracy, f"emlearn, {description}", leaf_count, peer))
    return [peer[1:] for peer in sorted(peers, key=lambda peer: -peer[0])]


def link_best_peer(peers, budget, directory):
    """Return the description and firmware of the most accurate peer within `budget` bytes."""
    for description, leaf_count, peer in peers:
        if leaf_count * MIN_BYTES_PER_LEAF > budget:
            continue
        candidates = []
        for method in "inline", "loadable":
            source = emlearn.convert(peer, method=method, dtype="int16_t").save(name="peer")
            path = directory / "peer.c"
            path.write_text(source + EMLEARN_MAIN.format(n_features=peer.n_features_in_))
            flags = f"-I{emlearn.includedir}", "-DNDEBUG"
            candidates.append(link_function(path, "predict_class", *flags))
        smallest = min(candidates, key=lambda firmware: firmware.flash_size)
        if smallest.flash_size <= budget:
            return description, smallest
    raise ValueError(f"No emlearn model fits in {budget} bytes.")


def select_size(model, budget, directory):
    """Return the largest model of the size curve whose fixed-point C fits in `budget` bytes."""
    selected = None
    for conditions in model.size_curve_["conditions"].tolist():
        candidate = model.at_size(conditions=conditions)
        if link_terseboost(candidate, "int", directory).flash_size > budget:
            break
        selected = candidate
    return selected


def compare_precisions(arguments, directory):
    print_header("Seven classes from ten inputs", *COLUMNS, "Agreement, %")
    for name in "dry_bean", "wine_quality":
        table = load_table(name, arguments)
        table = table._replace(X=table.X[:, :10], X_test=table.X_test[:, :10])
        model = TerseClassifier(max_conditions=60).fit(table.X, table.y)
        for precision in "int", "float":
            report_terseboost(table, model, precision, directory, has_agreement=True)


def compare_with_emlearn(arguments, directory):
    print_header("At half of emlearn's flash", *COLUMNS)
    for name in arguments.tables:
        table = load_table(name, arguments)
        model = TerseClassifier(max_conditions=MAX_CONDITIONS).fit(table.X, table.y)
        peers = fit_peers(table)
        for budget in FLASH_BUDGETS:
            description, firmware = link_best_peer(peers, budget, directory)
            _, cells = measure_firmware(firmware, (2 * table.X_test).astype(np.int16), table.y_test)
            print_row(name, description, *cells)
            selected = select_size(model, firmware.flash_size / 2, directory)
            report_terseboost(table, selected, "int", directory)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("data", type=Path)
    tables = ["dry_bean", "wine_quality", "pendigits", "satimage", "letter"]
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--part", choices=["precisions", "emlearn"], help="the default is both")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.part != "emlearn":
            compare_precisions(arguments, Path(directory))
        if arguments.part != "precisions":
            compare_with_emlearn(arguments, Path(directory))


if __name__ == "__main__":
    main()
