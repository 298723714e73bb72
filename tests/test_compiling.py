"""Precompilation (by the `compile` command, and in parallel in a first fit) and the cache key."""

import subprocess
import sys

import numba
import pytest
from numba.np import arrayobj

from terseboost._kernels.jit import _compute_source_digest, helper
from terseboost._threads import Threads
from terseboost._training.terse import compiler_process, compiling

PREAMBLE = """
import gc, importlib, pkgutil
from numba.core.dispatcher import Dispatcher
import terseboost._kernels as package
from terseboost._kernels.jit import _KernelCache

for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
    importlib.import_module(module.name)
dispatchers = [obj for obj in gc.get_objects() if issubclass(type(obj), Dispatcher)]
kernels = [obj for obj in dispatchers if isinstance(obj._cache, _KernelCache)]
"""
COMMAND_SCRIPT = """
from terseboost._cli.app import app
app(["compile"], standalone_mode=False)
print(len(kernels), *[kernel.py_func.__qualname__ for kernel in kernels if not kernel.signatures])
"""
FIRST_FIT_SCRIPT = """
import contextlib, io
import numpy as np, pandas as pd, terseboost
from terseboost._cli.app import app
from terseboost._training.terse import compiler_process, compiling
compiling._compile_training_kernels()
compiler_process._compile_search_kernel()
compiler_process._compile_model_kernels()
counts = [len(kernel.signatures) for kernel in kernels]
X = np.random.default_rng(0).normal(size=(300, 4))
terseboost.TerseClassifier(n_jobs=1).fit(X, X[:, 0] * X[:, 1] > 0)
frame = pd.DataFrame(X, columns=list("abcd")).assign(town=np.where(X[:, 2] > 0, "Oslo", "Rome"))
for target in np.digitize(X[:, 0] - X[:, 1], [-1, 1]).astype(str), X[:, 0] - X[:, 1]:
    frame.assign(y=target).to_csv("train.csv", index=False)
    with contextlib.redirect_stdout(io.StringIO()):
        app("fit train.csv --target y --test 0.2 -o m.json".split(), standalone_mode=False)
missed = [kernel for kernel, count in zip(kernels, counts) if len(kernel.signatures) > count]
print(sum(counts), *[kernel.py_func.__name__ for kernel in missed])
"""


@pytest.mark.parametrize(
    ("script", "min_count"), [(COMMAND_SCRIPT, 20), (FIRST_FIT_SCRIPT, 10)], ids=["all", "fit"]
)
def test_precompilation_covers_every_kernel(script, min_count, tmp_path):
    command = [sys.executable, "-c", PREAMBLE + script]
    output = subprocess.check_output(command, text=True, cwd=tmp_path)
    count, *missed_kernels = output.split()
    assert int(count) > min_count
    assert not missed_kernels


@pytest.mark.parametrize(
    ("is_first_fit", "n_jobs", "executable", "expected_exit_codes"),
    [
        pytest.param(True, 2, sys.executable, [0], id="first"),
        pytest.param(True, 1, sys.executable, [], id="one thread"),
        pytest.param(False, 2, sys.executable, [], id="cached"),
        pytest.param(True, 2, "frozen-app", [], id="frozen"),
    ],
)
def test_subprocess_starts_only_for_multithreaded_first_fit(
    is_first_fit, n_jobs, executable, expected_exit_codes, monkeypatch, tmp_path
):
    processes = []
    original_popen = subprocess.Popen

    def record_popen(*arguments, **options):
        processes.append(original_popen(*arguments, **options))
        return processes[-1]

    # The subprocess must not import from the working directory.
    (tmp_path / "numpy.py").write_text("raise SystemExit(1)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(compiler_process, "needs_compilation", lambda kernel: is_first_fit)
    monkeypatch.setattr(sys, "executable", executable)
    monkeypatch.setattr(subprocess, "Popen", record_popen)
    threads = Threads(n_jobs)
    with compiler_process.open_compiler_process(threads), compiling.compile_in_parallel(threads):
        assert [process.wait() for process in processes] == expected_exit_codes


def test_subprocess_ends_with_failed_fit(monkeypatch):
    monkeypatch.setattr(compiler_process, "needs_compilation", lambda kernel: True)
    with pytest.raises(ValueError), compiler_process.open_compiler_process(Threads(2)) as child:
        raise ValueError
    assert child.returncode not in (None, 0)


def test_subprocess_avoids_slow_imports():
    script = f"import sys, {compiler_process.__name__}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"pandas", "sklearn"} & set(modules)


def test_compilation_restores_numba_functions():
    originals = numba.types.Function.get_call_type, arrayobj.make_array
    helper(lambda values: values[0]).compile((numba.float64[::1],))
    assert (numba.types.Function.get_call_type, arrayobj.make_array) == originals


@pytest.mark.parametrize(
    ("statement", "dependency"),
    [
        ("from .callee import f", "first/callee.py"),
        ("from ..callee import f", "callee.py"),
        ("from ..second.callee import f", "second/callee.py"),
        ("from .. import callee", "callee.py"),
        ("from ..second import (\n    callee,\n)", "second/callee.py"),
    ],
)
def test_source_digest_follows_relative_imports(statement, dependency, tmp_path):
    def compute_digest(directory_name, dependency_source):
        root = tmp_path / directory_name
        for package in root, root / "first", root / "second":
            package.mkdir()
            (package / "__init__.py").touch()
        (root / dependency).write_text(dependency_source)
        (root / "first/caller.py").write_text(statement)
        return _compute_source_digest(root / "first/caller.py")

    expected = compute_digest("original", "f = 1")
    assert compute_digest("copy", "f = 1") == expected
    assert compute_digest("edited", "f = 2") != expected
