"""The AdaBoost.MH estimator (Kégl and Busa-Fekete, 2009)."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

from .._data.partitioning import is_dask
from .._model.link import compute_class_probabilities, compute_predictions
from .._model.model import Model
from .._model.predictor import Predictor
from .._threads import ONE_THREAD
from .._training.adaboost.booster import AdaBoostParams
from .._training.adaboost.calibration import compute_staged_scales
from .._training.adaboost.run import AdaBoostTrainer
from .._training.statistics import attach_training_statistics
from .._training.validation import Fold
from .base import Classifier
from .distributed import fit_on_cluster
from .fit_inputs import FitInputs
from .parameters import ParameterConstraint, make_choice_constraint, make_integer_constraint
from .serialization import NUMERIC_ARRAY, make_array_dict_constraint
from .session import open_fit_session

_MIN_VALIDATION_ROWS = 1000
_MIN_ROWS_FOR_FOLDS = 10  # smaller data sets are not validated


class AdaBoostMHClassifier(Classifier):
    """AdaBoost.MH over stumps, products or trees (Kégl and Busa-Fekete, 2009).

    It takes two classes, many classes or several labels. X may be an array, a sparse matrix or a
    data frame, with text, categories, dates and missing values.

    Parameters
    ----------
    learner : {"product", "stump", "tree"}, default="product"
        The base learner. Stumps give scores that are additive in the features. Trees often need
        the fewest rounds, and store a weight for each node and class.
    n_factors : int, default=3
        The maximum number of conditions in a product (the paper's m). Try up to 10 with many
        classes and rows.
    n_nodes : int, default=8
        The maximum number of internal nodes in a tree.
    nominal : {"indicator", "selector"}, default="indicator"
        Whether a condition tests for a set of categories or for one. Selectors learn more slowly,
        and overfit rare categories less.
    n_estimators : int, default=1000
        The maximum number of rounds. Fitting stops if a term is perfect or none has an edge.
    learning_rate : float, default=1.0
        Scales each round's coefficient. Lower values suit noisy data and need more rounds.
    early_stopping : bool, default=True
        Choose the number of rounds, and calibrate the probabilities, by validation log loss: on
        `X_val` if given, else on folds. The model learns from all rows of X. False is the paper's
        fixed number of rounds.
    validation_fraction : float, default=0.2
        The fraction of the rows that a fold holds out. There are as many folds as it takes to
        validate on 1,000 rows, and on 100 of the rarest class. Under 10 rows there are none.
    n_iter_no_change : int, default=200
        Stop early after this many rounds without a lower validation loss.
    cv : int, splitter or list of splits, default=None
        The folds, instead of those of `validation_fraction`.
    search : {"auto", "plain"}, default="auto"
        "plain" is the paper's search. "auto" skips rows with small weights, stops refitting
        factors sooner, and restarts from random conditions when it finds no significant edge.
    categorical_features : list of names or indices, or a mask, default=None
        Columns to treat as categories, besides those of text or of a categorical type.
    max_bins : int or None, default=255
        The maximum number of bins for a numeric column. None tries every threshold.
    class_weight : dict or "balanced", default=None
        Multiplies the sample weights.
    pos_label : label or None, default=None
        Of two classes, the one that thresholds, reasons and metrics refer to. None is the higher
        level of an ordered categorical y, or else the second of `classes_`.
    warm_start : bool, default=False
        Continue the fitted model up to `n_estimators` rounds. On the same data the result is
        identical to one long fit.
    random_state : int, RandomState or None, default=0
        Seeds the restarts and the choice of validation rows.
    n_jobs : int or None, default=-1
        Threads; -1 is one for each core. The model does not depend on it.
    verbose : bool or int, default=False
        Show a progress bar on standard error.

    Attributes
    ----------
    classes_ : ndarray
        The classes or, for several labels, their indices.
    n_iter_ : int
        The number of rounds in the model.
    edges_ : ndarray of shape (n_iter_,)
        Each round's edge (gamma): 0 is chance, 1 is a perfect term.
    losses_ : ndarray of shape (n_iter_,)
        The exponential loss on the training rows after each round. It starts from 1.
    validation_curve_ : dict of arrays
        "round" and "loss": the validation log loss, taken about every 10% more rounds.
    size_ : named tuple
        The numbers of terms, conditions, features and stored numbers.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each feature's fraction of the mean absolute Shapley values on the training rows.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3]], ["low", "low", "high", "high"]
    >>> AdaBoostMHClassifier().fit(X, y).predict([[3]]).tolist()
    ['high']
    """

    _param_constraints: ClassVar[dict[str, ParameterConstraint]] = {
        "learner": make_choice_constraint("product", "stump", "tree"),
        "n_factors": make_integer_constraint(1, 1000),
        "n_nodes": make_integer_constraint(1, 10_000),
        "nominal": make_choice_constraint("indicator", "selector"),
        "search": make_choice_constraint("auto", "plain"),
    }
    _saved_attributes: ClassVar[dict[str, ParameterConstraint]] = {
        "edges_": NUMERIC_ARRAY,
        "losses_": NUMERIC_ARRAY,
        "validation_curve_": make_array_dict_constraint("round", "loss"),
    }

    def __init__(
        self,
        *,
        learner: str = "product",
        n_factors: int = 3,
        n_nodes: int = 8,
        nominal: str = "indicator",
        n_estimators: int = 1000,
        learning_rate: float = 1.0,
        early_stopping: bool = True,
        validation_fraction: float = 0.2,
        n_iter_no_change: int = 200,
        cv: Any = None,
        search: str = "auto",
        categorical_features: Any = None,
        max_bins: int | None = 255,
        class_weight: Any = None,
        pos_label: Any = None,
        warm_start: bool = False,
        random_state: Any = 0,
        n_jobs: int | None = -1,
        verbose: bool | int = False,
    ) -> None:
        self.learner = learner
        self.n_factors = n_factors
        self.n_nodes = n_nodes
        self.nominal = nominal
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.cv = cv
        self.search = search
        self.categorical_features = categorical_features
        self.max_bins = max_bins
        self.class_weight = class_weight
        self.pos_label = pos_label
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        groups: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Boost on X and y. `X_val` and `y_val` are used for early stopping and calibration.

        `sample_weight_val` weights the rows of `X_val`. Rows with the same value in `groups` stay
        in one fold.

        Ctrl-C raises KeyboardInterrupt as usual, and leaves the estimator fitted with the
        completed rounds. With `warm_start=True` the next `fit` resumes from there.
        """
        if is_dask(X):
            fit_on_cluster(self, X, y, sample_weight, X_val, y_val, groups, sample_weight_val)
            return self
        inputs = self._read_fit_inputs(X, y, sample_weight, X_val, y_val, groups, sample_weight_val)
        initial_terms = () if self._warm_start_model is None else self._warm_start_model.terms
        if len(initial_terms) > self.n_estimators:
            raise ValueError(
                f"n_estimators is {self.n_estimators}, but the model has {len(initial_terms)} "
                "rounds already. Increase it, or set warm_start=False."
            )
        size = {"stump": 1, "product": self.n_factors, "tree": self.n_nodes}[self.learner]
        settings = AdaBoostParams(
            use_trees=self.learner == "tree",
            max_conditions=int(size),
            use_indicators=self.nominal == "indicator",
            plain_search=self.search == "plain",
            learning_rate=float(self.learning_rate),
            max_bins=self.max_bins,
            seed=inputs.seed,
            n_iter_no_change=self.n_iter_no_change if self.early_stopping else None,
            duplication_factor=inputs.duplication_factor,
        )
        with open_fit_session(self.n_jobs, self.verbose, "Boosting", self.n_estimators) as session:
            data = inputs.data
            folds = self._make_folds(inputs)
            run = AdaBoostTrainer(
                data,
                inputs.validation,
                folds,
                inputs.outputs,
                settings,
                initial_terms,
                session.threads,
            )

            def save_partial_model() -> None:
                if len(run.rounds) > len(initial_terms):
                    self._store_fit_results(run, run.build_current_model())

            session.save_partial_model = save_partial_model
            model = run.train(self.n_estimators, session.report)
            self._store_fit_results(run, attach_training_statistics(model, data, session.threads))
        self._warn_if_empty("A larger n_factors finds longer interactions.", data.communicator)
        return self

    def _make_folds(self, inputs: FitInputs) -> list[Fold]:
        """Return the folds, or none if the fit validates on `X_val` or not at all."""
        is_too_small = self.cv is None and inputs.data.partitioning.n_rows < _MIN_ROWS_FOR_FOLDS
        if inputs.validation is not None or is_too_small or not self.early_stopping:
            return []
        return inputs.make_validation_folds(self.cv, self.validation_fraction, _MIN_VALIDATION_ROWS)

    def _store_fit_results(self, run: AdaBoostTrainer, model: Model) -> None:
        rounds = run.rounds[: len(model.terms)]
        self.edges_ = np.array([result.edge for result in rounds])
        self.losses_ = np.array([result.loss for result in rounds])
        self.validation_curve_ = run.validation_curve.to_dict("round")
        self._set_model(model)

    @property
    def n_iter_(self) -> int:
        return len(self._fitted_model.terms)

    def _iter_staged_scores(self, X: Any) -> Iterator[np.ndarray]:
        """Yield the scores after each round. The same array is updated each time."""
        model = self._fitted_model
        table = self._read_features(X)
        scores = model.make_initial_scores(table.n_rows)
        for term in model.terms:
            Predictor([term], model.schema, model.outputs.count).add_scores(
                scores, table, ONE_THREAD
            )
            yield scores

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """Yield `decision_function(X)` after each round."""
        for scores in self._iter_staged_scores(X):
            yield self._to_decision_values(scores.copy())

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """Yield `predict(X)` after each round."""
        for scores in self._iter_staged_scores(X):
            yield compute_predictions(scores, self._fitted_model.link, self._fitted_model.outputs)

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """Yield `predict_proba(X)` after each round."""
        model = self._fitted_model
        was_validated = len(self.validation_curve_["loss"]) > 0
        if was_validated:
            scales = np.full(len(model.terms), model.link.scale)
        else:
            scales = compute_staged_scales(model, self.learning_rate)
        for scores, scale in zip(self._iter_staged_scores(X), scales, strict=True):
            yield compute_class_probabilities(
                scores, model.link._replace(scale=scale), model.outputs
            )
