"""The second process of a first fit, which compiles the search and then the model's kernels.

Its imports delay the fit, so they exclude the trainer and scikit-learn.
"""

import contextlib
import gc
import os
import subprocess
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import IO, cast

import numpy as np

from ..._backend.bin_encoder import BinEncoder
from ..._backend.binned_rows import BinnedColumns, BinnedRows
from ..._backend.term_constraints import TermConstraints
from ..._backend.term_rows import CategoryBuffer, TermRows
from ..._data.bins import Bins
from ..._data.dataset import Dataset
from ..._data.partitioning import Partitioning
from ..._data.schema import Outputs, Schema
from ..._data.table import DenseTable
from ..._kernels.data import layout
from ..._kernels.jit import needs_compilation
from ..._kernels.model.predict import BLOCK_ROWS
from ..._kernels.terse import search_calls
from ..._kernels.terse.array_ops import LANES
from ..._model.link import Link
from ..._model.model import Model
from ..._model.terms import Condition, Term
from ..._threads import ONE_THREAD, Threads
from ..reference import add_reference_statistics

ROW_COUNT = LANES
CONSTRAINTS = TermConstraints(1, 1)
_COMPILER_PROCESS: "ContextVar[subprocess.Popen[bytes] | None]" = ContextVar(
    "compiler_process", default=None
)


@contextlib.contextmanager
def open_compiler_process(threads: Threads) -> Iterator["subprocess.Popen[bytes] | None"]:
    """Yield a process that compiles the search, or None if it is cached or one core is allowed.

    A nested call yields the same process, so that a command can start it before its slow imports.
    """
    child = _COMPILER_PROCESS.get()
    with contextlib.ExitStack() as stack:
        if child is None and (child := _start_compiler_process(threads)):
            stack.enter_context(child)
            stack.callback(child.kill)
            stack.callback(_COMPILER_PROCESS.reset, _COMPILER_PROCESS.set(child))
        yield child


def _start_compiler_process(threads: Threads) -> "subprocess.Popen[bytes] | None":
    # In a frozen or embedding program, `sys.executable` would start that program again.
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    if not (needs_compilation(search_calls.run_search) and is_python and threads.count > 1):
        return None
    command = [sys.executable, "-P", "-m", __name__]
    silent = subprocess.DEVNULL
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    with contextlib.suppress(OSError):  # a sandbox may allow no other process
        return subprocess.Popen(
            command, env=environment, stdin=silent, stdout=subprocess.PIPE, stderr=silent
        )
    return None


def wait_for_search_kernel(child: "subprocess.Popen[bytes]") -> None:
    """Return when `child` has closed its output: the search is cached, or `child` has failed."""
    cast(IO[bytes], child.stdout).read()


def make_table() -> DenseTable:
    return DenseTable(Schema(1), np.arange(ROW_COUNT, dtype=float)[:, None])


def make_rows() -> TermRows:
    """Return a column of two values, without the kernels that bin one."""
    fields = np.zeros((1, layout.FEATURE + 1), np.int64)
    values = np.arange(2.0)
    fields[0, layout.N_BINS] = 2
    by_bin = values, values - 1, np.ones(2), values
    by_feature = values[:1], values[1:], values[1:]
    bins = Bins(Schema(1), 2.0, fields, 1, np.array([0, 2]), *by_bin, *by_feature)
    sample = BinnedRows.from_dense(np.arange(ROW_COUNT, dtype=np.uint16)[None] % 2)
    return TermRows(sample, BinEncoder(BinnedColumns(bins, True, np.zeros(1))))


def _compile_search_kernel() -> None:
    terms = CONSTRAINTS.create_empty_terms(1)
    searcher = make_rows().create_searcher(CONSTRAINTS, 3, CategoryBuffer(), 0)
    searcher.configure_search(1, 1, 0.0, 0)
    searcher.refine_terms(terms, np.zeros(1, np.int64), 1.0, 1.0, False)


def _compile_model_kernels() -> None:
    """Compile what a fit needs after training. A short fit gets to the statistics first itself."""
    table = make_table()
    rule = Term("rule", (Condition(0, 1.0),), np.ones((1, 1)))
    outputs = Outputs("binary", 1, np.arange(2))
    model = Model(table.schema, outputs, np.zeros(1), (rule,), Link("logistic"))
    block = DenseTable(table.schema, np.zeros((BLOCK_ROWS, 1)))
    model.link.compute_probabilities(model.compute_scores(block, ONE_THREAD))
    weights = np.ones(ROW_COUNT)
    data = Dataset(table, weights[:, None], weights, Partitioning.from_row_count(ROW_COUNT))
    add_reference_statistics([rule], data, ONE_THREAD)


if __name__ == "__main__":
    gc.disable()
    _compile_search_kernel()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # closes the pipe that the fit waits on
    _compile_model_kernels()
