"""A loop's state in memory, from where compiled code reads each field when it needs it.

Numba passes a named tuple by value, as hundreds of arguments, and compiling those takes a minute.
A `Reference` is one pointer, with the same fields and methods.
"""

from itertools import filterfalse
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model

from .jit import is_in_package

WORD = ir.IntType(64)


class Reference(types.Type):
    def __init__(self, referent: types.BaseNamedTuple) -> None:
        self.referent, self.instance_class = referent, referent.instance_class
        # Numba identifies a type and its machine code by name, which a user's class may share.
        classes = filterfalse(is_in_package, _list_classes(referent))
        super().__init__(f"Reference({referent}, {list(map(id, classes))})")


def _list_classes(kind: types.Type) -> list[type]:
    own = [kind.instance_class] if isinstance(kind, types.BaseNamedTuple) else []
    return sum(map(_list_classes, kind), own) if isinstance(kind, types.BaseTuple) else []


@register_model(Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: Reference) -> None:
        super().__init__(manager, reference, WORD.as_pointer())


def get_layout(kind: types.Type, offset: int = 0) -> list[tuple[types.Type, int, int]]:
    """The type, offset and word count of each array, number and generator in nested tuples."""
    if not isinstance(kind, types.BaseTuple):
        return [(kind, offset, _count_words(kind))]
    layout = []
    for item in kind:
        layout += get_layout(item, offset)
        offset += _count_words(item)
    return layout


def encode_array(array: np.ndarray) -> tuple[int, ...]:
    return array.ctypes.data, *array.shape, *array.strides


def _count_words(kind: types.Type) -> int:
    if isinstance(kind, types.Array):
        return 1 + 2 * kind.ndim
    if isinstance(kind, types.BaseTuple):
        return sum(map(_count_words, kind))
    context = cpu_target.target_context
    return -(-context.get_abi_sizeof(context.get_value_type(kind)) // 8)


def _get_field_type(kind: types.Type) -> types.Type:
    return Reference(kind) if isinstance(kind, types.BaseNamedTuple) else kind


def _load_field(context: Any, builder: ir.IRBuilder, owner: Any, start: Any, index: int) -> Any:
    kind, offset = owner[index], sum(map(_count_words, owner.types[:index]))
    pointer = builder.gep(start, [WORD(offset)])
    if isinstance(kind, types.BaseNamedTuple):
        return pointer
    if isinstance(kind, types.BaseTuple):
        items = [_load_field(context, builder, kind, pointer, i) for i in range(len(kind))]
        return context.make_tuple(builder, types.Tuple(list(map(_get_field_type, kind))), items)
    if not isinstance(kind, types.Array):
        return builder.load(builder.bitcast(pointer, context.get_value_type(kind).as_pointer()))
    words = [builder.load(builder.gep(pointer, [WORD(i)])) for i in range(_count_words(kind))]
    for word in words:  # so that LLVM can move the load out of a loop
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
    array = context.make_array(kind)(context, builder)
    context.populate_array(
        array,
        data=builder.inttoptr(words[0], array.data.type),
        shape=words[1 : 1 + kind.ndim],
        strides=words[1 + kind.ndim :],
        itemsize=WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype))),
        meminfo=None,  # Python keeps it alive, so compiled code need not count references
    )
    return array._getvalue()


@infer_getattr
class _FieldTyping(AttributeTemplate):
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> types.Type | None:
        fields = dict(zip(reference.referent.fields, reference.referent, strict=True))
        return _get_field_type(fields[name]) if name in fields else None


@lower_getattr_generic(Reference)
def _lower_field(context: Any, builder: ir.IRBuilder, kind: Any, value: Any, name: str) -> Any:
    return _load_field(context, builder, kind.referent, value, kind.referent.fields.index(name))


@intrinsic
def write(_: Any, kind: types.Type, address: types.Integer) -> tuple:
    """Write the native form of a number or a generator to memory."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        value = cgutils.alloca_once_value(builder, values[0])
        if isinstance(kind, types.NumPyRandomGeneratorType):  # it is kept alive as an array is
            generator = context.make_helper(builder, kind, ref=value)
            generator.meminfo = generator.meminfo.type(None)
        builder.store(builder.load(value), builder.inttoptr(values[1], value.type))
        return context.get_dummy_value()

    return types.none(kind, address), generate


def build_loader(state: types.BaseTuple) -> Any:
    """An intrinsic that gives the items of a tuple, from the address of its words."""

    @intrinsic
    def load(_: Any, address: types.Integer) -> tuple:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            start = builder.inttoptr(values[0], WORD.as_pointer())
            return _load_field(context, builder, types.Tuple([state]), start, 0)

        return types.Tuple(list(map(_get_field_type, state)))(address), generate

    return load
