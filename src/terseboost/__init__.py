"""Small, fast boosted models: products of base classifiers and structural sparsity."""

import importlib
from typing import TYPE_CHECKING, Any

from ._version import __version__ as __version__

if TYPE_CHECKING:
    from ._estimators.adaboost import AdaBoostMHClassifier
    from ._estimators.loading import load
    from ._estimators.matrix import MatrixBoostClassifier, MatrixBoostRegressor
    from ._estimators.sparse import SparseBoostClassifier, SparseBoostRegressor
    from ._estimators.survival import TerseSurvival
    from ._estimators.terse import TerseClassifier, TerseRegressor

__all__ = [
    "AdaBoostMHClassifier",
    "MatrixBoostClassifier",
    "MatrixBoostRegressor",
    "SparseBoostClassifier",
    "SparseBoostRegressor",
    "TerseClassifier",
    "TerseRegressor",
    "TerseSurvival",
    "load",
]

# Imported on first use, so that the command line's help does not wait for Numba.
_MODULES = {
    "AdaBoostMHClassifier": "adaboost",
    "MatrixBoostClassifier": "matrix",
    "MatrixBoostRegressor": "matrix",
    "SparseBoostClassifier": "sparse",
    "SparseBoostRegressor": "sparse",
    "TerseClassifier": "terse",
    "TerseRegressor": "terse",
    "TerseSurvival": "survival",
    "load": "loading",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"._estimators.{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
