"""The estimators for a users × items matrix."""

import math
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp

from .._data.columns import Column
from .._data.dataset import Dataset
from .._data.inputs import InputData, as_array, convert_row_to_frame, read_table
from .._data.table import Table
from .._model.linear import build_lookup_table
from .._model.model import Model
from .._model.terms import to_category_indices
from .._training.matrix.fit import MatrixParams, MatrixTrainer
from .._training.matrix.observations import Observations
from .._training.reference import add_reference_statistics
from .._training.statistics import attach_training_statistics
from .base import Classifier, Estimator, Regressor
from .fit_inputs import FitInputs
from .losses import make_link
from .parameters import (
    BOOLEAN,
    NONE,
    ParameterConstraint,
    make_choice_constraint,
    make_integer_constraint,
)
from .serialization import NUMBER, make_array_dict_constraint
from .session import Session, open_fit_session

_VALIDATION_FRACTION = 0.1
_MAX_ENTRIES_PER_FOLD = 200_000
_MIN_VALIDATION_ENTRIES = 500
_DEFAULT_MAX_REAL_RANK = 50  # when max_rank is None
_SCORES_PER_BATCH = 1 << 22
_USER = 0  # column indices in X
_ITEM = 1


def _as_pairs(X: Any, y: Any) -> tuple[Any, Any]:
    """Convert a sparse X to (row, column) pairs. Its stored values are the default for y."""
    if not sp.issparse(X):
        return X, y
    entries = sp.coo_array(X)
    return np.column_stack(entries.coords), entries.data if y is None else y


class _MatrixBoost(Estimator):
    _param_constraints: ClassVar[dict[str, ParameterConstraint]] = {
        "biases": BOOLEAN,
        "factors": make_choice_constraint("real", "sign"),
        "max_rank": make_integer_constraint(1) | NONE,
    }
    _saved_attributes: ClassVar[dict[str, ParameterConstraint]] = {
        "alpha_": NUMBER,
        "n_iter_": make_integer_constraint(0),
        "validation_curve_": make_array_dict_constraint("alpha", "loss")
        | make_array_dict_constraint("round", "loss"),
        "seen_": make_array_dict_constraint("start", "items", equal_lengths=False),
    }
    _term_kinds = "lookup", "factor"
    _saves_unread_categories = True  # `recommend` needs all IDs
    _uses_category_order = False
    _loss_by_factor_type: ClassVar[dict[str, str]]
    categorical_features = (0, 1)
    class_weight = None
    warm_start = False

    def __init__(
        self,
        *,
        factors: str = "real",
        max_rank: int | None = None,
        alpha: float | str = "auto",
        biases: bool = True,
        n_estimators: int = 1000,
        learning_rate: float = 0.1,
        early_stopping: bool = True,
        cv: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
        verbose: bool | int = False,
    ) -> None:
        self.factors = factors
        self.max_rank = max_rank
        self.alpha = alpha
        self.biases = biases
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.early_stopping = early_stopping
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @property
    def _needs_validation(self) -> bool:
        return isinstance(self.alpha, str) if self.factors == "real" else self.early_stopping

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        groups: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit to two columns of IDs, user then item, or to the stored entries of a sparse matrix.

        `sample_weight_val` weights the rows of `X_val`. Rows with the same value in `groups` stay
        in one fold.

        Ctrl-C raises KeyboardInterrupt as usual, and leaves the estimator fitted with the partial
        model.
        """
        X, y = _as_pairs(X, y)
        if (n_columns := InputData(X).n_features) != 2:
            raise ValueError(
                f"X must have two columns, the user and the item, but it has {n_columns}."
            )
        inputs = self._read_fit_inputs(
            X, y, sample_weight, *_as_pairs(X_val, y_val), groups, sample_weight_val
        )
        if inputs.outputs.count != 1:
            raise ValueError(
                f"{type(self).__name__} takes one column of ratings, or of two classes."
            )
        is_real = self.factors == "real"
        loss = self._loss_by_factor_type[self.factors]
        max_rank = self.max_rank or (_DEFAULT_MAX_REAL_RANK if is_real else math.inf)
        alpha = None if isinstance(self.alpha, str) else float(self.alpha)
        settings = MatrixParams(
            biases=bool(self.biases),
            max_rank=max_rank,
            alpha=alpha,
            n_rounds=self.n_estimators,
            learning_rate=self.learning_rate,
            seed=inputs.seed,
        )
        with open_fit_session(self.n_jobs, self.verbose, "Factorising") as session:
            entries = Observations(inputs.data, inputs.outputs, loss, session.threads)
            trainer = MatrixTrainer(
                entries,
                self._make_validation_splits(
                    inputs, entries, session
                ),  # unnamed, so that the trainer can free them
                settings,
                session.report,
            )
            schema = inputs.data.table.schema
            outputs = inputs.outputs
            del inputs  # its arrays are as large as the input

            def store_fit_results(finished: bool = False) -> None:
                factorization = trainer.get_current_model()
                seen = entries.to_csr(np.broadcast_to(True, len(entries.id_codes[0])))
                self.alpha_ = trainer.alpha
                self.n_iter_ = trainer.n_rounds_done
                self.seen_ = {"start": seen.indptr, "items": seen.indices}
                self.validation_curve_ = trainer.validation_curve.to_dict(
                    "alpha" if is_real else "round"
                )
                terms = add_reference_statistics(
                    entries.build_terms(factorization), entries.data, session.threads, finished
                )
                model = Model(
                    schema=schema,
                    outputs=outputs,
                    intercept=np.array([factorization.intercept]),
                    terms=terms,
                    link=make_link(loss, outputs),
                )
                if finished:
                    model = attach_training_statistics(model, entries.data, session.threads)
                self._set_model(model)

            session.save_partial_model = store_fit_results
            if is_real:
                trainer.fit_real()
            else:
                trainer.fit_signs()
            store_fit_results(finished=True)
        self._warn_if_empty("Try biases=True, or a smaller alpha.")
        return self

    def _make_validation_splits(
        self, inputs: FitInputs, entries: Observations, session: Session
    ) -> list[tuple[Observations, Observations]]:
        """Return (training, validation) pairs, or none if the fit does not validate."""
        if not self._needs_validation:
            return []

        def to_observations(data: Dataset) -> Observations:
            return Observations(
                data, inputs.outputs, self._loss_by_factor_type[self.factors], session.threads
            )

        if inputs.validation is not None:
            return [(entries, to_observations(inputs.validation))]
        data = inputs.data
        fraction = min(_VALIDATION_FRACTION, _MAX_ENTRIES_PER_FOLD / data.n_rows)
        return [
            (to_observations(data.take(train)), to_observations(data.take(test)))
            for train, test in inputs.make_validation_folds(
                self.cv, fraction, _MIN_VALIDATION_ENTRIES
            )
        ]

    def _read_features(self, X: Any) -> Table:
        """Read (user, item) pairs. Unseen IDs are expected, so they raise no warning."""
        schema = self._fitted_model.schema
        pairs = convert_row_to_frame(_as_pairs(X, None)[0], schema)
        return read_table(InputData(pairs), schema, type(self).__name__)

    def _is_compatible_model(self, model: Model) -> bool:
        schema = model.schema
        start, items = self.seen_.values()
        if (schema.n_features, len(schema.categories), model.outputs.count) != (2, 2, 1):
            return False
        n_users = len(schema.categories[_USER])
        n_items = len(schema.categories[_ITEM])
        first_features = {
            term.conditions[0].feature for term in model.terms if term.kind == "factor"
        }
        return (
            super()._is_compatible_model(model)
            and first_features <= {0}
            and start.dtype.kind == items.dtype.kind == "i"
            and len(start) == n_users + 2
            and bool(((items >= 0) & (items <= n_items)).all())
        )

    def _get_biases(self, side: int) -> np.ndarray:
        """Return the biases of the users or the items, with a final 0 for an unknown ID."""
        schema = self._fitted_model.schema
        biases = (
            build_lookup_table(term, schema)[:, 0]
            for term in self._fitted_model.terms
            if term.kind == "lookup" and term.conditions[0].feature == side
        )
        return sum(biases, np.zeros(len(schema.categories[side]) + 1))

    def _get_factors(self, side: int) -> np.ndarray:
        """Return the (IDs + 1, rank) factors of the users or the items. The last row is zero."""
        terms = self._fitted_model.terms
        factors = [np.append(term.profiles[side], 0) for term in terms if term.kind == "factor"]
        return np.reshape(factors, (-1, len(self._fitted_model.schema.categories[side]) + 1)).T

    @property
    def users_(self) -> np.ndarray:
        return as_array(list(self._fitted_model.schema.categories[_USER]))

    @property
    def items_(self) -> np.ndarray:
        return as_array(list(self._fitted_model.schema.categories[_ITEM]))

    @property
    def user_factors_(self) -> np.ndarray:
        return self._get_factors(_USER)[:-1]

    @property
    def item_factors_(self) -> np.ndarray:
        return self._get_factors(_ITEM)[:-1]

    @property
    def user_biases_(self) -> np.ndarray:
        return self._get_biases(_USER)[:-1]

    @property
    def item_biases_(self) -> np.ndarray:
        return self._get_biases(_ITEM)[:-1]

    @property
    def intercept_(self) -> float:
        return float(self._fitted_model.intercept[0])

    @property
    def factor_weights_(self) -> np.ndarray:
        return np.array(
            [term.weights.item() for term in self._fitted_model.terms if term.kind == "factor"]
        )

    def recommend(self, user: Any, n: int = 10) -> list[Any]:
        """Return the `n` best items that the user has no entry for, best first.

        A list of users gives a list for each. An unknown user gets the items with the best biases.
        """
        if not isinstance(n, int | np.integer) or n < 0:
            raise ValueError(f"n must be an integer of at least 0, but it is {n!r}.")
        schema = self._fitted_model.schema
        users = as_array(user if np.ndim(user) else [user])
        if not len(users):
            return []
        codes = to_category_indices(Column(schema.get_name(0), users).as_codes(schema.codes[0]))
        user_factors = self._get_factors(_USER) * self.factor_weights_
        item_factors = self._get_factors(_ITEM)
        item_biases = self._get_biases(_ITEM)
        item_biases[-1] = -np.inf  # never recommend the unknown item
        seen_offsets, seen_items = self.seen_.values()
        items = schema.categories[_ITEM]
        recommendations = []
        for batch in np.array_split(codes, 1 + len(codes) * len(items) // _SCORES_PER_BATCH):
            batch_scores = user_factors[batch] @ item_factors.T + item_biases
            for code, scores in zip(batch, batch_scores, strict=True):
                if code >= 0:
                    scores[seen_items[seen_offsets[code] : seen_offsets[code + 1]]] = -np.inf
                best = np.sort(np.argpartition(-scores, min(n, len(items)))[:n])
                best = best[np.argsort(-scores[best], kind="stable")]
                recommendations.append([items[index] for index in best if scores[index] > -np.inf])
        return recommendations if np.ndim(user) else recommendations[0]


class MatrixBoostRegressor(_MatrixBoost, Regressor):
    """Ratings as a sum of biases and of products of a user's factor and an item's.

    X is two columns of any IDs, or a sparse matrix whose stored entries are the ratings. An
    unknown user or item has no bias and no factors.

    Parameters
    ----------
    factors : {"real", "sign"}, default="real"
        "sign" is the paper's model, with factors of ±1. "real" is its relaxation: more accurate,
        at a lower rank.
    max_rank : int or None, default=None
        The maximum number of factors. None is 50 for real factors, and unlimited for signs.
    alpha : float or "auto", default="auto"
        The penalty on the factors' weights. For real factors, "auto" chooses it by validation,
        and it sets the rank. For signs, "auto" is 0, and early stopping sets the rank.
    biases : bool, default=True
        Whether to fit an intercept and a bias for each user and item.
    n_estimators : int, default=1000
        The maximum number of rounds or, for real factors, passes.
    learning_rate : float, default=0.1
        Scales each round's step, for signs.
    early_stopping : bool, default=True
        Choose the rounds by validation, for signs.
    cv : int, splitter or list of splits, default=None
        The validation folds. None uses 10% folds, as many as cover 500 entries. The final
        model learns from all entries.
    random_state : int, RandomState or None, default=0
        Seeds the validation entries and the search for singular vectors.
    n_jobs : int or None, default=-1
        Threads; -1 is one for each core. The model does not depend on it.
    verbose : bool or int, default=False
        Show progress on standard error.

    Attributes
    ----------
    users_, items_ : ndarray
        The IDs, in the order of the arrays below.
    user_factors_, item_factors_ : ndarray of shape (IDs, rank)
    factor_weights_ : ndarray of shape (rank,)
    user_biases_, item_biases_, intercept_
        A score is these three plus the sum of weight × user factor × item factor.
    seen_ : dict of arrays
        Which items each user has an entry for. It is saved with the model, for `recommend`.

    Examples
    --------
    >>> X = [[user, item] for user in ("ann", "eve", "joe") for item in ("tea", "jam", "ham")]
    >>> model = MatrixBoostRegressor().fit([*X, ["bob", "ham"]], [5, 1, 3, 4, 1, 3, 5, 2, 3, 3])
    >>> model.recommend("bob", 2)
    ['tea', 'jam']
    """

    _loss_by_factor_type: ClassVar[dict[str, str]] = {"real": "squared", "sign": "squared"}


class MatrixBoostClassifier(_MatrixBoost, Classifier):
    """Whether a user likes an item, from products of a user's factor and an item's.

    With `factors="sign"` it is AdaBoost over products of two subset indicators, which maximises
    the margin (Kégl and Busa-Fekete, 2009). Real factors use log loss. The parameters and
    attributes are those of `MatrixBoostRegressor`.
    """

    _loss_by_factor_type: ClassVar[dict[str, str]] = {"real": "log", "sign": "exponential"}
