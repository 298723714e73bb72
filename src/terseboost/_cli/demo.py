"""The `demo` command."""

from typing import NamedTuple

import pyarrow as pa
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

from .._estimators.terse import TerseRegressor
from .._inspection.metric_formatting import format_metric_lines
from .._io.targets import to_estimator_target
from .console import print_blocks, print_line

# scikit-learn's column names, in full as its description of the data set gives them.
_FEATURE_NAMES = {
    "age": "age",
    "sex": "sex",
    "bmi": "body mass index",
    "bp": "blood pressure",
    "s1": "total cholesterol",
    "s2": "LDL",
    "s3": "HDL",
    "s4": "total cholesterol / HDL",
    "s5": "log triglycerides",
    "s6": "blood sugar",
}
_TARGET_NAME = "progression"


class DemoFit(NamedTuple):
    estimator: TerseRegressor
    X_train: pa.Table
    y_train: pa.ChunkedArray
    X_test: pa.Table
    y_test: pa.ChunkedArray


def fit_demo() -> DemoFit:
    """Fit three effects to three quarters of the diabetes data set, in its natural units."""
    dataset = load_diabetes(scaled=False)
    names = [_FEATURE_NAMES[name] for name in dataset.feature_names]
    table = pa.table([*dataset.data.T, dataset.target], names=[*names, _TARGET_NAME])
    train, test = map(table.take, train_test_split(range(table.num_rows), random_state=0))
    estimator = TerseRegressor(max_effects=3)
    estimator.fit(train.select(names), to_estimator_target(train.select([_TARGET_NAME])))
    return DemoFit(
        estimator=estimator,
        X_train=train.select(names),
        y_train=train[_TARGET_NAME],
        X_test=test.select(names),
        y_test=test[_TARGET_NAME],
    )


def run_demo() -> None:
    """Fit the demo model, and print its summary and test metrics."""
    print_line("Diabetes progression after a year (Efron, Hastie, Johnstone and Tibshirani, 2004)")
    demo = fit_demo()
    print_line(f"{demo.estimator!r}.fit(X, y).summary()")
    print_line()
    print_blocks(demo.estimator.summary().blocks)
    print_line()
    for line in format_metric_lines(demo.estimator.evaluate(demo.X_test, demo.y_test)):
        print_line(f"Test {line}")
