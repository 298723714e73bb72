"""Decorators that compile kernels, and the disk cache of compiled code."""

import contextlib
import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

from .pipelines import HelperCompiler, KernelCompiler
from .vectors import as_fixed_lanes

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels never allocate, so they run without Numba's reference counting.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_HELPER_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": HelperCompiler}
_RELATIVE_IMPORT = re.compile(r"^from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def _find_relative_imports(path: Path, source: str) -> Iterator[Path]:
    """Yield the file of each module that `source`, the text of `path`, imports relatively."""
    for dots, module, names in _RELATIVE_IMPORT.findall(source):
        target = path.parents[len(dots) - 1].joinpath(*module.split("."))
        if (target / "__init__.py").is_file():
            # `from .package import name` may import a submodule or an attribute.
            filenames = ["__init__.py", *(f"{name}.py" for name in re.findall(r"\w+", names))]
            yield from (target / name for name in filenames if (target / name).is_file())
        else:
            yield target.with_suffix(".py")


@functools.cache
def _compute_source_digest(path: Path) -> str:
    """Hash a module and, recursively, its relative imports, whose helpers are compiled into it."""
    source = path.read_text(encoding="utf-8")
    digests = map(_compute_source_digest, _find_relative_imports(path, source))
    return hashlib.sha256("".join([source, *digests]).encode()).hexdigest()


@functools.cache
def print_compilation_notice() -> None:
    print(
        "terseboost: compiling what this call needs, to keep for later runs. "
        "`terseboost compile` does all of it ahead.",
        file=sys.stderr,
    )


class _KeyedCacheFile(IndexDataCacheFile):
    """Cache files that store the key with the code, and verify it on load.

    Numba writes its index first and reuses file names. After a failed write, or a race between
    processes, the index can point to another kernel's code.
    """

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (key, data))

    def load(self, key: Any) -> Any:
        stored = super().load(key)
        if stored and stored[0] == key:
            return stored[1]
        return None


class _KernelCache(FunctionCache):
    """Numba's cache, keyed on a kernel's sources and tolerant of a corrupt cache directory.

    Numba's own key misses edits to a callee in another file, which gives stale results.
    """

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        # Not `function.__code__`: a `lane_kernel` wrapper is defined in this file.
        module_path = Path(inspect.getfile(sys.modules[function.__module__]))
        self._source_digest = _compute_source_digest(module_path)
        self._cache_file = _KeyedCacheFile(
            self.cache_path, self._impl.filename_base, self._source_digest
        )

    def _index_key(self, sig: Any, codegen: Any) -> tuple[Any, ...]:
        versions = numba.__version__, self._source_digest
        return sig, codegen.magic_tuple(), versions, numba.config.BOUNDSCHECK

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            # Numba's `load_overload` first imports all its implementations, and SciPy's BLAS. Only
            # compilation needs them.
            compiled = self._load_overload(sig, target_context)
        except Exception:  # unpickling a corrupt file can raise anything
            compiled = None
            with contextlib.suppress(OSError):
                self.flush()
        if compiled is None:
            print_compilation_notice()
        return compiled

    def is_empty(self) -> bool:
        with contextlib.suppress(Exception):
            return not self._cache_file._load_index()
        return True

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(Exception):  # an uncached kernel still runs
            super().save_overload(sig, data)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, numba.njit(function, **_HELPER_OPTIONS))


def inline_helper(function: Function) -> Function:
    """Compile a `helper` that is always inlined into its caller."""
    return cast(Function, numba.njit(function, forceinline=True, **_HELPER_OPTIONS))


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    dispatcher = numba.njit(function, pipeline_class=KernelCompiler, **_OPTIONS)
    with contextlib.suppress(RuntimeError):  # no writable directory: compile in each process
        dispatcher._cache = _KernelCache(function)
    return cast(Function, dispatcher)


def needs_compilation(kernel: Any) -> bool:
    """Return whether `kernel` is not compiled yet and has an empty disk cache."""
    cache = kernel._cache
    return not kernel.overloads and isinstance(cache, _KernelCache) and cache.is_empty()


def get_lane_count(n_outputs: int) -> int:
    """Return the vector width that a `lane_kernel` uses for `n_outputs` outputs."""
    if n_outputs == 1:
        return 1
    return 4 if n_outputs <= 4 else 16


def lane_kernel(function: Function) -> Function:
    """Compile one kernel per width of `get_lane_count`. The width is the first argument.

    Inside the kernel that argument is a compile-time constant, as `vectors` requires.
    """
    body = helper(function)

    def make_kernel(lanes: int) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            return body(as_fixed_lanes(lanes), *arguments)

        call.__qualname__ = f"{function.__qualname__}_{lanes}"  # names the cache file
        call.__module__ = function.__module__
        return kernel(call)

    kernels = {lanes: make_kernel(lanes) for lanes in (1, 4, 16)}
    return cast(Function, lambda lanes, *arguments: kernels[lanes](*arguments))
