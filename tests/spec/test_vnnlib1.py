"""The VNN-LIB 1.0 reader. Z3 reads the same text as SMT-LIB, and is the oracle for what it means."""

import gzip
import itertools
from fractions import Fraction

import numpy as np
import pytest
import z3
from hypothesis import given, settings
from hypothesis import strategies as st

from verifier.core.network import build, ir
from verifier.core.query.formula import And, Atom, atoms
from verifier.core.query.query import Arithmetic
from verifier.runtime.errors import BadInputError
from verifier.spec.vnnlib import text as vnnlib_text
from verifier.spec.vnnlib.version1 import load_assertions

FEED = ir.Input(size=2)
NETWORK = ir.Network(FEED, build.linear(FEED, np.eye(2) * 3))
NAMES = ["X_0", "X_1", "Y_0", "Y_1"]
DECLARATIONS = "".join(f"(declare-const {name} Real)\n" for name in NAMES)
BOX = "(assert (>= X_0 -1))\n(assert (<= X_0 1))\n(assert (>= X_1 -1))\n(assert (<= X_1 1))\n"
PLAIN = DECLARATIONS + BOX + "(assert (<= Y_0 Y_1))\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("queries")

    def read(content, name="query.vnnlib"):
        path = folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_assertions(path, NETWORK).queries()

    return read


def is_true(formula, values):
    if isinstance(formula, Atom):
        value = formula.offset + sum(weight * values[node][i] for (node, i), weight in formula.terms)
        return value > 0 if formula.strict else value >= 0
    return (all if isinstance(formula, And) else any)(is_true(part, values) for part in formula.parts)


def boxes(queries):
    return [list(zip(query.domain.lower, query.domain.upper, strict=True)) for query in queries]


def call(operators, operands, least=2, most=3):
    parts = st.tuples(st.sampled_from(operators), st.lists(operands, min_size=least, max_size=most))
    return parts.map(lambda pair: f"({pair[0]} {' '.join(pair[1])})")


numbers = st.sampled_from(["0", "1", "0.5", "2.0", "0.1", "(- 1)", "(- 0.5)", "(/ 1 2)"])
terms = st.recursive(
    st.sampled_from(NAMES) | numbers,
    lambda inner: (
        call(["+", "-"], inner, least=1)
        | st.builds("(* {} {})".format, numbers, inner)
        | st.builds("(* {} {} 2)".format, inner, numbers)
        | st.builds("(/ {} 2)".format, inner)
    ),
    max_leaves=3,
)
bounds = st.builds("({} {} {})".format, *map(st.sampled_from, (["<=", ">=", "<", ">"], NAMES[:2])), numbers)
conditions = st.recursive(
    bounds | call(["<=", ">=", "<", ">", "="], terms) | call(["distinct"], terms, most=2),
    lambda inner: call(["and", "or", "or", "=>"], inner) | call(["not"], inner, 1, 1),
    max_leaves=6,
)


@settings(max_examples=150)
@given(st.lists(conditions, min_size=1, max_size=3))
def test_queries_are_violated_exactly_where_z3_says_the_file_is_satisfied(read, assertions):
    text = DECLARATIONS + BOX + "".join(f"(assert {assertion})\n" for assertion in assertions)
    queries, reference = read(text), z3.And(z3.parse_smt2_string(text))
    halves = [Fraction(n, 2) for n in (-2, -1, 0, 1, 2, 3)]
    for number, x in enumerate(itertools.product(halves, repeat=2)):
        y = (halves[number % 5], halves[number % 4])
        swaps = [(z3.Real(name), z3.RealVal(value)) for name, value in zip(NAMES, x + y, strict=True)]
        values = {FEED: x, NETWORK.output: y}
        violated = any(query.domain.contains(x) and not is_true(query.then, values) for query in queries)
        assert violated == z3.is_true(z3.simplify(z3.substitute(reference, *swaps)))


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(
            st.integers(0, len(PLAIN)),
            st.integers(0, 6),
            st.sampled_from([*"()-/*;\n. ", "", "(or ", "(not", "1e", "X_9", "(* X_0"]) | st.text(max_size=3),
        ),
        min_size=1,
        max_size=3,
    )
)
def test_a_damaged_file_is_read_or_refused_with_its_name(read, edits):
    text = PLAIN
    for start, length, replacement in edits:
        text = text[:start] + replacement + text[start + length :]
    try:
        outcome = all(query.input is FEED for query in read(text))
    except BadInputError as error:
        outcome = error.file.name == "query.vnnlib"
    assert outcome


def test_decimals_are_exact_and_atoms_refer_to_the_networks_own_nodes(read):
    limits = "(assert (<= -.1 X_0 1e-1)) (assert (= X_1 +2.50E+1)) (assert (> Y_1 3.))"
    (query,) = read(DECLARATIONS + limits)
    assert boxes([query]) == [[(Fraction(-1, 10), Fraction(1, 10)), (25, 25)]]
    assert query.then == Atom((((NETWORK.output, 1), -1),), 3, strict=False)
    assert query.arithmetic is Arithmetic.REAL


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"\xef\xbb\xbf" + PLAIN.replace("\n", " ; (\r\n").encode(), "windows.vnnlib"),
        (b"; 20 \xb0C\n" + PLAIN.encode() + b"; no newline", "latin.vnnlib"),
        (gzip.compress(PLAIN.encode()), "packed.vnnlib.gz"),
        ("(set-logic QF_LRA)" + PLAIN + "(check-sat)(get-value (X_0))", "smt.vnnlib"),
        (PLAIN.replace("const X_0", "fun X_0 ()").replace(" ", "\t"), "tabs.vnnlib"),
    ],
    ids=lambda value: value if str(value).endswith((".vnnlib", ".gz")) else "",
)
def test_files_as_people_save_them_read_alike(read, content, name):
    assert read(content, name) == read(PLAIN)


def test_an_or_of_boxes_gives_a_query_for_each_distinct_box(read):
    left, right = "(<= -2 X_0 -1) (<= 0 X_1 1)", "(<= 1 X_0 2) (<= 0 X_1 1)"
    cases = f"(and {left} (<= Y_0 0)) (and {right} (<= Y_0 1)) (and {left} (<= Y_1 0))"
    queries = read(f"{DECLARATIONS}(assert (or {cases}))")
    assert boxes(queries) == [[(-2, -1), (0, 1)], [(1, 2), (0, 1)]]
    assert [len([*atoms(query.then)]) for query in queries] == [2, 1]


def test_further_disjunctions_go_under_their_hull(read):
    text = "(assert (or (<= 0 X_0 1) (<= 2 X_0 3))) (assert (or (<= 0 X_1 1) (<= 4 X_1 5)))"
    assert boxes(read(DECLARATIONS + text)) == [[(0, 1), (0, 5)], [(2, 3), (0, 5)]]


def test_linear_constraints_bound_inputs_and_cut_the_domain(read):
    (query,) = read(DECLARATIONS + "(assert (and (>= X_0 0) (>= X_1 1) (<= (+ X_0 (* 2 X_1)) 4)))")
    assert boxes([query]) == [[(0, 2), (1, 2)]]
    assert not query.domain.contains([2, 2])


def test_output_constraints_are_not_multiplied_out(read):
    clauses = "".join(f"(assert (or (<= Y_0 {n}) (<= Y_1 {-n})))" for n in range(200))
    (query,) = read(DECLARATIONS + BOX + clauses)
    assert len([*atoms(query.then)]) == 400


def test_an_empty_box_needs_no_query(read):
    assert read(PLAIN + "(assert (>= X_0 2))") == []


@pytest.mark.parametrize(
    ("addition", "complaint"),
    [
        ("(assert (<= Y_0\n 1)", "never closed"),
        ("(assert (<= Y_0 1)))", "to start a command"),
        ("(assert (<= Y_2 1))", "Y_2 is not declared"),
        ("(declare-const Y_2 Real)", "model's last is Y_1"),
        ("(declare-const Y_1 Real)", "twice"),
        ("(assert (<= Y_0 0,5))", "found '0,5'"),
        ("(assert (<= Y_0 nan))", "found 'nan'"),
        ("(assert (<= Y_0 1e400))", "too large"),
        ("(assert (<= Y_0 1e-999999999))", "digits"),
        ("(assert (<= Y_0 (* " + "1e-900 " * 1000 + ")))", "too many digits"),
        ("(assert (<= (* X_0 X_1) 1))", "linear"),
        ("(assert (<= (/ X_0 0) 1))", "zero"),
        ("(assert (or))", "0 arguments"),
        ("(assert " + "(not " * 10_000, "nested"),
        ("(check-sat (assert (<= Y_0 1)))", "never closed"),
        ("(vnnlib-version <2.0>)", "verifier verify"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_name_their_cause_and_line(read, addition, complaint):
    with pytest.raises(BadInputError, match=complaint) as caught:
        read(PLAIN + addition)
    assert caught.value.line == PLAIN.count("\n") + 1


@pytest.mark.parametrize(
    ("content", "name", "complaint"),
    [
        (PLAIN.replace("(assert (<= X_1 1))", ""), "open.vnnlib", "X_1 has no upper bound"),
        (DECLARATIONS + "(assert (or (<= 0 X_0 X_1 1) (<= Y_0 0)))", "branch.vnnlib", "X_0 has no lower"),
        ("", "empty.vnnlib", "declares 0 inputs and 0 outputs"),
        (PLAIN.encode("utf-16"), "wide.vnnlib", "UTF-8"),
        (gzip.compress(PLAIN.encode())[:-12], "cut.vnnlib.gz", "cannot be read"),
        (gzip.compress(b" " * 2**20), "large.vnnlib.gz", "larger than the limit"),
    ],
    ids=["open", "branch", "empty", "wide", "cut", "large"],
)
def test_unusable_files_are_refused(read, monkeypatch, content, name, complaint):
    monkeypatch.setattr(vnnlib_text, "MAX_BYTES", 2**16)
    with pytest.raises(BadInputError, match=complaint):
        read(content, name)
