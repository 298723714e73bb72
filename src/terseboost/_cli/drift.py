"""The `drift` command."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import scipy

from .._data.table import is_sparse
from .._inspection.drift import format_drift, measure_drift
from .._io.files import open_data
from .._io.options import ReadOptions
from .._io.prediction_input import read_parts
from .._model.model import Model
from .._model.reader import read_model
from .._threads import Threads
from .console import print_blocks, print_json


def _read_all_rows(path: Path, model: Model, read_options: ReadOptions) -> Any:
    batches = [X for X, _ in read_parts(open_data(path, read_options), model, ())]
    if not batches:
        raise ValueError(f"--reference {path} has no rows.")
    if is_sparse(batches[0]):
        return scipy.sparse.vstack(batches)
    return pa.concat_tables(batches, promote_options="permissive")


def run_drift(
    model_path: Path,
    data_path: Path,
    reference_path: Path | None,
    max_psi: float,
    read_options: ReadOptions,
    as_json: bool,
) -> bool:
    """Print the drift of the rows in `data_path`, and return whether anything drifted."""
    model, _ = read_model(model_path)
    reference = None
    if reference_path is not None:
        reference = _read_all_rows(reference_path, model, read_options)
    batches = (X for X, _ in read_parts(open_data(data_path, read_options), model, ()))
    with Threads(-1) as threads:
        drift = measure_drift(model, batches, threads, reference)
    has_drifted = bool(drift.find_drifted(max_psi))
    if as_json:
        print_json(
            {
                "rows": drift.n_rows,
                "max_psi": drift.get_psi_limit(max_psi),
                "drifted": has_drifted,
                "records": drift.records,
            }
        )
    else:
        print_blocks(format_drift(drift, max_psi))
    return has_drifted
