"""Shortcuts in Numba's type inference and lowering, which is most of the time of compilation.

They only omit repeated work, and instructions that LLVM would delete.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from numba import types
from numba.core import cgutils, errors, lowering
from numba.core.compiler_machinery import register_pass
from numba.core.typed_passes import NativeLowering

_resolve_call = types.Function.get_call_type
_call_results: dict[Any, Any] = {}  # by function and argument types: a signature or an error


def _resolve_call_once(function_type: Any, context: Any, arguments: Any, keywords: Any) -> Any:
    """Numba tries every template of an operator for each use, in each round of inference."""
    key = function_type, tuple(arguments), tuple(dict(keywords).items())
    if key not in _call_results:
        try:
            _call_results[key] = _resolve_call(function_type, context, arguments, keywords)
        except errors.TypingError as error:
            _call_results[key] = str(error)
    if isinstance(result := _call_results[key], str):
        raise errors.TypingError(result)
    return result


class _ArrayFields:
    """Reads the fields of an array value. Numba's proxy copies it to the stack for each access."""

    def __init__(self, model: Any, builder: Any, value: Any) -> None:
        self._model = model
        self._builder = builder
        self._value = value

    def __getattr__(self, name: str) -> Any:
        return self._builder.extract_value(self._value, self._model.get_field_position(name))


@functools.cache  # Numba defines a new class in each call
def _make_array(make_numba_proxy_class: Any, array_type: Any) -> Any:
    numba_proxy_class = make_numba_proxy_class(array_type)

    def create_proxy(context: Any, builder: Any, value: Any = None, ref: Any = None) -> Any:
        if value is None:
            return numba_proxy_class(context, builder, ref=ref)
        return _ArrayFields(context.data_model_manager[array_type], builder, value)

    return create_proxy


@contextlib.contextmanager
def use_lowering_shortcuts() -> Iterator[None]:
    """Replace two of Numba's functions. Its global compiler lock must be held."""
    from numba.np import arrayobj  # a slow import, which cached kernels do not need

    originals = types.Function.get_call_type, arrayobj.make_array
    if types.Function.get_call_type is not _resolve_call_once:  # or else a caller has done so
        types.Function.get_call_type = _resolve_call_once
        arrayobj.make_array = functools.partial(_make_array, arrayobj.make_array)
    try:
        yield
    finally:
        types.Function.get_call_type, arrayobj.make_array = originals


class _KernelLower(lowering.Lower):
    """Assigns variables without the code for reference counts and debug information."""

    def alloca_lltype(self, name: str, lltype: Any, datamodel: Any = None) -> Any:
        return cgutils.alloca_once(self.builder, lltype, name=name)

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        if name in self._singly_assigned_vars:
            self._blk_local_varmap[name] = value
        else:
            self.builder.store(value, self.getvar(name))


@register_pass(mutates_CFG=True, analysis_only=False)
class KernelLowering(NativeLowering):
    _name = "terseboost_lowering"
    lowering_class = _KernelLower
