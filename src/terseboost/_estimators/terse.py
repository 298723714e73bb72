"""The estimators that join the two papers."""

import itertools
import math
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from .._distributed.lazy import compute_dask_collections
from .base import Classifier, Regressor
from .parameters import (
    BOOLEAN,
    CLASSIFICATION_LOSSES,
    NONE,
    REGRESSION_LOSSES,
    ParameterConstraint,
    make_choice_constraint,
    make_integer_constraint,
    make_real_constraint,
    make_type_constraint,
)
from .scoring import compute_d2_pinball_score
from .terse_base import TerseEstimator, get_target_outputs

_QUANTILE_LEVEL = make_real_constraint(lambda value: 0 < value < 1, "between 0 and 1")
_QUANTILE_LEVELS = ParameterConstraint(
    lambda levels: (
        isinstance(levels, list | tuple | np.ndarray)
        and np.ndim(levels) == 1
        and len(levels) > 0
        and all(map(_QUANTILE_LEVEL.accepts, levels))
        and all(low < high for low, high in itertools.pairwise(levels))
    ),
    "a rising list of those",
)
SHARED_CONSTRAINTS = {
    "effort": make_choice_constraint("full", "quick"),
    "max_conditions": make_integer_constraint(1) | NONE,
    "monotonic_cst": make_type_constraint(Iterable, "a list or a dictionary of -1, 0 and 1") | NONE,
    "max_effects": make_integer_constraint(1) | NONE,
    "interaction_cst": make_choice_constraint("pairwise", "no_interactions")
    | ParameterConstraint(
        lambda value: isinstance(value, list | tuple), "a list of sets of features"
    )
    | NONE,
    "min_samples_leaf": make_integer_constraint(1) | make_choice_constraint("auto"),
    "ramps": BOOLEAN,
    "form": make_choice_constraint("auto", "product", "rule"),
    "max_cost": make_real_constraint(lambda value: 0 <= value < math.inf, "of at least 0") | NONE,
    "max_factors": make_integer_constraint(1, 1000) | NONE,
    "max_terms": make_integer_constraint(1) | NONE,
}


class TerseClassifier(TerseEstimator, Classifier):
    """A small sum of rules and products, shared by all classes. It chooses its own size.

    It takes two classes, many classes or several labels. X may be an array, a sparse matrix or a
    data frame, with text, categories, dates and missing values.

    Parameters
    ----------
    max_effects : int or None, default=None
        A hard budget on main effects plus pair effects, for a model that reads as that many charts.
        Terms read at most two features, and a pair needs both of its main effects. Try 12 or 24.
    max_terms : int or None, default=None
        A hard budget. When it binds, weak terms are swapped for better ones, which takes longer.
    max_conditions : int or None, default=None
        A hard budget on the conditions of all terms together. Each is a threshold, a ramp or a
        set of categories. 30 fit on a page.
    max_factors : int or None, default=None
        The most conditions in a term; None is 6. With 1 the scores are additive in the features.
    max_features : int or None, default=None
        The most features that the model may read.
    feature_costs : list, or dict by name or position, default=None
        What each feature costs to obtain. A feature that is not given costs 1.
    max_cost : float or None, default=None
        The most that the model's features may cost together.
    form : {"auto", "rule", "product"}, default="auto"
        "auto" chooses for each term. Up to 100 conditions it uses only rules on one or two
        features, unless other terms lower the estimated loss by over 5%.
    ramps : bool, default=True
        Let a condition rise evenly from 0 to 1 between two values, so that a smooth effect takes
        few. False allows only thresholds and sets of categories.
    monotonic_cst : list, or dict by name or position, default=None
        1 where the score must never fall as a feature rises, -1 where it must never rise, and 0
        for neither. The score is that of `pos_label`, of each label or of each
        target. It holds for all numbers, dates and ordered categories, but not for missing values.
    interaction_cst : {"pairwise", "no_interactions"}, list of sets or None, default=None
        The features, by name or position, that one term may join. As in scikit-learn, the
        features that are in no set form one more set.
    min_samples_leaf : int or "auto", default="auto"
        The fewest training rows that a term, or a condition within it, may single out. "auto"
        asks for 5 rows, and for about 2 events, observed or expected, where events are rare.
    derived_features : "auto", list or None, default="auto"
        The kinds of features that the fit may compute from one or two columns, out of "calendar",
        "difference", "sum", "ratio" and "cross". Each must lower the loss on held-out rows. With
        `max_factors=1` or a named `interaction_cst`, "auto" means calendar parts only.
    special_values : dict or None, default=None
        By feature, numbers that are codes, such as `{"late_count": [96, 98]}`. Each is scored by
        itself, outside ramps and monotone constraints.
    bin_edges : dict or None, default=None
        By feature, the only thresholds and ramp ends that the model may use.
    offset_feature : name, position or None, default=None
        A column that is added to the score with weight 1, and is not otherwise read, such as an
        existing model's score. Under a log link it holds a logarithm. It needs a single output.
    effort : {"full", "quick"}, default="full"
        "quick" makes one short boosting run, and distils it only to meet a budget. It is many times
        faster, and less accurate.
    alpha : float or "auto", default="auto"
        With a number, the sparse solver sets the chosen model's weights at that strength of
        `penalty`, and drops the terms that reach zero. "auto" keeps the distilled weights,
        except where the training rows contradict them.
    penalty : {"l1/l2", "l1", "l1/linf", "l2"}, default="l1/l2"
        On each term's weights, when `alpha` is a number.
    loss : {"log", "exponential"}, default="log"
        Summed over labels when y has several columns. Missing labels are masked.
    early_stopping : bool, default=True
        Choose the size by validation. Without it the model fills its budget, or has 300 terms, as
        far as the data give distinct ones.
    cv : int, splitter or list of splits, default=None
        The folds that say when to stop, such as for rows in time order. With None, each of the
        averaged runs leaves out one of its own. The model learns from all rows either way.
    categorical_features : list of names or positions, or a mask, default=None
        Columns to treat as categories, besides those of text or of a categorical type.
    max_bins : int or None, default=255
        The most bins for a numeric column. None allows 65,000.
    class_weight : dict or "balanced", default=None
        Multiplies the sample weights.
    pos_label : label or None, default=None
        Of two classes, the one that constraints, thresholds, reasons and metrics refer to. None is
        the higher level of an ordered categorical y, or else the second of `classes_`.
    warm_start : bool, default=False
        Resume a fit that was interrupted. After a finished one, `fit` starts afresh.
    random_state : int, RandomState or None, default=0
        Seeds the folds, and the sampling of rows and columns.
    n_jobs : int or None, default=-1
        Threads; -1 is one for each core. The model does not depend on it.
    verbose : bool or int, default=False
        Show progress on standard error.

    Attributes
    ----------
    size_ : named tuple
        The numbers of terms, conditions, features and stored numbers.
    size_curve_ : dict of arrays
        "terms", "conditions" and "loss" of the models that `at_size` can give. The loss is an
        estimate of the log loss on new rows, or that on `X_val` if given. With neither `X_val` nor
        early stopping, it is of the training rows.
    alpha_ : float or None
        The strength at which the solver set the weights, or None if it did not.
    unfinished_ : dict or None
        What an interrupted fit needs to resume.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each feature's share of the mean absolute Shapley values on the training rows.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TerseClassifier(max_terms=3).fit(X, y)
    >>> model.size_.terms <= 3 and model.score(X, y) > 0.95
    True
    """

    _param_constraints: ClassVar[dict[str, ParameterConstraint]] = SHARED_CONSTRAINTS | {
        "loss": CLASSIFICATION_LOSSES
    }

    def __init__(
        self,
        *,
        max_effects: int | None = None,
        max_terms: int | None = None,
        max_conditions: int | None = None,
        max_factors: int | None = None,
        max_features: int | None = None,
        feature_costs: Any = None,
        max_cost: float | None = None,
        form: str = "auto",
        ramps: bool = True,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        min_samples_leaf: int | str = "auto",
        derived_features: Any = "auto",
        special_values: Any = None,
        bin_edges: Any = None,
        offset_feature: str | int | None = None,
        effort: str = "full",
        alpha: float | str = "auto",
        penalty: str = "l1/l2",
        loss: str = "log",
        early_stopping: bool = True,
        cv: Any = None,
        categorical_features: Any = None,
        max_bins: int | None = 255,
        class_weight: Any = None,
        pos_label: Any = None,
        warm_start: bool = False,
        random_state: Any = 0,
        n_jobs: int | None = -1,
        verbose: bool | int = False,
    ) -> None:
        self.max_effects = max_effects
        self.max_terms = max_terms
        self.max_conditions = max_conditions
        self.max_factors = max_factors
        self.max_features = max_features
        self.feature_costs = feature_costs
        self.max_cost = max_cost
        self.form = form
        self.ramps = ramps
        self.monotonic_cst = monotonic_cst
        self.interaction_cst = interaction_cst
        self.min_samples_leaf = min_samples_leaf
        self.derived_features = derived_features
        self.special_values = special_values
        self.bin_edges = bin_edges
        self.offset_feature = offset_feature
        self.effort = effort
        self.alpha = alpha
        self.penalty = penalty
        self.loss = loss
        self.early_stopping = early_stopping
        self.cv = cv
        self.categorical_features = categorical_features
        self.max_bins = max_bins
        self.class_weight = class_weight
        self.pos_label = pos_label
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose


class TerseRegressor(TerseEstimator, Regressor):
    """A small sum of rules and products, shared by all outputs. It chooses its own size.

    The attributes and the other parameters are those of `TerseClassifier`.

    Parameters
    ----------
    loss : {"squared", "huber", "epsilon_insensitive", "poisson", "gamma", "tweedie", "quantile"}
        All but the last are as in `SparseBoostRegressor`; "quantile" is the pinball loss. Under
        the default, "squared", the loss, `alpha` and `size_curve_` are on outputs scaled to
        variance 1, so that each counts alike. Under "poisson", "gamma" and "tweedie" terms multiply
        the prediction, and `sample_weight` is the exposure; under "poisson" the predictions add up
        to the training targets. Under these four, a target far beyond all others is clipped, with a
        warning, unless a feature explains it. Missing targets are masked.
    epsilon : float or "auto", default="auto"
        As in `SparseBoostRegressor`.
    power : float, default=1.5
        For "tweedie": the variance grows as this power of the mean. Between 1 and 2.
    quantile : float or rising list, default=0.5
        For "quantile", which takes one target: the level. A list, such as [0.05, 0.5, 0.95], gives
        a column of predictions for each, from one set of terms. They never cross.

    Examples
    --------
    >>> X = [[x] for x in range(100)]
    >>> model = TerseRegressor().fit(X, [10 * (x >= 40) for x in range(100)])
    >>> model.predict([[5], [95]]).round().tolist()
    [0.0, 10.0]
    """

    _param_constraints: ClassVar[dict[str, ParameterConstraint]] = SHARED_CONSTRAINTS | {
        "loss": REGRESSION_LOSSES
        | make_choice_constraint("poisson", "gamma", "tweedie", "quantile"),
        "quantile": _QUANTILE_LEVEL | _QUANTILE_LEVELS,
    }

    def __init__(
        self,
        *,
        max_effects: int | None = None,
        max_terms: int | None = None,
        max_conditions: int | None = None,
        max_factors: int | None = None,
        max_features: int | None = None,
        feature_costs: Any = None,
        max_cost: float | None = None,
        form: str = "auto",
        ramps: bool = True,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        min_samples_leaf: int | str = "auto",
        derived_features: Any = "auto",
        special_values: Any = None,
        bin_edges: Any = None,
        offset_feature: str | int | None = None,
        effort: str = "full",
        alpha: float | str = "auto",
        penalty: str = "l1/l2",
        loss: str = "squared",
        epsilon: float | str = "auto",
        power: float = 1.5,
        quantile: Any = 0.5,
        early_stopping: bool = True,
        cv: Any = None,
        categorical_features: Any = None,
        max_bins: int | None = 255,
        warm_start: bool = False,
        random_state: Any = 0,
        n_jobs: int | None = -1,
        verbose: bool | int = False,
    ) -> None:
        self.max_effects = max_effects
        self.max_terms = max_terms
        self.max_conditions = max_conditions
        self.max_factors = max_factors
        self.max_features = max_features
        self.feature_costs = feature_costs
        self.max_cost = max_cost
        self.form = form
        self.ramps = ramps
        self.monotonic_cst = monotonic_cst
        self.interaction_cst = interaction_cst
        self.min_samples_leaf = min_samples_leaf
        self.derived_features = derived_features
        self.special_values = special_values
        self.bin_edges = bin_edges
        self.offset_feature = offset_feature
        self.effort = effort
        self.alpha = alpha
        self.penalty = penalty
        self.loss = loss
        self.epsilon = epsilon
        self.power = power
        self.quantile = quantile
        self.early_stopping = early_stopping
        self.cv = cv
        self.categorical_features = categorical_features
        self.max_bins = max_bins
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², averaged over the outputs.

        For quantiles it is the share of a constant's pinball loss that the model removes, averaged
        over the levels.
        """
        if self._fitted_model.link.kind != "quantile":
            return super().score(X, y, sample_weight)
        y, predicted, sample_weight = compute_dask_collections(y, self.predict(X), sample_weight)
        outputs = get_target_outputs(self.model_)
        return compute_d2_pinball_score(
            y, predicted, sample_weight, outputs, np.ravel(self.quantile)
        )
