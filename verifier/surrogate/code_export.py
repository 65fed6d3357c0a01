"""Writes a tree as C or IEC 61131-3 Structured Text, with the arithmetic of `verifier.core.network.tree`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from verifier.core.network.number_types import NumberType
from verifier.core.network.tree import (
    Affine,
    Branch,
    Leaf,
    LeafLaw,
    Port,
    SplitTest,
    Terms,
    Tree,
    to_float32,
    walk,
)
from verifier.outputs.source_code import STRUCTURED_TEXT, C, Language, comment, function_name, identifiers


@dataclass(frozen=True)
class _Dialect(ABC):
    """How a tree is written in a language, and the names of the tree's inputs and outputs in it."""

    inputs: Sequence[str]
    outputs: Sequence[str]

    language: ClassVar[Language]
    clip: ClassVar[str]

    @abstractmethod
    def add_up(self, addends: Sequence[str]) -> tuple[list[str], str]:
        """Returns statements, and an expression that is then the float64 sum from left to right."""

    def _total(self, terms: Terms, *constant: float) -> tuple[list[str], str]:
        products = [
            ("" if weight == 1 else f"{self.language.float64(weight)} * ")
            + self.language.widen.format(self.inputs[j])
            for j, weight in terms
        ]
        return self.add_up([*products, *map(self.language.float64, constant)])

    def at_most(self, name: str, threshold: float) -> str:
        return f"{name} <= {self.language.float32(threshold)}"

    def _condition(self, test: SplitTest) -> list[str]:
        if test.axis is not None:
            return [self.language.opening.format(self.at_most(self.inputs[test.axis], test.threshold))]
        before, total = self._total(test.terms)
        return [*before, self.language.opening.format(f"{total} <= {self.language.float64(test.threshold)}")]

    def _output(self, name: str, law: LeafLaw) -> list[str]:
        if not isinstance(law, Affine):
            return [f"{name} {self.language.assign} {self.language.float32(to_float32(law))};"]
        before, total = self._total(law.terms, law.offset)
        value = self.clip.format(
            total=total, low=self.language.float32(law.low), high=self.language.float32(law.high)
        )
        return [*before, f"{name} {self.language.assign} {value};"]

    def statements(self, branch: Branch, indent: str = "    ") -> Iterator[str]:
        if isinstance(branch, Leaf):
            for name, law in zip(self.outputs, branch.laws, strict=True):
                yield from (indent + line for line in self._output(name, law))
            return
        yield from (indent + line for line in self._condition(branch.test))
        yield from self.statements(branch.yes, indent + "    ")
        yield indent + self.language.middle
        yield from self.statements(branch.no, indent + "    ")
        yield indent + self.language.closing


def _names(ports: Sequence[Port]) -> list[str]:
    return [port.name for port in ports]


def _is_subnormal_or_zero(value: float) -> bool:
    return abs(value) < NumberType.FLOAT32.smallest_normal


@dataclass(frozen=True)
class _C(_Dialect):
    function: str

    language = C
    # Rounding is monotonic and the limits are float32, so clipping first gives the same without overflow.
    clip = "{total} < (double){low} ? {low} : {total} > (double){high} ? {high} : (float){total}"

    def at_most(self, name: str, threshold: float) -> str:
        """Compares with a subnormal threshold by its bits, since a processor may flush those to zero."""
        if not _is_subnormal_or_zero(threshold):
            return super().at_most(name, threshold)
        return f"{name} < FLT_MIN && {self.function}_rank({name}) <= {int(threshold * 2.0**149)}"

    def add_up(self, addends: Sequence[str]) -> tuple[list[str], str]:
        """Adds through `sum`, which is volatile, so that no optimisation can regroup the additions."""
        return [f"sum = {addends[0]};", *(f"sum = sum + {term};" for term in addends[1:])], "sum"


class _StructuredText(_Dialect):
    language = STRUCTURED_TEXT
    clip = "LIMIT({low}, LREAL_TO_REAL({total}), {high})"

    def add_up(self, addends: Sequence[str]) -> tuple[list[str], str]:
        total, *rest = addends
        for k, term in enumerate(rest):
            total = f"({total}) + {term}" if k else f"{total} + {term}"
        return [], total


_C_HEAD = """\
/* A decision tree from `verifier distill`, in physical units. Each number has all the digits of its float.
 * Check the inputs before the call: NaN takes every `else`.
 *
{ports}
 */
#include <float.h>

#if FLT_RADIX != 2 || FLT_MANT_DIG != 24
#error "the tree was checked for IEEE float"
#endif
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(_M_FP_FAST)
#error "the tree was checked for IEEE arithmetic: compile it without fast or unsafe math"
#endif
"""
_C_NEEDS_DOUBLE = """\
#if DBL_MANT_DIG != 53
#error "the tree's sums were checked for IEEE double, with 64 bits"
#endif
#if defined(FLT_EVAL_METHOD)
#define TREE_EVAL_METHOD FLT_EVAL_METHOD
#elif defined(__FLT_EVAL_METHOD__)
#define TREE_EVAL_METHOD __FLT_EVAL_METHOD__
#else
#define TREE_EVAL_METHOD (-1)
#endif
#if TREE_EVAL_METHOD != 0 && TREE_EVAL_METHOD != 1 && TREE_EVAL_METHOD != 16 && TREE_EVAL_METHOD != 32
#error "the tree's sums were checked without excess precision: on x86, compile with -msse2 -mfpmath=sse"
#endif
#undef TREE_EVAL_METHOD
"""
_C_RANK = """\
#include <stdint.h>

/* How many floats the value lies above zero, even if the processor flushes subnormal numbers. */
static int32_t {function}_rank(float value)
{{
    volatile union {{ float value; int32_t bits; }} number;
    number.value = value;
    return number.bits < 0 ? -(number.bits & INT32_MAX) : number.bits;
}}
"""


def to_c(tree: Tree, name: str) -> str:
    """Writes `void NAME(const float inputs[], float outputs[])`, in C99 with no library calls.

    Inputs are copied to volatile floats. That rounds them even if the function is inlined into a caller that
    holds them in wider registers, and lets `outputs` be the same array.
    """
    names = identifiers("in", _names(tree.inputs))
    outputs = [f"outputs[{i}]" for i in range(len(tree.outputs))]
    elements = [f"inputs[{j}]" for j in range(len(names))]
    tests = [node.test for _, node in walk(tree.root) if not isinstance(node, Leaf)]
    laws = [law for _, leaf in tree.leaves for law in leaf.laws if isinstance(law, Affine)]
    read = sorted({j for test in tests for j, _ in test.terms} | {j for law in laws for j, _ in law.terms})
    has_sums = bool(laws) or any(test.axis is None for test in tests)
    ports = zip(elements + outputs, tree.inputs + tree.outputs, strict=True)
    head = _C_HEAD.format(
        ports="\n".join(f" * {element}: {comment(port.name, port.unit)}" for element, port in ports)
    )
    function = function_name(name, "tree")
    has_ranks = any(test.axis is not None and _is_subnormal_or_zero(test.threshold) for test in tests)
    lines = [
        head + (_C_NEEDS_DOUBLE if has_sums else ""),
        *([_C_RANK.format(function=function)] if has_ranks else []),
        f"void {function}(const float inputs[{len(names)}], float outputs[{len(outputs)}])",
        "{",
        *([f"    const volatile float {names[j]} = {elements[j]};" for j in read] or ["    (void)inputs;"]),
        *(["    volatile double sum;"] if has_sums else []),
        "",
        *_C(names, outputs, function).statements(tree.root),
        "}",
    ]
    return "\n".join(lines) + "\n"


def to_structured_text(tree: Tree, name: str) -> str:
    """Writes a function block with one REAL for each input and output."""
    inputs, outputs = identifiers("in", _names(tree.inputs)), identifiers("out", _names(tree.outputs))

    def declared(names: Sequence[str], ports: Sequence[Port]) -> list[str]:
        return [
            f"    {name} : REAL; (* {comment(port.name, port.unit)} *)"
            for name, port in zip(names, ports, strict=True)
        ]

    lines = [
        "(* A decision tree from verifier distill, in physical units. *)",
        f"FUNCTION_BLOCK {function_name(name, 'tree')}",
        *("VAR_INPUT", *declared(inputs, tree.inputs), "END_VAR"),
        *("VAR_OUTPUT", *declared(outputs, tree.outputs), "END_VAR"),
        *_StructuredText(inputs, outputs).statements(tree.root),
        "END_FUNCTION_BLOCK",
    ]
    return "\n".join(lines) + "\n"
