"""Named expressions under `define`."""

from fractions import Fraction

import pytest

from verifier.core.network import ir
from verifier.core.network.exact import evaluate_exactly
from verifier.core.query.formula import nodes_of
from verifier.core.spec.expressions import MAX_DEPTH
from verifier.core.spec.kinds import Perturbation, Slopes
from verifier.core.spec.terms import MAX_NESTING
from verifier.runtime.errors import BadInputError
from verifier.spec.load import load_spec


def chain(first, step, length):
    lines = (f"  d{i}: {step.format(f'd{i - 1}')}\n" for i in range(length, 0, -1))
    return f"define:\n{''.join(lines)}  d0: {first}\n"


def test_a_definition_means_its_text_in_any_order(write_spec):
    text = """
        define: {twice: 2*speed, speed: sqrt(a**2 + p**2), limit: 3, high: b > limit/2 or a > 0, pi: 3}
        properties:
          - {name: named, when: not high, then: twice <= limit*pi}
          - {name: plain, when: not (b > 1.5 or a > 0), then: 2*sqrt(a**2 + p**2) <= 9}
    """
    named, plain = load_spec(write_spec(text)).properties
    assert (named.when, named.then, named.named_outputs) == (plain.when, plain.then, (0,))


def test_a_definition_serves_every_kind_of_property_and_the_plant(write_spec):
    text = """
        define: {gain: "slope(p, a)", change: delta(q), heat: s*w + p, room: 1 - s}
        plant: {states: {s: [0, 1]}, disturbances: {w: [0, 1]}, next: {s: heat/2}}
        properties:
          - gain <= 1
          - {perturb: {a: 0.1}, then: change <= 1}
          - invariant: room >= 0
    """
    spec = load_spec(write_spec(text))
    assert [type(prop.kind) for prop in spec.properties[:2]] == [Slopes, Perturbation]
    [update] = ir.substitute([spec.plant.next], {spec.plant.present: ir.Input(size=6)})
    assert evaluate_exactly([update], [*map(Fraction, (0, 0, 2, 3, 5, 0))]) == [[Fraction(11, 2)]]


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("define:\n  u: 1\n  v: v + u", 10, "v is defined in terms of itself: v -> v"),
        ("define: {u: v, v: w, w: u}", 8, "u -> v -> w -> u"),
        ("define:\n  u: v\n  v: aa", 10, "unknown name 'aa'; did you mean 'a'"),
        ("define:\n  u: 1 +", 9, "cannot read"),
        ("define:\n  p: 1", 9, "already declared on line 6"),
        ("define:\n  u, v: 1", 9, "one name"),
        ("define:\n  2u: 1", 9, "cannot be used"),
        ("define:\n  u:", 9, "define.u: expected text"),
        ("define: {u: a > 0}\nassume: u + 1 > 0", 9, "`u` is a condition"),
        ("define: {u: a}\nassume: u", 9, "`u` is a number"),
        ("define: {u: delta(p)}\nassume: u > 0", 9, "in the definition of u: `delta.p.` is not supported"),
    ],
)
def test_a_faulty_definition_is_reported_on_its_line(write_spec, text, line, message):
    with pytest.raises(BadInputError, match=message) as caught:
        load_spec(write_spec(text))
    assert caught.value.line == line


def test_a_chain_that_doubles_at_each_link_stays_as_small_as_its_text(write_spec):
    spec = load_spec(write_spec(chain("a", "sin({0}) + cos({0})", 100) + "properties: [d100 <= p]"))
    assert len(ir.ancestry(nodes_of(spec.properties[0].then))) < 1000


def test_a_long_chain_needs_no_recursion(write_spec):
    spec = load_spec(write_spec(chain("p", "{} + 1", 1100) + "properties: [d1100 <= 0]"))
    assert spec.properties[0].then.offset == -1100


@pytest.mark.parametrize(
    ("first", "step", "length", "message"),
    [
        ("a", "sin({})", MAX_NESTING + 1, "nested at most"),
        ("a > 0", "not {} and b > 0", MAX_DEPTH + 1, "nested at most"),
        ("a > 0", "{0} and {0}", 40, "at most 100,000 terms"),
        ("1.1", "{0}*{0}", 40, "too long"),
    ],
)
def test_a_chain_past_a_limit_is_refused(write_spec, first, step, length, message):
    with pytest.raises(BadInputError, match=message):
        load_spec(write_spec(chain(first, step, length)))


def test_an_assumption_keeps_a_term_that_may_be_undefined(write_spec):
    spec = load_spec(write_spec("assume: [0*log(a) <= 1, b <= 1]"))
    assert spec.domain.upper[1] == 1
    assert "`log(a)`" in {node.label for node in ir.ancestry(nodes_of(spec.assumption))}
