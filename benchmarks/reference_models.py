"""The peers of the real tables. Each function fits one thread on a `scoring.Fold`.

Imports are local, so that only the peers that run need to be installed.
"""

import itertools
from functools import partial

import numpy as np
import pandas as pd
from scoring import Fold, assign_folds, compute_test_loss
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

BAG_COUNT = 5


class AveragedModel:
    def __init__(self, models):
        self.models = models

    def predict(self, X):
        return np.mean([model.predict(X) for model in self.models], axis=0)

    def predict_proba(self, X):
        return np.mean([model.predict_proba(X) for model in self.models], axis=0)


def split_training_rows(fold, split_count):
    """Yield folds within the training rows of `fold`, for validation."""
    X = fold.X_train
    y = fold.y_train
    split_indices = assign_folds(y, split_count, seed=1, stratify=True)
    for split_index in range(split_count):
        mask = split_indices == split_index
        yield Fold(fold.task, X[~mask], y[~mask], X[mask], y[mask])


def create_lightgbm(task, **parameters):
    from lightgbm import LGBMClassifier, LGBMRegressor

    estimator_class = LGBMRegressor if task == "regression" else LGBMClassifier
    return estimator_class(n_jobs=1, verbose=-1, **parameters)


def fit_lightgbm(fold, **parameters):
    return create_lightgbm(fold.task, **parameters).fit(fold.X_train, fold.y_train)


def fit_bagged_lightgbm(fold):
    """Average fits with a low learning rate, each stopped early on its own held-out rows."""
    from lightgbm import early_stopping

    models = []
    for split in split_training_rows(fold, BAG_COUNT):
        model = create_lightgbm(
            fold.task,
            n_estimators=2000,
            learning_rate=0.05,
            min_child_samples=10,
            colsample_bytree=0.7,
            subsample=0.8,
            subsample_freq=1,
        )
        model.fit(
            split.X_train,
            split.y_train,
            eval_X=split.X_test,
            eval_y=split.y_test,
            callbacks=[early_stopping(50, verbose=False)],
        )
        models.append(model)
    return AveragedModel(models)


def fit_small_lightgbm(fold, max_splits):
    """Select the leaves and learning rate for `max_splits` on a quarter of the training rows."""
    trees_per_iteration = fold.y_train.max() + 1 if fold.task == "multiclass" else 1
    candidates = []
    for leaf_count, learning_rate in itertools.product((2, 3, 4, 6, 11), (0.1, 0.3, 0.6, 1.0)):
        iteration_count = max_splits // ((leaf_count - 1) * trees_per_iteration)
        if iteration_count:
            candidates.append(
                {
                    "num_leaves": leaf_count,
                    "learning_rate": learning_rate,
                    "n_estimators": iteration_count,
                }
            )
    split = next(split_training_rows(fold, 4))
    losses = [compute_test_loss(fit_lightgbm(split, **options), split) for options in candidates]
    return fit_lightgbm(fold, **candidates[np.argmin(losses)])


def fit_xgboost(fold):
    from xgboost import XGBClassifier, XGBRegressor

    estimator_class = XGBRegressor if fold.task == "regression" else XGBClassifier
    return estimator_class(n_jobs=1, enable_categorical=True).fit(fold.X_train, fold.y_train)


def encode_categories(X):
    """Replace categories by integer codes, as CatBoost rejects missing categories."""
    names = X.select_dtypes("category").columns
    return X.assign(**{name: X[name].cat.codes.astype(int) for name in names})


def fit_catboost(fold):
    from catboost import CatBoostClassifier, CatBoostRegressor

    estimator_class = CatBoostRegressor if fold.task == "regression" else CatBoostClassifier
    model = estimator_class(
        cat_features=list(fold.X_train.select_dtypes("category").columns),
        thread_count=1,
        allow_writing_files=False,
        verbose=0,
    )
    pipeline = make_pipeline(FunctionTransformer(encode_categories), model)
    return pipeline.fit(fold.X_train, fold.y_train)


def fit_figs(fold, max_splits):
    from imodels import FIGSClassifier, FIGSRegressor

    estimator_class = FIGSRegressor if fold.task == "regression" else FIGSClassifier
    pipeline = make_pipeline(
        FunctionTransformer(partial(pd.get_dummies, dtype=float)),
        SimpleImputer(strategy="median"),
        estimator_class(max_rules=max_splits),
    )
    return pipeline.fit(fold.X_train, fold.y_train)


def fit_ebm(fold, seed):
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    is_regression = fold.task == "regression"
    estimator_class = (
        ExplainableBoostingRegressor if is_regression else ExplainableBoostingClassifier
    )
    model = estimator_class(outer_bags=3, n_jobs=1, random_state=seed)
    return model.fit(fold.X_train, fold.y_train)


# By column of reference_losses.csv.
PEERS = {
    "catboost": fit_catboost,
    "lightgbm": fit_lightgbm,
    "xgboost": fit_xgboost,
    "bagged_lightgbm": fit_bagged_lightgbm,
    "lightgbm_10": partial(fit_small_lightgbm, max_splits=10),
    "lightgbm_30": partial(fit_small_lightgbm, max_splits=30),
    "lightgbm_100": partial(fit_small_lightgbm, max_splits=100),
    "figs_30": partial(fit_figs, max_splits=30),
}
