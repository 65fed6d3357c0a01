import pytest

from tests.spec_files import HEAD
from verifier import BadInputError, load_spec

PLANT = "plant: {states: {s: [0, 1]}, disturbances: {w: [0, 1]}, next: {a: p + w}}\n"
CHOICE = "model: policy.onnx\ninputs: {a: [0, 1], b: {values: [0, 1]}}\noutputs: {m: {argmax: [0, 1]}}\n"


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ("then: slope(a, p) <= 0", "'a' is not an output"),
        ("then: slope(p, q) <= 0", "'q' is not an input"),
        ("then: slope(p) <= 0", r"slope\(output, input\)"),
        ("then: slope(p + q, a) <= 0", "takes plain names"),
        ("then: delta(p) <= 0", "belongs in a property with `perturb`"),
        ("then: slope(p, a) <= delta(p)\n  perturb: {a: 1}", "without `perturb`"),
        ("then: delta(p) <= 0\n  perturb: {c: 1}", "'c' is not an input"),
        ("then: delta(p) <= 0\n  perturb: {a: 1, 'a, b': 1}", "perturbed twice"),
        ("then: delta(p) <= 0\n  perturb: {a: [1, 0]}", "reversed"),
        ("then: w <= 0", "is a disturbance"),
        ("{always: a <= 0, steps: 3, after: 4}", "lies beyond `steps`"),
        ("reach: a <= 0\n  after: 2", "`after` does not go with `reach`"),
        ("invariant: a <= 0\n  from: delta(a) <= 0", "not supported here"),
        ("invariant: w <= 0", "is a disturbance"),
        ("invariant: slope(p, a) <= 0", "not supported here"),
        ("invariant: a <= 0\n  when: b <= 1", "`when` does not go with `invariant`"),
        ("invariant: a <= 0\n  depth: 3", "`depth` needs `from`"),
        ("reach: a <= 0", "needs `within`"),
        ("reach: a <= 0\n  steps: 3", "`steps` does not go with `reach`"),
        ("always: a <= 0\n  steps: 2.5", "whole number"),
        ("always: a <= 0\n  steps: 1e9", "from 0 to 10,000"),
        ("from: a <= 0\n  within: 3", "'reach' is missing"),
        ("form: a <= 0\n  invariant: a <= 0", "did you mean 'from'"),
    ],
)
def test_a_bad_property_is_refused_with_its_place(write_spec, claim, message):
    with pytest.raises(BadInputError, match=message) as refusal:
        load_spec(write_spec(f"{PLANT}properties:\n- {claim}"))
    assert refusal.value.line in (10, 11)


@pytest.mark.parametrize(
    ("text", "head", "message"),
    [
        ("plant: {next: {a: a + c}}", HEAD, "unknown name 'c'"),
        ("plant: {next: {a: a <= 1}}", HEAD, "a number is needed"),
        ("plant: {disturbances: {p: [0, 1]}, next: {a: p}}", HEAD, "already declared"),
        ("plant: {disturbances: {w: [0, 1]}, next: {w: p}}", HEAD, "not an input or a state"),
        ("plant: {rates: {a: p}}", HEAD, "go together"),
        ("plant: {rates: {a: p}, period: 0}", HEAD, "greater than 0"),
        ("plant: {rates: {a: p}, next: {a: q}, period: 1}", HEAD, "a rate and a next value"),
        ("plant: {rates: {b: 1}, period: 1}", CHOICE, "discrete, so it has no rate"),
        ("plant: {states: {s: [0, 1]}, observe: {c: s}}", HEAD, "not an input of the policy"),
        ("plant: {states: {s: [0, 1]}, observe: {a: s + p}}", HEAD, "cannot be observed"),
        ("plant: {states: {s: [0, 1]}, observe: {a: s}, next: {a: p}}", HEAD, "computed from other values"),
        ("plant: {states: {s: [0, 1]}, observe: {a: s}, delay: {a: 1}}", HEAD, "delay those instead"),
        ("plant: {next: {a: p}, delay: {c: 1}}", HEAD, "not an input or an output"),
        ("plant: {next: {a: p}, delay: {p: 101}}", HEAD, "at most 100 steps"),
        ("properties: ['slope(m, a) <= 0']", CHOICE, "discrete choice, so it has no slope"),
        ("properties: [{perturb: {b: 1}, then: delta(m) <= 0}]", CHOICE, "b is discrete"),
    ],
)
def test_a_bad_plant_or_discrete_value_is_refused(write_spec, text, head, message):
    with pytest.raises(BadInputError, match=message):
        load_spec(write_spec(text, head))
