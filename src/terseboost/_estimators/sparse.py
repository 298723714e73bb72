"""Sparse linear estimators (Duchi and Singer, 2009)."""

import math
from typing import Any, ClassVar

from .base import Classifier, Regressor
from .linear import LinearEstimator
from .parameters import (
    BOOLEAN,
    CLASSIFICATION_LOSSES,
    ParameterConstraint,
    make_choice_constraint,
    make_integer_constraint,
    make_real_constraint,
)

_PARAM_CONSTRAINTS = {
    "max_iter": make_integer_constraint(1),
    "standardize": BOOLEAN,
    "tol": make_real_constraint(lambda value: 0 <= value < math.inf, "of at least 0"),
    "update": make_choice_constraint("auto", "gradboost", "adaboost"),
}


class SparseBoostClassifier(LinearEstimator, Classifier):
    """A linear classifier on one small set of features for all outputs (Duchi and Singer, 2009).

    It takes two classes, many classes, or several labels or binary tasks. It is also a feature
    selector, through `transform` and `get_support`.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The penalty's strength. The objective is the mean loss plus alpha times the penalty.
        "auto" takes the lowest cross-validated loss along the path.
    penalty : {"l1/l2", "l1", "l1/linf", "l2"}, default="l1/l2"
        The mixed norms drop a feature for all outputs at once, "l1" drops single weights, and
        "l2" (ridge) drops nothing.
    loss : {"log", "exponential"}, default="log"
        Summed over labels when y has several columns. Missing labels are masked.
    update : {"auto", "gradboost", "adaboost"}, default="auto"
        The solver. The paper's two updates never increase the objective, and are far slower.
    standardize : bool, default=True
        Penalise the weights of features scaled to variance 1. `coef_` is in X's units either way.
    max_features : int or None, default=None
        The maximum number of features. The first to enter the path are fitted at `alpha`.
    penalty_factor : list, or dict by name or index, default=None
        Multiplies each feature's penalty. 0 leaves a feature unpenalised.
    offset_feature : name, index or None, default=None
        A column of X that is added to the score with weight 1, such as an existing model's log
        odds. Under a log link it holds a logarithm. It needs a model with one score.
    tol : float, default=1e-5
        The optimality violation to stop at, relative to the largest gradient of the empty model.
    max_iter : int, default=10000
        The maximum number of steps. The paper's updates sweep the active features once per step.
    cv : int, splitter or list of splits, default=None
        The folds for `alpha="auto"`. None is five, or fewer if each class has many rows.
    categorical_features : list of names or indices, or a mask, default=None
        Columns to treat as categories, besides those of text or of a categorical type.
    class_weight : dict or "balanced", default=None
        Multiplies the sample weights.
    pos_label : label or None, default=None
        Of two classes, the one that thresholds, reasons and metrics refer to. None is the higher
        level of an ordered categorical y, or else the second of `classes_`.
    warm_start : bool, default=False
        Start from the fitted weights, when `alpha` is a number.
    random_state : int, RandomState or None, default=0
        Seeds the folds.
    n_jobs : int or None, default=-1
        Threads; -1 is one for each core. The model does not depend on it.
    verbose : bool or int, default=False
        Show progress on standard error.

    Attributes
    ----------
    coef_ : ndarray of shape (outputs, features)
        Absent if the model uses a categorical feature, whose levels each have a weight.
    intercept_ : ndarray of shape (outputs,)
    alpha_, objective_, violation_ : float
        The strength used, and the objective and relative optimality violation reached.
    history_ : dict of arrays
        For each step: "objective", "active" features, "added", "pruned", and "time" in seconds.
    validation_curve_ : dict of arrays
        Each "alpha" that `alpha="auto"` tried, and its validation "loss".

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> model = SparseBoostClassifier(max_features=3).fit(X, y)
    >>> model.get_feature_names_out().tolist()
    ['flavanoids', 'color_intensity', 'proline']
    """

    _param_constraints: ClassVar[dict[str, ParameterConstraint]] = _PARAM_CONSTRAINTS | {
        "loss": CLASSIFICATION_LOSSES
    }

    def __init__(
        self,
        *,
        alpha: float | str = "auto",
        penalty: str = "l1/l2",
        loss: str = "log",
        update: str = "auto",
        standardize: bool = True,
        max_features: int | None = None,
        penalty_factor: Any = None,
        offset_feature: str | int | None = None,
        tol: float = 1e-5,
        max_iter: int = 10_000,
        cv: Any = None,
        categorical_features: Any = None,
        class_weight: Any = None,
        pos_label: Any = None,
        warm_start: bool = False,
        random_state: Any = 0,
        n_jobs: int | None = -1,
        verbose: bool | int = False,
    ) -> None:
        self.alpha = alpha
        self.penalty = penalty
        self.loss = loss
        self.update = update
        self.standardize = standardize
        self.max_features = max_features
        self.penalty_factor = penalty_factor
        self.offset_feature = offset_feature
        self.tol = tol
        self.max_iter = max_iter
        self.cv = cv
        self.categorical_features = categorical_features
        self.class_weight = class_weight
        self.pos_label = pos_label
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose


class SparseBoostRegressor(LinearEstimator, Regressor):
    """Linear regression on one small set of features for all outputs (Duchi and Singer, 2009).

    The attributes and the other parameters are those of `SparseBoostClassifier`.

    Parameters
    ----------
    loss : {"squared", "huber", "epsilon_insensitive", "poisson", "gamma", "tweedie"}
        The default, "squared", is r²/2 for a residual r; "huber" is that within epsilon and
        linear beyond; "epsilon_insensitive" is log(1 + exp(r - epsilon)) + log(1 + exp(-r -
        epsilon)). The last three are half deviances with a log link, so `exp(coef_)` multiplies
        the prediction: "poisson" for counts, "gamma" for amounts above 0, and "tweedie" for
        amounts with zeros. For rates, pass the exposure as `sample_weight`. Missing targets are
        masked. Under a log link, a few targets that lie far beyond all others are clipped, with
        a warning, unless a feature explains them.
    epsilon : float or "auto", default="auto"
        In y's units. "auto" is 0.3 robust standard deviations of y for Huber, and otherwise 0.1.
    power : float, default=1.5
        For "tweedie": the variance grows as this power of the mean. Between 1 and 2.

    Examples
    --------
    >>> X = [[0, 5], [1, 3], [2, 5], [3, 3]]
    >>> SparseBoostRegressor(alpha=1e-4).fit(X, [0, 2, 4, 6]).coef_.round(2).tolist()
    [[2.0, 0.0]]
    """

    _param_constraints: ClassVar[dict[str, ParameterConstraint]] = _PARAM_CONSTRAINTS | {
        "loss": make_choice_constraint(
            "squared", "huber", "epsilon_insensitive", "poisson", "gamma", "tweedie"
        )
    }

    def __init__(
        self,
        *,
        alpha: float | str = "auto",
        penalty: str = "l1/l2",
        loss: str = "squared",
        epsilon: float | str = "auto",
        power: float = 1.5,
        update: str = "auto",
        standardize: bool = True,
        max_features: int | None = None,
        penalty_factor: Any = None,
        offset_feature: str | int | None = None,
        tol: float = 1e-5,
        max_iter: int = 10_000,
        cv: Any = None,
        categorical_features: Any = None,
        warm_start: bool = False,
        random_state: Any = 0,
        n_jobs: int | None = -1,
        verbose: bool | int = False,
    ) -> None:
        self.alpha = alpha
        self.penalty = penalty
        self.loss = loss
        self.epsilon = epsilon
        self.power = power
        self.update = update
        self.standardize = standardize
        self.max_features = max_features
        self.penalty_factor = penalty_factor
        self.offset_feature = offset_feature
        self.tol = tol
        self.max_iter = max_iter
        self.cv = cv
        self.categorical_features = categorical_features
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
