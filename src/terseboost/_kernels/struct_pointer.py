"""Passing a named tuple between helpers by pointer.

Numba passes every field of every array in a tuple as a separate argument. With dozens of arrays
that slows both the calls and their compilation.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    models,
    register_model,
)


class StructPointer(types.Type):
    """The Numba type of a pointer to a named tuple of type `record`."""

    def __init__(self, record: Any) -> None:
        self.record = record
        super().__init__(f"StructPointer({record})")

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return f"StructPointer{self.record.instance_class.__name__}", ()


@register_model(StructPointer)
class _StructPointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pointer_type: StructPointer) -> None:
        struct_type = manager.lookup(pointer_type.record).get_value_type()
        super().__init__(manager, pointer_type, struct_type.as_pointer())


@infer_getattr
class _FieldTemplate(AttributeTemplate):
    key = StructPointer

    def generic_resolve(self, pointer_type: StructPointer, name: str) -> Any:
        field = pointer_type.record[pointer_type.record.fields.index(name)]
        return StructPointer(field) if isinstance(field, types.BaseNamedTuple) else field


@lower_getattr_generic(StructPointer)
def _read_field(
    context: Any, builder: Any, pointer_type: StructPointer, address: Any, name: str
) -> Any:
    field_index = pointer_type.record.fields.index(name)
    address = cgutils.gep_inbounds(builder, address, 0, field_index)
    if isinstance(pointer_type.record[field_index], types.BaseNamedTuple):
        return address
    return builder.load(address)


@intrinsic
def as_struct_pointer(typing: Any, record: Any) -> Any:
    """Return a pointer to a stack copy of `record`, valid until the caller returns.

    Nested named tuples are accessed by pointer too. Each access loads the field from memory, so
    assign arrays to local variables before a hot loop.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, arguments[0])

    return StructPointer(record)(record), generate
