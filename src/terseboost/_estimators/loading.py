"""Loading a saved estimator."""

from typing import Any

from .._files import PathLike
from .._model.reader import ModelFileError, read_field, read_model, require_valid
from .adaboost import AdaBoostMHClassifier
from .base import Estimator
from .matrix import MatrixBoostClassifier, MatrixBoostRegressor
from .parameters import check_parameters
from .serialization import from_json_value
from .sparse import SparseBoostClassifier, SparseBoostRegressor
from .survival import TerseSurvival
from .terse import TerseClassifier, TerseRegressor

_ESTIMATOR_CLASSES = {
    cls.__name__: cls
    for cls in [
        AdaBoostMHClassifier,
        SparseBoostClassifier,
        SparseBoostRegressor,
        TerseClassifier,
        TerseRegressor,
        TerseSurvival,
        MatrixBoostClassifier,
        MatrixBoostRegressor,
    ]
}


def load(path: PathLike) -> Any:
    """Return the fitted estimator that `save` wrote to `path`. No code in the file is run.

    Raises ValueError if the file is corrupt or comes from a later release.
    """
    model, record = read_model(path)
    try:
        name = read_field(record, "class", str)
        require_valid(
            name in _ESTIMATOR_CLASSES,
            f"the estimator {name[:40]!r} is unknown; upgrade terseboost",
        )
        estimator: Estimator = _ESTIMATOR_CLASSES[name]()
        saved_parameters = read_field(record, "parameters", dict)
        saved_attributes = read_field(record, "fitted", dict)
        parameters = {
            key: from_json_value(saved_parameters[key])
            for key in estimator.get_params()
            if key in saved_parameters
        }
        check_parameters(parameters, estimator._param_constraints)
        estimator.set_params(**parameters)
        for key, constraint in estimator._saved_attributes.items():
            require_valid(key in saved_attributes, f'"{key}" is absent')
            value = from_json_value(saved_attributes[key])
            setattr(estimator, key, value)
            require_valid(constraint.accepts(value), f'"{key}" must be {constraint.description}')
        require_valid(estimator._is_compatible_model(model), f"it is not the model of a {name}")
        estimator._set_model(model)
    except ValueError as error:
        reason = str(error).rstrip(".")
        raise ModelFileError(f"Cannot load {path} as a terseboost model: {reason}.") from None
    return estimator
