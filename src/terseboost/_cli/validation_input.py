"""Reading the file of `fit --validation`, before a model exists."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._data.schema import Kind, Outputs, Schema, Task
from .._io.files import DataFile
from .._io.prediction_input import LabelledData, read_labelled
from .._io.training_input import TrainingData
from .._io.type_inference import get_column_kind
from .._model.link import Link
from .._model.model import Model


def read_validation(data: DataFile, training_data: TrainingData) -> LabelledData:
    """Read every feature of `data` as a model of `training_data` would."""
    features = training_data.features
    if features is None:
        schema = Schema(training_data.X.shape[1])
    else:
        kinds: dict[int, Kind] = dict(enumerate(map(get_column_kind, features.columns)))
        categories = {
            feature: tuple(pc.unique(features[feature]).drop_null().to_pylist())
            for feature, kind in kinds.items()
            if kind == "category"
        }
        schema = Schema(features.num_columns, tuple(features.column_names), kinds, categories)
    targets = training_data.targets
    names = tuple(targets.column_names)
    labels = []
    if pa.types.is_dictionary(targets[0].type) or pa.types.is_string(targets[0].type):
        labels = pc.unique(targets[0]).drop_null().to_pylist()
    task: Task = "multiclass" if labels else "regression"
    outputs = Outputs(task, len(names), np.array(labels, object), names, flat=len(names) == 1)
    model = Model(schema, outputs, np.zeros(len(names)), (), Link("identity"))
    model = training_data.store_notation(model)
    return read_labelled(data, model, inputs=range(schema.n_inputs))
