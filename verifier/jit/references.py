"""Passes named tuples of many arrays to compiled code as one pointer.

Numba would pass each array's address, shape and strides as separate arguments. For a workspace that makes
hundreds in every call, which are slow to compile.
"""

from typing import Any, TypeVar

from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)

TupleClass = TypeVar("TupleClass", bound=type)


def by_reference(tuple_class: TupleClass) -> TupleClass:
    """Marks a `NamedTuple` whose fields compiled code only reads by name. It must be made in Python."""

    @typeof_impl.register(tuple_class)  # type: ignore[untyped-decorator]
    def _(value: Any, context: Any) -> Any:
        fields = [typeof_impl(field, context) for field in value]
        return None if None in fields else _Reference(types.NamedTuple(fields, tuple_class))

    return tuple_class


class _Reference(types.Type):  # type: ignore[misc]
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"&{target}")

    @property
    def key(self) -> Any:
        return self.target


@register_model(_Reference)
class _ReferenceModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, reference: _Reference) -> None:
        super().__init__(manager, reference, manager.lookup(reference.target).get_value_type().as_pointer())


@unbox(_Reference)  # type: ignore[untyped-decorator]
def _unbox(reference: _Reference, value: Any, unboxing: Any) -> Any:
    """Copies the tuple to the stack of the kernel's wrapper, where it stays until the kernel returns."""
    native, builder = unboxing.unbox(reference.target, value), unboxing.builder

    def clean_up() -> None:
        if unboxing.context.enable_nrt:
            unboxing.context.nrt.decref(builder, reference.target, native.value)
        if native.cleanup:
            native.cleanup()

    return NativeValue(cgutils.alloca_once_value(builder, native.value), native.is_error, clean_up)


@infer_getattr
class _FieldTypes(AttributeTemplate):  # type: ignore[misc]
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:
        return dict(zip(reference.target.fields, reference.target, strict=True)).get(name)


@lower_getattr_generic(_Reference)  # type: ignore[untyped-decorator]
def _read_field(context: Any, builder: Any, reference: _Reference, pointer: Any, name: str) -> Any:
    """Loads a field, and tells LLVM that no store can change it. So loops need not load it again.

    Only the wrapper writes the tuple, before it calls the kernel, and numba forbids inlining that call.
    """
    position = reference.target.fields.index(name)
    field = builder.load(cgutils.gep_inbounds(builder, pointer, 0, position))
    field.set_metadata("invariant.load", builder.module.add_metadata([]))
    return impl_ret_borrowed(context, builder, reference.target[position], field)
