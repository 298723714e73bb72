"""Behaviour that every public method of an estimator shares. Each wrapper adds one stack frame."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

_VALIDATION_DATA_HINT = "Pass validation rows as fit(X, y, X_val=..., y_val=...)."
_EARLY_STOPPING_HINT = (
    "Early stopping is on by default, by cross-validation or on fit(X, y, X_val=..., y_val=...)."
)
_CATEGORY_HINT = "Set the estimator's parameter categorical_features."
_OFFSET_HINT = "Make it a column of X, and set the estimator's parameter offset_feature."
# Keywords of `fit` in XGBoost, LightGBM, CatBoost and Keras.
_HINT_BY_FOREIGN_KEYWORD = {
    **dict.fromkeys(
        ["eval_set", "evals", "eval_X", "eval_y", "valid_sets", "validation_data"],
        _VALIDATION_DATA_HINT,
    ),
    **dict.fromkeys(
        ["eval_sample_weight", "sample_weight_eval_set"],
        "Pass the weights of X_val as sample_weight_val.",
    ),
    **dict.fromkeys(
        ["early_stopping_rounds", "eval_metric", "callbacks", "use_best_model"],
        _EARLY_STOPPING_HINT,
    ),
    **dict.fromkeys(["cat_features", "categorical_feature"], _CATEGORY_HINT),
    **dict.fromkeys(["base_margin", "baseline", "init_score", "offset"], _OFFSET_HINT),
    "verbose": "Set the estimator's parameter verbose.",
}


def _make_default_error_state() -> np.errstate:
    return np.errstate(all="warn", under="ignore")


def use_default_error_state(function: Function) -> Function:
    """Run `function` under NumPy's default floating-point error state, as a new thread does.

    Underflow to 0 is intended throughout, but raises after `np.seterr(all="raise")`.
    """
    return _make_default_error_state()(function)


def _wrap_generator(method: Function) -> Function:
    """Like `use_default_error_state`, but restore the caller's state at each `yield`."""
    get_next_item = use_default_error_state(next)

    @functools.wraps(method)
    def iter_items(*args: Any, **kwargs: Any) -> Iterator[Any]:
        iterator = method(*args, **kwargs)
        while (item := get_next_item(iterator, None)) is not None:
            yield item

    return cast(Function, iter_items)


def _wrap_fit(method: Function) -> Function:
    """Like `use_default_error_state`, and name the replacement of another library's keyword."""

    @functools.wraps(method)
    def call_fit(self: Any, *args: Any, **kwargs: Any) -> Any:
        for keyword in kwargs:
            if hint := _HINT_BY_FOREIGN_KEYWORD.get(keyword):
                raise TypeError(f"{type(self).__name__}.fit has no argument {keyword}. {hint}")
        with _make_default_error_state():
            return method(self, *args, **kwargs)

    return cast(Function, call_fit)


def wrap_public_methods(cls: type) -> None:
    """Wrap the public methods that `cls` itself defines."""
    for name, method in list(vars(cls).items()):
        if name.startswith("_") or not inspect.isfunction(method):
            continue
        if name == "fit":
            setattr(cls, name, _wrap_fit(method))
        elif inspect.isgeneratorfunction(method):
            setattr(cls, name, _wrap_generator(method))
        else:
            setattr(cls, name, use_default_error_state(method))
