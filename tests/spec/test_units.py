"""The units of expressions, and the keys with which a spec describes itself."""

import pickle

import numpy as np
import pytest

import verifier
from tests.dynamics import IDENTITY, write
from verifier.runtime.errors import BadInputError
from verifier.spec.limits import limits_of
from verifier.spec.named_values import names_read, values_of
from verifier.spec.units import unit_of, unit_of_rate

UNITS = {
    "vm_1": "pu",
    "vm_2": "pu",
    "kw": "kW",
    "v": "m/s",
    "t": "s",
    "price": "€/kWh",
    "energy": "kWh",
    "loss": "W/m²K",
    "bare": "",
}


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    path = write(
        tmp_path_factory.mktemp("units"),
        [(np.ones((2, len(UNITS))), [0, 0])],
        inputs={name: {"range": [1, 2], "unit": unit} for name, unit in UNITS.items()},
        outputs={"p": {"unit": "MW"}, "q": {"unit": "Mvar"}},
        define={"s": "sqrt(p**2 + q**2)", "rating": "2*2", "droop": "20*(1 - vm_1)", "ok": "s <= rating"},
        plant={
            "states": {"x": {"range": [0, 1], "unit": "m/s"}},
            "rates": {"x": "-x"},
            "period": 0.1,
            "time_unit": "s",
        },
        properties=[{"then": ["not (0 < p < 3)", "ok", "droop >= q or -1 == q"]}],
    )
    return verifier.load_spec(path)


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("-q + 1", "Mvar"),
        ("p**2 + q**2", "MVA²"),
        ("s", "MVA"),
        ("p*p - p**2", "MW²"),
        ("slope(q, vm_1)", "Mvar/pu"),
        ("slope(q, vm_1) * (vm_2 - 1)", "Mvar"),
        ("slope(p, v)", "MW·s/m"),
        ("vm_1 / vm_2", "pu/pu"),
        ("vm_1 / vm_2 * q", "Mvar"),
        ("abs(delta(p))", "MW"),
        ("max(vm_1..vm_2) - min([vm_1, 1])", "pu"),
        ("q - interp(vm_1, [0, 1], [1, 0])", "Mvar"),
        ("q - droop", "Mvar"),
        ("q if p > 0 else 0", "Mvar"),
        ("sign(p) * q", "Mvar"),
        ("v * t", "m"),
        ("v / t", "m/s²"),
        ("t**-1", "1/s"),
        ("price * energy", "€"),
        ("loss**2", "(W/m²K)²"),
        ("p / (t * vm_1)", "MW/(s·pu)"),
    ],
)
def test_units_are_derived(spec, text, unit):
    assert unit_of(spec, text) == unit


@pytest.mark.parametrize(
    "text",
    [
        *("20*(vm_1 - 1)", "1000*p", "p/4", "rating*p", "1/t", "interp(vm_1, [0, 1], [1, 0])", "p*tan(bare)"),
        *("p + q", "p + kw", "p**2 + kw**2", "(p + vm_1) + q", "2*(p + vm_1) + q", "max(p, q)"),
        *("bare*p", "slope(q, bare)", "sqrt(p)", "p**bare", "log(p)"),
    ],
)
def test_there_is_no_unit_where_one_could_be_wrong(spec, text):
    assert unit_of(spec, text) == ""


def test_a_rate_is_per_unit_of_time(spec):
    assert unit_of_rate(spec, "x") == "m/s²"


def test_limits_have_their_quantity_on_the_left(spec):
    limits = limits_of(spec, spec.properties[0])
    assert [(each.text, each.constant, each.unit, each.is_required) for each in limits] == [
        ("p <= 0", 0, "MW", False),
        ("p >= 3", 3, "MW", False),
        ("s <= rating", 4, "MVA", True),
        ("q <= droop", None, "Mvar", False),
        ("q == -1", -1, "Mvar", False),
    ]


def test_values_come_from_named_ones_and_are_nan_where_undefined_or_lacking(spec):
    texts = ["s", "sqrt(q)", "sqrt(q) if q > 0 else 7", "2*slope(q, t)", "1 if t > 0 else 0"]
    values = values_of(spec, texts, {"p": 3, "q": [4, -4], "slope(q, t)": [1, 2]})
    np.testing.assert_allclose(values, [[5, 5], [2, np.nan], [2, 7], [2, 4], [np.nan] * 2])
    assert names_read(spec, "s + pi*delta(t)") == ["delta(t)", "p", "q"]


def test_long_sums_and_chains_of_definitions_need_no_recursion(tmp_path):
    define = {"d0": " + ".join(["u"] * 1500)} | {f"d{k + 1}": f"d{k}" for k in range(1200)}
    loaded = verifier.load_spec(write(tmp_path, IDENTITY, outputs={"u": {"unit": "kW"}}, define=define))
    assert unit_of(loaded, "d1200") == "kW"
    assert pickle.loads(pickle.dumps(loaded.definitions)).expressions["d0"].text == define["d0"]


def test_descriptions_and_requirements_stay_as_typed(write_spec):
    loaded = verifier.load_spec(
        write_spec(
            """\
            description: >
              Two
              lines
            properties:
              - {then: p <= 1, requirement: 4.10, description: <b>no</b>}
              - {then: p <= 2, requirement: [007, GC-1.0]}
            """,
            head="model: policy.onnx\ninputs:\n  a, b: {range: [0, 1], description: read}\n"
            "outputs:\n  p: {argmax: [0, 1], description: set}\n",
        )
    )
    assert loaded.description == "Two lines"
    assert [each.description for each in (*loaded.inputs, *loaded.outputs)] == ["read", "read", "set"]
    assert [(each.requirement, each.description) for each in loaded.properties] == [
        ("4.10", "<b>no</b>"),
        ("007, GC-1.0", ""),
    ]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"period": "15 min"}, "write `period: 15` and `time_unit: min`"),
        ({"period": 15}, "a `time_unit`"),
        ({"time_unit": "min"}, "`time_unit` and `period`"),
    ],
)
def test_the_length_of_a_step_needs_both_keys(tmp_path, keys, message):
    with pytest.raises(BadInputError, match=message):
        verifier.load_spec(write(tmp_path, IDENTITY, plant={"next": {"x": "u"}, **keys}))
