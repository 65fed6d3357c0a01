"""Writes a monitor as C or Structured Text. Every comparison is false for NaN, and none is negated."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

from verifier.core.network import ir
from verifier.core.network.activations import Activation
from verifier.core.query.formula import And, Atom, Entry, Formula, LinearSum, conjuncts
from verifier.core.query.rewriting import Rewriter
from verifier.monitoring.monitor import Monitor
from verifier.outputs.source_code import STRUCTURED_TEXT, C, Language, comment, function_name, identifiers
from verifier.runtime.arrays import Floats
from verifier.runtime.errors import BadInputError

Functions = Mapping[Activation | type[ir.Node], str]

_ARITHMETIC: Functions = {
    ir.Product: "{0} * {1}",
    Activation.SQUARE: "{0} * {0}",
    Activation.CUBE: "{0} * {0} * {0}",
    Activation.RECIPROCAL: "{one} / {0}",
}
_C_FUNCTIONS: Functions = {
    **_ARITHMETIC,
    ir.Max: "{0} > {1} ? {0} : {1}",
    ir.Min: "{0} < {1} ? {0} : {1}",
    ir.Leaky: "{0} < 0 ? -{0} : {0}",
    **{Activation[name.upper()]: name + "({0})" for name in ("sqrt", "exp", "log", "sin", "cos", "tanh")},
}
_TEXT_FUNCTIONS: Functions = {
    **_ARITHMETIC,
    ir.Max: "MAX({0}, {1})",
    ir.Min: "MIN({0}, {1})",
    ir.Leaky: "ABS({0})",
    Activation.LOG: "LN({0})",
    Activation.TANH: "{one} - LREAL#2.0 / (EXP(LREAL#2.0 * LIMIT(LREAL#-30.0, {0}, LREAL#30.0)) + {one})",
    **{Activation[name]: name + "({0})" for name in ("SQRT", "EXP", "SIN", "COS")},
}


class _Program:
    """The conditions of a monitor in one language, and the float64 variables that they read."""

    def __init__(
        self, monitor: Monitor, language: Language, functions: Functions, inputs: Sequence[str]
    ) -> None:
        self._language, self._functions, self._inputs = language, functions, inputs
        self._rewriter, self._names = Rewriter(deployed=False), dict[Entry, str]()
        self.variables: dict[str, str] = {}
        """The expression of each, after those that it reads."""
        self.ranges = [
            self._range(i, low, high, monitor) for i, (low, high) in enumerate(monitor.box.T.tolist())
        ]
        self.assumptions = [self._condition(part) for part in conjuncts(monitor.formula)]

    def _range(self, i: int, low: float, high: float, monitor: Monitor) -> str:
        language, name = self._language, self._inputs[i]
        if i in monitor.values:
            options = (f"{name} {language.equal} {language.float32(value)}" for value in monitor.values[i])
            return f"({f' {language.either} '.join(options)})"
        return f"({name} >= {language.float32(low)} {language.both} {name} <= {language.float32(high)})"

    def _condition(self, formula: Formula) -> str:
        language, is_and = self._language, isinstance(formula, And)
        if isinstance(formula, Atom):
            value = self._sum(self._rewriter.expand(formula.terms, formula.offset))
            return f"({value} {'>' if formula.strict else '>='} {language.float64(0)})"
        parts = [*map(self._condition, formula.parts)] or [f"{int(is_and)} > 0"]
        return f"({f' {language.both if is_and else language.either} '.join(parts)})"

    def _sum(self, form: LinearSum) -> str:
        number = self._language.float64
        terms = [
            (weight, ("" if abs(weight) == 1 else f"{number(float(abs(weight)))} * ") + self._term(entry))
            for entry, weight in form.weights.items()
        ]
        terms += [(form.offset, number(float(abs(form.offset))))] * bool(form.offset or not terms)
        text = " ".join(f"{'-' if weight < 0 else '+'} {term}" for weight, term in terms)
        return text[2:] if text[0] == "+" else f"{number(0)} {text}"

    def _variable(self, expression: str) -> str:
        self.variables[name := f"t{len(self.variables)}"] = expression
        return name

    def _argument(self, node: ir.Node, i: int) -> str:
        text = self._sum(self._rewriter.expand([((node, i), Fraction(1))]))
        return text if text in self.variables else self._variable(text)

    def _term(self, entry: Entry) -> str:
        node, i = entry
        if isinstance(node, ir.Input):
            return self._language.widen.format(self._inputs[i])
        if entry not in self._names:
            self._names[entry] = self._variable(self._operation(node, i))
        return self._names[entry]

    def _operation(self, node: ir.Node, i: int) -> str:
        if isinstance(node, ir.Linear):
            columns, weights = (part.tolist() for part in node.weights.row(i))
            terms = (((node.args[0], j), Fraction(w)) for j, w in zip(columns, weights, strict=True))
            return self._sum(self._rewriter.expand(terms))
        if isinstance(node, ir.Scale):
            return self._sum(self._rewriter.expand([((node.args[0], i), Fraction(node.factors.nearest[i]))]))
        template = self._functions.get(node.activation if isinstance(node, ir.Smooth) else type(node))
        if template is None or (isinstance(node, ir.Leaky) and not node.slopes.are_all(-1)):
            raise BadInputError(f"{node.label or 'an assumption'} cannot be written as source code")
        return template.format(*(self._argument(arg, i) for arg in node.args), one=self._language.float64(1))


def _table(values: Floats, language: Language) -> str:
    text = ", ".join(map(language.float32, values.ravel().tolist()))
    return textwrap.fill(text, 110, initial_indent=" " * 8, subsequent_indent=" " * 8, break_on_hyphens=False)


def _near_tests(monitor: Monitor, language: Language, inputs: Sequence[str]) -> Iterator[str]:
    for k, i in enumerate(monitor.near_inputs):
        place = f"[{len(monitor.near_inputs)} * row + {k}]"
        yield f"{inputs[i]} >= lowest{place} {language.both} {inputs[i]} <= highest{place}"


_C_HEAD = """\
/* A monitor from verifier monitor. It returns 1 only if the state is inside the spec's domain, and 0 for NaN.
 *
{ports}
 */
#include <float.h>
{includes}
#if FLT_RADIX != 2 || FLT_MANT_DIG != 24 || DBL_MANT_DIG < 53
#error "the monitor needs IEEE float and double"
#endif
#if defined(__FAST_MATH__) || defined(_M_FP_FAST) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "the monitor must see NaN: compile it without fast or finite math"
#endif
"""


def to_c(monitor: Monitor, name: str) -> str:
    """Writes `int NAME(const float inputs[])`, in C99. Volatile copies round inputs that are held wider."""
    inputs = identifiers("in", [each.name for each in monitor.inputs])
    program = _Program(monitor, C, _C_FUNCTIONS, inputs)
    ports = (f" * inputs[{j}]: {comment(each.name, each.unit)}" for j, each in enumerate(monitor.inputs))
    calls = any(text.partition("(")[0].isalpha() for text in program.variables.values())
    body = [
        *(f"const volatile float {each} = inputs[{j}];" for j, each in enumerate(inputs)),
        *(f"if (!{test}) return 0;" for test in program.ranges),
        *(f"const double {each} = {text};" for each, text in program.variables.items()),
        *(f"if (!{test}) return 0;" for test in program.assumptions),
    ]
    if (boxes := monitor.near_boxes) is not None:
        for table, values in zip(("lowest", "highest"), boxes, strict=True):
            body.append(f"static const float {table}[] = {{\n{_table(values, C)}\n    }};")
        is_near = "\n            && ".join(_near_tests(monitor, C, inputs))
        body += [f"for (long row = 0; row < {boxes.shape[1]}; row++)", f"    if ({is_near}) return 1;"]
    lines = [
        _C_HEAD.format(ports="\n".join(ports), includes="#include <math.h>\n" * calls),
        f"int {function_name(name, 'monitor')}(const float inputs[{len(inputs)}])",
        "{",
        *(f"    {line}" for line in body),
        f"    return {int(boxes is None)};",
        "}",
    ]
    return "\n".join(lines) + "\n"


def to_structured_text(monitor: Monitor, name: str) -> str:
    """Writes a function block with one REAL for each input, and the BOOL `inside`."""
    inputs, language = identifiers("in", [each.name for each in monitor.inputs]), STRUCTURED_TEXT
    program = _Program(monitor, language, _TEXT_FUNCTIONS, inputs)
    own, tables = [f"    {each} : LREAL;" for each in program.variables], []
    body = [
        *(f"{each} := {text};" for each, text in program.variables.items()),
        *(f"inside := inside AND {test};" for test in program.assumptions),
    ]
    if (boxes := monitor.near_boxes) is not None:
        own += ["    row : DINT;", "    is_near : BOOL;"]
        for table, values in zip(("lowest", "highest"), boxes, strict=True):
            tables.append(
                f"    {table} : ARRAY[0..{values.size - 1}] OF REAL := [\n{_table(values, language)}];"
            )
        is_near = "\n                AND ".join(_near_tests(monitor, language, inputs))
        body += ["is_near := FALSE;", f"FOR row := 0 TO {boxes.shape[1] - 1} DO"]
        body += [f"    is_near := is_near OR ({is_near});", "END_FOR;", "inside := inside AND is_near;"]
    ports = zip(inputs, monitor.inputs, strict=True)
    lines = [
        "(* A monitor from verifier monitor. inside is TRUE only for a state of the spec's domain. *)",
        f"FUNCTION_BLOCK {function_name(name, 'monitor')}",
        "VAR_INPUT",
        *(f"    {each} : REAL; (* {comment(port.name, port.unit)} *)" for each, port in ports),
        *("END_VAR", "VAR_OUTPUT", "    inside : BOOL;", "END_VAR"),
        *(["VAR", *own, "END_VAR"] if own else []),
        *(["VAR CONSTANT", *tables, "END_VAR"] if tables else []),
        "    inside := TRUE;",
        *(f"    inside := inside AND {test};" for test in program.ranges),
        *(["    IF inside THEN", *(f"        {line}" for line in body), "    END_IF;"] if body else []),
        "END_FUNCTION_BLOCK",
    ]
    return "\n".join(lines) + "\n"
