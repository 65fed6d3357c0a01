"""Translates numba's typed statements to LLVM's instructions, with fewer of them than numba would.

Numba keeps variables on the stack, and copies an array, a range or a pair there to read one field. LLVM then
spends much of its time on undoing that. Here such fields are read directly. Only addresses and loop counters
are computed in this file: all arithmetic on the program's numbers, and every other case, is left to numba.
"""

from collections import defaultdict
from typing import Any

from llvmlite import ir as llvm_ir
from numba import types
from numba.core import cgutils, ir, lowering
from numba.np import arrayobj

_RANGE, _RANGE_ITERATOR = types.range_state64_type, types.range_iter64_type
_ZERO, _ONE = llvm_ir.IntType(64)(0), llvm_ir.IntType(64)(1)


class Lowering(lowering.Lower):  # type: ignore[misc]
    """Works only without reference counts."""

    def init(self) -> None:
        super().init()
        self._singly_assigned_vars |= self._variables_with_one_value()

    def _variables_with_one_value(self) -> set[str]:
        """Finds those with one assignment that precedes every use, both in the text and on every path.

        They need no place on the stack. LLVM's verifier confirms that for each of them.
        """
        assignments, uses = defaultdict(list), defaultdict(list)
        for label, block in self.blocks.items():
            for line, statement in enumerate(block.body):
                for variable in statement.list_vars():
                    uses[variable.name].append((label, line))
                if isinstance(statement, ir.Assign):
                    assignments[statement.target.name].append(uses[statement.target.name].pop())
        dominators = self.func_ir.variable_lifetime.cfg.dominators()
        return {
            name
            for name, (first, *others) in assignments.items()
            if not others and all(first < use and first[0] in dominators[use[0]] for use in uses[name])
        }

    def lower_expr(self, result_type: Any, expression: Any) -> Any:
        """Tries the `_direct_` method for this kind of expression. That returns None to decline."""
        lower = getattr(self, f"_direct_{expression.op}", None)
        value = lower(result_type, expression) if lower else None
        return super().lower_expr(result_type, expression) if value is None else value

    def lower_getitem(self, result_type: Any, expression: Any, array: Any, index: Any, signature: Any) -> Any:
        address = self._element_address(array, index)
        if address is None:
            return super().lower_getitem(result_type, expression, array, index, signature)
        element = arrayobj.load_item(self.context, self.builder, self.typeof(array.name), address)
        return self.context.cast(self.builder, element, signature.return_type, result_type)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> None:
        address = self._element_address(array, index)
        if address is None:
            super().lower_setitem(array, index, value, signature)
            return
        array_type = self.typeof(array.name)
        element = self._load_as(value, signature.args[2])
        element = self.context.cast(self.builder, element, signature.args[2], array_type.dtype)
        arrayobj.store_item(self.context, self.builder, array_type, element, address)

    def _element_address(self, array: Any, index: Any) -> Any:
        """Returns None unless there is one int64 for each axis of a C-contiguous array."""
        array_type, index_type = self.typeof(array.name), self.typeof(index.name)
        is_tuple = isinstance(index_type, types.BaseTuple)
        axes = [types.unliteral(axis) for axis in (index_type if is_tuple else [index_type])]
        if not isinstance(array_type, types.Array) or array_type.layout != "C":
            return None
        if not axes or axes != [types.int64] * array_type.ndim or self.context.enable_boundscheck:
            return None
        indices = self._load_as(index, types.unliteral(index_type))
        builder, shape, offset = self.builder, self._field(array, "shape"), None
        for axis in range(len(axes)):
            size = builder.extract_value(shape, axis)
            position = self._member(indices, axis) if is_tuple else indices
            is_from_end = builder.icmp_signed("<", position, _ZERO)
            position = builder.select(is_from_end, builder.add(position, size), position)
            offset = position if offset is None else builder.add(builder.mul(offset, size), position)
        return builder.gep(self._field(array, "data"), [offset])

    def _direct_getattr(self, result_type: Any, expression: Any) -> Any:
        owner = self.typeof(expression.value.name)
        if expression.attr != "shape" or not isinstance(owner, types.Array):
            return None
        shape = self._field(expression.value, "shape")
        return self.context.cast(self.builder, shape, types.UniTuple(types.intp, owner.ndim), result_type)

    def _direct_call(self, result_type: Any, call: Any) -> Any:
        function = self.typeof(call.func.name)
        if not isinstance(function, types.Function) or call.vararg or call.kws:
            return None
        if function.typing_key is len and isinstance(self.typeof(call.args[0].name), types.Array):
            length = self.builder.extract_value(self._field(call.args[0], "shape"), 0)
            return self.context.cast(self.builder, length, types.intp, result_type)
        if function.typing_key is range and result_type == _RANGE and len(call.args) < 3:
            ends = [self._load_as(end, types.int64) for end in call.args]
            return self._struct(_RANGE, *[_ZERO, *ends][-2:], _ONE)
        return None

    def _direct_getiter(self, _: Any, expression: Any) -> Any:
        """Makes numba's iterator over a range, if that is known to go in steps of one."""
        if self.typeof(expression.value.name) != _RANGE or self._field(expression.value, "step") is not _ONE:
            return None
        start, stop = self._field(expression.value, "start"), self._field(expression.value, "stop")
        builder = self.builder
        count = builder.select(builder.icmp_signed("<", start, stop), builder.sub(stop, start), _ZERO)
        following, remaining = (cgutils.alloca_once_value(builder, value) for value in (start, count))
        return self._struct(_RANGE_ITERATOR, following, stop, _ONE, remaining)

    def _direct_iternext(self, result_type: Any, expression: Any) -> Any:
        if self.typeof(expression.value.name) != _RANGE_ITERATOR:
            return None
        builder = self.builder
        following, step, remaining = (
            self._field(expression.value, name) for name in ("iter", "step", "count")
        )
        value, count = builder.load(following), builder.load(remaining)
        is_valid = builder.icmp_signed(">", count, _ZERO)
        with builder.if_then(is_valid):
            builder.store(builder.sub(count, _ONE, flags=["nsw"]), remaining)
            builder.store(builder.add(value, step, flags=["nsw"]), following)
        return self._struct(result_type, value, is_valid)

    def _direct_pair_first(self, _: Any, expression: Any) -> Any:
        return self._field(expression.value, "first")

    def _direct_pair_second(self, _: Any, expression: Any) -> Any:
        return self._field(expression.value, "second")

    def _load_as(self, variable: Any, wanted: Any) -> Any:
        return self.context.cast(
            self.builder, self.loadvar(variable.name), self.typeof(variable.name), wanted
        )

    def _struct(self, numba_type: Any, *members: Any) -> Any:
        struct = self.context.get_constant_undef(numba_type)
        for position, member in enumerate(members):
            struct = self.builder.insert_value(struct, member, position)
        return struct

    def _field(self, variable: Any, name: str) -> Any:
        model = self.context.data_model_manager[self.typeof(variable.name)]
        return self._member(self.loadvar(variable.name), model.get_field_position(name))

    def _member(self, struct: Any, position: int) -> Any:
        """Returns what was put at a position of a struct, or else reads it from there."""
        source = struct
        while isinstance(source, llvm_ir.InsertValue) and len(source.indices) == 1:
            if source.indices[0] == position:
                return source.value
            source = source.aggregate
        return self.builder.extract_value(struct, position)
