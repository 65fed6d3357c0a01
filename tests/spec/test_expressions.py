"""Expressions against Python's own meaning of the same text, in fractions."""

import contextlib
import itertools
import math
import re
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from verifier.core.network import ir
from verifier.core.network.exact import IndefiniteError, evaluate_exactly
from verifier.core.query.formula import And, Atom, map_atoms, nodes_of
from verifier.core.spec.expressions import MAX_DEPTH, read_condition
from verifier.core.spec.scope import Scope
from verifier.runtime.errors import BadInputError
from verifier.spec.loosen import loosened

X = ir.Input(size=2)
GRID = list(itertools.product([Fraction(n, 10) for n in (-10, -1, 0, 3, 10)], repeat=2))


def read(text):
    return read_condition(text, Scope({"a": (X, 0), "b": (X, 1)})).formula


def truth(formula, point):
    if isinstance(formula, Atom):
        terms = (w * evaluate_exactly([node], point)[0][i] for (node, i), w in formula.terms)
        value = sum(terms, formula.offset)
        return value > 0 if formula.strict else value >= 0
    return (all if isinstance(formula, And) else any)(truth(part, point) for part in formula.parts)


def interp(x, knots, values):
    for (x0, y0), (x1, y1) in itertools.pairwise(zip(knots, values, strict=True)):
        if x0 <= x <= x1:
            return y0 + (y1 - y0) * (x - x0) / (x1 - x0)
    return values[0] if x < knots[0] else values[-1]


RATIONAL_FUNCTIONS = {
    "floor": lambda x: Fraction(math.floor(x)),
    "ceil": lambda x: Fraction(math.ceil(x)),
    "round": lambda x: Fraction(round(x)),
    "sign": lambda x: Fraction((x > 0) - (x < 0)),
    "softsign": lambda x: x / (1 + abs(x)),
    "sum": lambda *terms: sum(terms),
}


def python_truth(text, point):
    exact = re.sub(r"[0-9.]+(e-?[0-9]+)?", r"F('\g<0>')", text)
    return eval(exact, {"F": Fraction, "interp": interp, **RATIONAL_FUNCTIONS, "a": point[0], "b": point[1]})


CONSTANTS = st.sampled_from(["0.1", "0.3", "1", "2", "-1", "1e-1"])
TESTS = st.sampled_from(
    ["a > 0", "a <= b", "a == 0", "a != b", "1 < 0", "-1 < a <= 0.3", "a < 0 or not (b > 0 and a >= b)"]
)
NUMBERS = st.recursive(
    st.sampled_from(["a", "b", "0"]) | CONSTANTS,
    lambda inner: st.one_of(
        st.builds("({} + {})".format, inner, inner),
        st.builds("({} - {} - {})".format, inner, inner, inner),
        st.builds("{} * {}".format, CONSTANTS, inner),
        st.builds("{} / {}".format, inner, CONSTANTS),
        st.builds("-({})**2".format, inner),
        st.builds("abs({})".format, inner),
        st.builds("{} * {}".format, inner, inner),
        st.builds("{} / (1 + abs({}))".format, inner, inner),
        st.builds("({})**{}".format, inner, st.sampled_from("0135")),
        st.builds("(2 + abs({}))**-2".format, inner),
        st.builds("{}({})".format, st.sampled_from(["floor", "ceil", "round", "sign", "softsign"]), inner),
        st.builds("sum({}, {})".format, inner, inner),
        st.builds("({} if {} else {})".format, inner, TESTS, inner),
        st.builds("min({}, {})".format, inner, inner),
        st.builds("max({}, {}, {})".format, inner, inner, inner),
        st.builds("interp({}, [-0.5, 0, 0.3], [{}, {}, 1])".format, inner, CONSTANTS, CONSTANTS),
    ),
    max_leaves=4,
)
SIGNS = st.sampled_from(["<", "<=", "==", "!=", ">=", ">"])
CONDITIONS = st.recursive(
    st.builds("{} {} {}".format, NUMBERS, SIGNS, NUMBERS)
    | st.builds("{} {} {} {} {}".format, NUMBERS, SIGNS, NUMBERS, SIGNS, NUMBERS),
    lambda inner: st.one_of(
        st.builds("{} and {}".format, inner, inner),
        st.builds("({} or {})".format, inner, inner),
        st.builds("not ({})".format, inner),
    ),
    max_leaves=3,
)


@settings(max_examples=150)
@given(CONDITIONS)
def test_a_condition_means_what_python_makes_of_it_in_fractions(text):
    formula = read(text)
    assert [truth(formula, point) for point in GRID] == [python_truth(text, point) for point in GRID]


@pytest.mark.parametrize("x", [0.5, 0.92, 0.95, 1.0, 1.05, 1.08, 1.5])
def test_interp_agrees_with_numpy_also_beyond_its_ends(x):
    knots, values = [0.92, 0.98, 1.02, 1.08], [0.44, 0, 0, -0.44]
    formula = read(f"abs(interp(a, {knots}, {values}) - b) < 1e-12")
    assert truth(formula, (Fraction(x), Fraction(np.interp(x, knots, values))))


@pytest.mark.parametrize(
    "text",
    [
        *(f"{name}(a + b/3)" for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "tanh")),
        *(f"a * {name}(0.7)" for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "floor")),
        *("pi", "2*pi*a", "a/pi", "pi**2/sqrt(2)", "(1 + pi)*(a - b)", "a*sin(pi)", "round(pi)*ceil(-pi)"),
        *("a**0.5", "a**-1.5", "a**0.3", "2**a", "a**b", "10**0.1", "sqrt(0.01)", "2*a*b*3*a"),
    ],
)
def test_a_function_has_the_value_that_the_math_module_gives(text):
    a, b = Fraction(3, 10), Fraction(7, 4)
    expected = eval(text, {**vars(math), "a": float(a), "b": float(b)})
    assert truth(read(f"abs({text} - {expected!r}) < 1e-13"), (a, b))


def test_an_irrational_constant_is_closer_than_any_float():
    below = "3.14159265358979323846264338327950288"
    assert truth(read(f"{below} < pi*a < {below} + 1e-35"), (Fraction(1), Fraction(0)))
    assert read("a <= sqrt(0.01)") == read("a <= 0.1")


@pytest.mark.parametrize(
    "text",
    [
        "0 * log(a) <= 1",
        "1/a - 1/a <= 1",
        "1/a <= 1/a",
        "0*log(a) - 0*log(a) <= 1",
        "0 * (0 * abs(log(a))) <= 1",
        "0/a <= 1",
        "log(a)**0 <= 1",
        "sum(log(a), -log(a)) <= 1",
        "interp(log(a), [0, 1], [1, 1]) <= 1",
        "max(1e9, min(1, abs(abs(abs(abs(abs(log(a)))))))) >= 0",
        "(1 if log(a) > 0 else 1) <= 1",
        "(1 if log(a) > 0 and 0 > 1 else 1) <= 1",
        "log(a) > 0 or 1 > 0",
        "not (log(a) < 1 < 0)",
    ],
)
def test_a_term_that_may_be_undefined_is_kept_where_it_cancels(text):
    formula = read(text)
    assert truth(formula, (Fraction(2), Fraction(0)))
    with pytest.raises(IndefiniteError):
        truth(formula, (Fraction(0), Fraction(0)))


def test_a_term_that_may_be_undefined_is_labelled_with_its_text():
    nodes = ir.ancestry(nodes_of(read("b/(a + 1) + tan(a) <= sqrt(b)*log( a )")))
    labels = {node.label for node in nodes if isinstance(node, ir.Smooth)}
    assert labels == {"`b/(a + 1)`", "`tan(a)`", "`sqrt(b)`", "`log( a )`"}


def test_a_run_stands_for_its_names():
    x = ir.Input(size=3)
    scope = Scope({f"v{i + 9:02}_\u00e9": (x, i) for i in range(3)})
    for name in ("min", "max", "sum"):
        texts = (
            "v09_\u00e9..v11_\u00e9, 0.5",
            "v09_\u00e9 ... v11_\u00e9, 0.5",
            "v09_\u00e9, v10_\u00e9, v11_\u00e9, 0.5",
        )
        assert len({read_condition(f"{name}({text}) <= 1", scope).formula for text in texts}) == 1


def test_a_declared_name_wins_over_a_word_of_the_language():
    scope = Scope({"pi": (X, 0), "sum": (X, 1)})
    assert read_condition("sum(pi, sum) <= 1", scope).formula == read("a + b <= 1")


def test_decimals_never_pass_through_a_float():
    assert read("a <= 0.1000000000000000000001").offset == Fraction(10**21 + 1, 10**22)
    assert read("a <= 0.1 + 0.2") == read("a <= 0.3") == read("a <= 3 * 10**-1")


def test_equal_subterms_share_a_node():
    assert len(nodes_of(read("abs(a - b) <= 1 or abs(b - a) >= 2"))) == 1
    assert len(nodes_of(read("2*a*b <= 1 or b*a >= 2"))) == 1
    assert nodes_of(read("2*a - b/4 + 1 <= 3")) == [X]


def test_symbols_pasted_from_a_document_mean_the_same():
    assert read("\u22120.5 \u2264 2\u00d7a\u00a0and b \u2265 1") == read("-0.5 <= 2*a and b >= 1")


def test_a_long_sum_is_not_deep():
    assert read(" + ".join(["a"] * 500) + " <= 1") == read("500*a <= 1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a <= sqrt(-1)", r"`sqrt\(-1\)` is undefined"),
        ("a <= log(3 - pi)", "is undefined"),
        ("a <= exp(1000)", "too large"),
        ("ln(a) <= 1", "write log"),
        ("sin(a, b) <= 1", "one argument"),
        ("a <= 1 if b > 0 else 2", "put it in brackets"),
        ("a <= (1 if b > 0)", "a if c else b"),
        ("a <= (1 if b else 2)", "not a condition"),
        ("x1..x3 <= 1", "only min, max and sum"),
        ("max(x1..3) <= 1", "both ends"),
        ("max(x1..y3) <= 1", "both ends"),
        ("max(x3..x1) <= 1", "counts down"),
        ("max(x1..x3) <= 1", "unknown name 'x1'"),
        ("a / (1 - 1) <= 1", "divides by zero"),
        ("a <= 0**-1", "divides by zero"),
        ("a**401 <= 1", "at most 400"),
        ("a^2 <= 1", r"\*\*2"),
        ("a = 1", "=="),
        ("a => 1", "implication"),
        ("a > 0 && b > 0", "`and`"),
        ("a <= 0,5", "decimals with a point"),
        ("0,9 <= a <= 1,05", "decimals with a point"),
        ("max(a, 0,5) <= 1", "decimal comma"),
        ("interp(a, [0,1, 2,3], [0,1, 2,3]) <= 1", "decimal comma"),
        ("2a <= 1", "products with"),
        ("a <= 5 kW", "no units"),
        ("a", "not a condition"),
        ("True", "not supported"),
        ("(a < 1) + 1 > 0", "a number is needed"),
        ("a in [1, 2]", "not supported"),
        ("A <= 1", "did you mean 'a'"),
        ("abz(a) <= 1", "did you mean 'abs'"),
        ("slope(a, b) <= 0", "not supported"),
        ("a <= 1 # and b <= 1", "cannot contain '#'"),
        ("a <= 0x10", "not a number"),
        ("a <= 1e999999999", "out of range"),
        ("a <= (1e300**2)**2", "too large"),
        ("a <= 9**9**9", "not supported"),
        ("interp(a, [1, 0], [0, 1]) <= 1", "rise strictly"),
        ("interp(a, [0, 1], [0, b]) <= 1", "list of constants"),
        ("interp(a, [0, 1], [0, 1, 2]) <= 1", "same length"),
        ("__import__('os').getcwd() > 0", "not supported"),
        pytest.param("-" * MAX_DEPTH + "a <= 1", "nested", id="signs"),
        pytest.param("(" * 5000 + "a" + ")" * 5000, "nested", id="brackets"),
        pytest.param("-" * 15000 + "a", "nested", id="more signs"),
        pytest.param("a + " * 9000, "at most", id="length"),
    ],
)
def test_a_faulty_expression_gets_its_remedy(text, message):
    with pytest.raises(BadInputError, match=message):
        read(text)


TOKENS = "a b 0 1 .5 1e300 1e-300 2 + - * / ** ( ) [ ] , < <= == != and or not abs( min( interp( \0 ' é . :"
TOKENS += " sqrt( log( pi if else .."


@settings(max_examples=400)
@given(
    CONDITIONS, st.lists(st.tuples(st.integers(0, 60), st.integers(0, 3), st.sampled_from(TOKENS.split())))
)
def test_damaged_text_gives_a_formula_or_a_complaint(text, edits):
    for start, length, token in edits[:3]:
        text = text[:start] + token + text[start + length :]
    try:
        formula = read(text)
    except BadInputError:
        return
    with contextlib.suppress(IndefiniteError):
        assert truth(formula, GRID[0]) in (True, False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a <= 0.4", "a <= 0.400000006"),
        ("-0.4 <= a < b", "-0.400000006 <= a and a < b + 6e-9"),
        ("not (a > 1 or 0 < b < 1)", "a <= 1.000000006 and (6e-9 >= b or b >= 0.999999994)"),
        ("a == 1", "a >= 0.999999994 and a <= 1.000000006"),
        ("a != 1", None),
        ("a <= (1 if b > 0 else 2)", "a <= (1 if b > 0 else 2) + 6e-9"),
        ("a <= 1 and is_high", None),
    ],
)
def test_the_limit_that_holds_is_rounded_outwards(text, expected):
    assert loosened(text, Fraction(float(np.float32(0.4))) - Fraction("0.4")) == expected


@settings(max_examples=60)
@given(CONDITIONS)
def test_loosened_text_allows_all_that_the_loosened_atoms_allow(text):
    amount = Fraction(1, 4)
    wider = map_atoms(read(text), lambda atom: Atom(atom.terms, atom.offset + amount, atom.strict))
    if written := loosened(text, amount):
        assert all(python_truth(written, point) for point in GRID if truth(wider, point))
