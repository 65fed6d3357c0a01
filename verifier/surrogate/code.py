"""A tree as C and as IEC 61131-3 Structured Text, with the arithmetic of `verifier.network.tree`."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from verifier.network.tree import Affine, Branch, Leaf, Port, Rule, Terms, Tree, shortest, walk


def _plain(text: str) -> str:
    """Letters, digits and single underscores."""
    ascii_only = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return "_".join(re.findall(r"[A-Za-z0-9]+", ascii_only))


def _remark(port: Port) -> str:
    """Nothing in it can end a comment, or open one."""
    return re.sub(r"[^\w %°/\[\].^-]", "_", port.name + (f" [{port.unit}]" if port.unit else "")).replace(
        "//", "/"
    )


def _function_name(name: str) -> str:
    """With `tree` in it, it is neither a keyword nor a name of the standard library."""
    plain = _plain(name)
    return plain if plain[:1].isalpha() and "tree" in plain.lower() else f"tree_{plain}".rstrip("_")


@dataclass(frozen=True)
class _Dialect:
    inputs: Sequence[str]
    outputs: Sequence[str]
    assign: str
    opening: str
    middle: str
    closing: str
    single: str
    widen: str
    narrow: str
    is_structured_text: bool

    def _literal(self, text: str) -> str:
        mantissa, _, exponent = text.partition("e")
        return mantissa + ("" if "." in mantissa else ".0") + (f"E{int(exponent)}" if exponent else "")

    def stored(self, value: float) -> str:
        return self.single.format(self._literal(shortest(value)))

    def wide(self, value: float) -> str:
        """All the digits of a float32 that is used as a float64, so no compiler can skip its rounding."""
        return ("LREAL#" if self.is_structured_text else "") + self._literal(repr(value))

    def total(self, terms: Terms, *constant: float) -> str:
        """In brackets from left to right, which is the order that was checked."""
        products = [
            ("" if weight == 1 else f"{self.wide(weight)} * ") + self.widen.format(self.inputs[j])
            for j, weight in terms
        ]
        total, *rest = *products, *map(self.wide, constant)
        for place, term in enumerate(rest):
            total = f"({total}) + {term}" if place else f"{total} + {term}"
        return total

    def test(self, rule: Rule) -> str:
        if rule.axis is not None:
            return f"{self.inputs[rule.axis]} <= {self.stored(rule.threshold)}"
        return f"{self.total(rule.terms)} <= {self.wide(rule.threshold)}"

    def statements(self, branch: Branch, indent: str = "    ") -> Iterator[str]:
        if not isinstance(branch, Leaf):
            yield indent + self.opening.format(self.test(branch.rule))
            yield from self.statements(branch.yes, indent + "    ")
            yield indent + self.middle
            yield from self.statements(branch.no, indent + "    ")
            yield indent + self.closing
            return
        for name, law in zip(self.outputs, branch.laws, strict=True):
            if isinstance(law, Affine):
                value = self.narrow.format(
                    self.total(law.terms, law.offset), self.stored(law.low), self.stored(law.high)
                )
            else:
                value = self.stored(float(law))
            yield f"{indent}{name} {self.assign} {value};"


_C_HEAD = """\
/* A decision tree from `verifier distill`, in physical units.
 * Compile it without -ffast-math, and check the inputs before the call: NaN takes every `else`.
 *
{ports}
 */
#include <float.h>

#if FLT_MANT_DIG != 24{needs}
#error "the tree was checked for IEEE float{and_double}, without excess precision"
#endif
"""
_C_NEEDS_DOUBLE = " || DBL_MANT_DIG != 53 || FLT_EVAL_METHOD == 2 || defined(__FAST_MATH__)"
_C_CLIP = """\
static float {name}_clip(float value, float low, float high)
{{
    return value < low ? low : value > high ? high : value;
}}
"""


def to_c(tree: Tree, name: str) -> str:
    """`void NAME(const float inputs[], float outputs[])`, in C99 with no library calls."""
    name = _function_name(name)
    inputs = [f"inputs[{j}]" for j in range(len(tree.inputs))]
    outputs = [f"outputs[{i}]" for i in range(len(tree.outputs))]
    narrow = name + "_clip((float)({}), {}, {})"
    dialect = _Dialect(
        inputs, outputs, "=", "if ({}) {{", "} else {", "}", "{}f", "(double){}", narrow, False
    )
    ports = zip(inputs + outputs, tree.inputs + tree.outputs, strict=True)
    is_affine = any(isinstance(law, Affine) for _, leaf in tree.leaves for law in leaf.laws)
    sums = is_affine or any(
        not isinstance(node, Leaf) and node.rule.axis is None for _, node in walk(tree.root)
    )
    head = _C_HEAD.format(
        ports="\n".join(f" * {place}: {_remark(port)}" for place, port in ports),
        needs=_C_NEEDS_DOUBLE if sums else "",
        and_double=" and double" if sums else "",
    )
    lines = [
        head,
        *([_C_CLIP.format(name=name)] if is_affine else []),
        f"void {name}(const float inputs[{len(inputs)}], float outputs[{len(outputs)}])",
        "{",
        *(["    (void)inputs;"] if isinstance(tree.root, Leaf) else []),
        *dialect.statements(tree.root),
        "}",
    ]
    return "\n".join(lines) + "\n"


def _identifiers(prefix: str, ports: Sequence[Port]) -> list[str]:
    """The prefix keeps them apart from keywords. Structured Text ignores case, so clashes get numbers."""
    names = [f"{prefix}_{_plain(port.name)}".rstrip("_") for port in ports]
    if len({name.lower() for name in names}) < len(names):
        names = [f"{prefix}{place}_{_plain(port.name)}".rstrip("_") for place, port in enumerate(ports)]
    return names


def to_structured_text(tree: Tree, name: str) -> str:
    """A function block with one REAL for each input and output."""
    inputs, outputs = _identifiers("in", tree.inputs), _identifiers("out", tree.outputs)
    narrow = "LIMIT({1}, LREAL_TO_REAL({0}), {2})"
    dialect = _Dialect(
        inputs, outputs, ":=", "IF {} THEN", "ELSE", "END_IF;", "REAL#{}", "REAL_TO_LREAL({})", narrow, True
    )

    def declared(names: Sequence[str], ports: Sequence[Port]) -> list[str]:
        return [f"    {own} : REAL; (* {_remark(port)} *)" for own, port in zip(names, ports, strict=True)]

    lines = [
        "(* A decision tree from verifier distill, in physical units. *)",
        f"FUNCTION_BLOCK {_function_name(name)}",
        *("VAR_INPUT", *declared(inputs, tree.inputs), "END_VAR"),
        *("VAR_OUTPUT", *declared(outputs, tree.outputs), "END_VAR"),
        *dialect.statements(tree.root),
        "END_FUNCTION_BLOCK",
    ]
    return "\n".join(lines) + "\n"
