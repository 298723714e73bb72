"""Training data for `fit --time`."""

import pyarrow as pa

from .._data.partitioning import DelayedPartitions
from .._io.training_input import TrainingData
from .._io.type_inference import get_column_kind


def to_survival_target(targets: pa.Table) -> pa.Table:
    """Rename the target columns to those that TerseSurvival takes."""
    return targets.rename_columns(["event", "time"])


def to_survival_data(data: TrainingData) -> TrainingData:
    """Return `data`, whose targets are an event and a time, as the input of TerseSurvival."""
    for name, column in zip(data.targets.column_names, data.targets.columns, strict=True):
        if (kind := get_column_kind(column)) not in ("number", "boolean"):
            raise ValueError(
                "--time needs a number, and its --target 1 or true for an event and 0 or false "
                f"for a censored row. But {name!r} is read as a {kind}, such as "
                f"{str(column[0].as_py())!r}. Convert it."
            )
    if isinstance(data.y, DelayedPartitions):
        from dask.delayed import delayed

        y = DelayedPartitions(list(map(delayed(to_survival_target), data.y.delayed)))
    else:
        y = to_survival_target(data.y)
    return data._replace(y=y, exposure=data.targets.column_names[1])
