"""Other boosting libraries at their defaults, on one thread, with native categories."""

import json
import tempfile
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost


def count_lightgbm_splits(model):
    return sum(tree["num_leaves"] - 1 for tree in model.booster_.dump_model()["tree_info"])


class Peer:
    def __init__(self, is_regression=False, **parameters):
        self.is_regression = is_regression
        self.parameters = parameters

    def prepare_input(self, X):
        return X

    def predict(self, X):
        return self.model.predict(X) if self.is_regression else self.model.predict_proba(X)


class LightGBM(Peer):
    def fit(self, X, y):
        estimator_class = lightgbm.LGBMRegressor if self.is_regression else lightgbm.LGBMClassifier
        self.model = estimator_class(n_jobs=1, verbose=-1, **self.parameters).fit(X, y)
        return self

    def get_size(self):
        """Return the split count, the count of stored numbers and the file size in bytes."""
        text = self.model.booster_.model_to_string()
        leaf_counts = [
            int(line[11:]) for line in text.splitlines() if line.startswith("num_leaves=")
        ]
        split_count = sum(leaf_counts) - len(leaf_counts)
        return split_count, split_count + sum(leaf_counts), len(text)


class XGBoost(Peer):
    def fit(self, X, y):
        estimator_class = xgboost.XGBRegressor if self.is_regression else xgboost.XGBClassifier
        self.model = estimator_class(n_jobs=1, enable_categorical=True, **self.parameters).fit(X, y)
        return self

    def get_size(self):
        text = self.model.get_booster().save_raw("json")
        trees = json.loads(text)["learner"]["gradient_booster"]["model"]["trees"]
        split_count = sum(len(tree["left_children"]) // 2 for tree in trees)
        leaf_width = max(1, int(trees[0]["tree_param"]["size_leaf_vector"]))
        return split_count, split_count + (split_count + len(trees)) * leaf_width, len(text)


class CatBoost(Peer):
    """With 200 rounds rather than 1,000, to keep runs short."""

    def prepare_input(self, X):
        if not isinstance(X, pd.DataFrame):
            return X
        categorical = X.select_dtypes("category")
        return X.assign(
            **{name: categorical[name].cat.codes.astype("category") for name in categorical}
        )

    def fit(self, X, y):
        estimator_class = (
            catboost.CatBoostRegressor if self.is_regression else catboost.CatBoostClassifier
        )
        categorical = list(X.select_dtypes("category")) if isinstance(X, pd.DataFrame) else None
        options = {"thread_count": 1, "verbose": False, "allow_writing_files": False}
        self.model = estimator_class(
            iterations=200, cat_features=categorical, **options, **self.parameters
        )
        self.model.fit(X, y)
        return self

    def predict(self, X):
        estimator_class = "RawFormulaVal" if self.is_regression else "Probability"
        return self.model.predict(X, prediction_type=estimator_class, thread_count=1)

    def get_size(self):
        split_count = sum(
            int(count).bit_length() - 1 for count in self.model.get_tree_leaf_counts()
        )
        with tempfile.TemporaryDirectory() as directory:
            path = f"{directory}/model"
            self.model.save_model(path)
            return (
                split_count,
                split_count + self.model.get_leaf_values().size,
                Path(path).stat().st_size,
            )


class PerOutputPeer(Peer):
    """A model for each column of y."""

    def __init__(self, create_peer):
        self.create_peer = create_peer

    def fit(self, X, y):
        self.models = [self.create_peer().fit(X, column) for column in y.T]
        return self

    def predict(self, X):
        columns = [model.predict(X) for model in self.models]
        return np.column_stack([column if column.ndim == 1 else column[:, 1] for column in columns])

    def get_size(self):
        return np.sum([model.get_size() for model in self.models], axis=0).tolist()
