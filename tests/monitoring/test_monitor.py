"""Monitors in all three formats, against exact fractions."""

import ctypes
import json
import math
import re
import shutil
import subprocess
from fractions import Fraction as F

import numpy as np
import onnxruntime
import pytest

import verifier
from tests.onnx_models import random_layers, save_dense
from verifier.cli import main
from verifier.outputs.source_code import identifiers

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
INPUTS = {"a": [-1.1, 0.9], "b": [0, 2], "c": [280, 310]}


def write(folder, inputs=INPUTS, **keys):
    save_dense(folder / "policy.onnx", random_layers([3, 1]))
    (folder / "spec.yaml").write_text(json.dumps({"model": "policy.onnx", "inputs": inputs, **keys}), "utf-8")
    return folder / "spec.yaml"


def by_onnx(spec, states):
    session = onnxruntime.InferenceSession(verifier.write_monitor(spec, spec.with_name("m.onnx")))
    return session.run(None, {"state": states})[0]


def by_c(spec, states):
    source = verifier.write_monitor(spec, spec.with_name("m.c"))
    flags = ["-std=c99", "-O2", "-Wall", "-Wextra", "-Werror", "-pedantic", "-shared", "-fPIC", "-o"]
    subprocess.run(["cc", *flags, library := source.with_suffix(".so"), source, "-lm"], check=True)
    function = ctypes.CDLL(str(library)).monitor_m
    return np.array([function(row.ctypes.data_as(ctypes.c_void_p)) == 1 for row in states])


def by_structured_text(spec, states):
    """Translates the few forms that the block has to Python, and runs that."""
    text = re.sub(r"\(\*.*?\*\)", "", verifier.write_monitor(spec, spec.with_name("m.st")).read_text("utf-8"))
    head, _, body = text.rpartition("END_VAR\n")
    tables = re.findall(r"(\w+) : ARRAY.*? := (\[.*?\]);", head, re.DOTALL)
    program = "".join(f"    {name} = {values}\n" for name, values in tables) + body
    for old, new in [
        (r"L?REAL#|END_\w+;?|;", ""),
        (r" = (?=[-\d])", " == "),
        (":=", "="),
        (r"IF (.*) THEN", r"if \1:"),
        (r"FOR row = 0 TO (\d+) DO", r"for row in range(\1 + 1):"),
        (r"\b(AND|OR|ABS|MIN|MAX|TRUE|FALSE)\b", lambda m: m[0].title() if "E" in m[0] else m[0].lower()),
    ]:
        program = re.sub(old, new, program)
    names = {"REAL_TO_LREAL": float, "LN": np.log, "LIMIT": lambda low, x, high: min(max(x, low), high)}
    names |= {name: getattr(np, name.lower()) for name in ("SQRT", "EXP", "SIN", "COS")}
    inputs = ", ".join(re.findall(r"(\w+) : REAL;", head))
    exec(f"def monitor({inputs}):\n{program}\n    return inside", names)
    with np.errstate(invalid="ignore"):
        return np.array([names["monitor"](*row) for row in states.tolist()])


@pytest.fixture(params=[by_onnx, pytest.param(by_c, marks=needs_compiler), by_structured_text])
def run(request):
    return request.param


def in_ranges(a, b, c):
    return F("-1.1") <= a <= F("0.9") and 0 <= b <= 2 and 280 <= c <= 310


def around_borders(is_inside, count=60):
    """Random float32 states, and those on both sides of a border that bisection finds between them."""
    random = np.random.default_rng(0)
    states = random.uniform([-1.3, -0.2, 278], [1.1, 2.2, 312], (12 * count, 3)).astype(np.float32)
    flags = exactly(is_inside, states)
    found = [*states[: 3 * count]]
    for inner, outer in zip(states[flags][:count], states[~flags], strict=False):
        for _ in range(40):
            middle = (inner + outer) / 2
            inner, outer = (middle, outer) if exactly(is_inside, [middle])[0] else (inner, middle)
        found += [inner, outer]
    return np.array(found)


def exactly(is_inside, states):
    return np.array([is_inside(*map(F, row.tolist())) for row in states])


ASSUMPTIONS = {
    "a + b/3 <= 0.7": lambda a, b, c: a + b / 3 <= F("0.7"),
    "abs(a - b) < 0.5 or c > 300.1 and a < b": lambda a, b, c: abs(a - b) < 0.5 or (c > F("300.1") and a < b),
    "max(a*b, (c - 295)**2/300) <= 0.3": lambda a, b, c: max(a * b, (c - 295) ** 2 / 300) <= F("0.3"),
    "b <= (1 if a > 0 else 300/c + a**3)": lambda a, b, c: b <= (1 if a > 0 else 300 / c + a**3),
    "max(sqrt(a), 0.2) <= b": lambda a, b, c: a >= 0 and b >= F("0.2") and a <= b * b,
    "b >= interp(a, [-1, 0, 0.5], [1, 0.2, 0.7])": lambda a, b, c: (
        b >= min(1, F("0.2") - F("0.8") * a) if a < 0 else b >= min(F("0.7"), F("0.2") + a)
    ),
    "sin(a) + tanh(b) - exp(a)*log(c)/9 >= 0": lambda a, b, c: (
        math.sin(a) + math.tanh(b) - math.exp(a) * math.log(c) / 9 >= 0
    ),
}


@pytest.mark.parametrize("assumption", ASSUMPTIONS)
def test_no_state_outside_passes_and_few_inside_fail_even_at_the_borders(tmp_path, run, assumption):
    def is_inside(*state):
        return in_ranges(*state) and ASSUMPTIONS[assumption](*state)

    states = around_borders(is_inside, 20)
    said, truth = run(write(tmp_path, assume=assumption), states), exactly(is_inside, states)
    assert not (said & ~truth).any()
    assert np.array_equal(said[:60], truth[:60])
    assert said.sum() >= 0.9 * truth.sum() or "sqrt" in assumption


def test_nan_infinity_and_the_next_float_are_outside(tmp_path, run):
    inside = [0.5, 0, 310]
    others = [
        [np.nan, np.inf, -np.inf, -1.1],
        [np.nan, np.inf, -1e-45],
        [np.nan, np.nextafter(np.float32(310), 400)],
    ]
    states = [[*inside[:i], value, *inside[i + 1 :]] for i, values in enumerate(others) for value in values]
    said = run(
        write(tmp_path, assume="b <= 1 or max(a, c/300) >= 2"), np.array([inside, *states], np.float32)
    )
    assert said.tolist() == [True] + [False] * len(states)


def test_discrete_values_and_sums_that_are_exact_pass_on_the_border(tmp_path, run):
    inputs = {"mode": {"values": [0, 0.1, 1]}, "low": [280, 310], "high": [280, 310]}
    spec = write(tmp_path, inputs, assume=["low + 1 <= high", "mode <= 0.1 or high - low > 5"])
    states = {
        (0.1, 290, 291): True,
        (0, 290.00003, 291): False,
        (0.05, 290, 300): False,
        (1, 290, 295): False,
        (1, 290, 295.00003): True,
    }
    assert run(spec, np.array([*states], np.float32)).tolist() == [*states.values()]


TENTHS = [F(0), F("0.1"), F("0.2")]
ON_TENTHS = {
    "a + b > 0.3": lambda a, b, c: a + b > F("0.3"),
    "a + b <= 0.3": lambda a, b, c: a + b <= F("0.3"),
    "abs(a) > 0.1 or c > 0.1 or b >= 0.1000000001": lambda a, b, c: a > F("0.1") or b > F("0.1"),
    "a*b + c > 0.12": lambda a, b, c: a * b + c > F("0.12"),
}


@pytest.mark.parametrize("assumption", ON_TENTHS)
def test_assumptions_read_discrete_and_fixed_values_as_written_not_their_float32(tmp_path, run, assumption):
    inputs = {"a": {"values": [0, 0.1, 0.2]}, "b": {"values": [0, 0.1, 0.2]}, "c": [0.1, 0.1]}
    states = [(a, b, F("0.1")) for a in TENTHS for b in TENTHS]
    said = run(write(tmp_path, inputs, assume=assumption), np.array(states, np.float32))
    assert said.tolist() == [ON_TENTHS[assumption](*state) for state in states]


def test_such_a_value_may_multiply_a_continuous_input(tmp_path, run):
    spec = write(tmp_path, {**INPUTS, "a": {"values": [0, 0.1]}}, assume="a*c > 29 + b")
    states = np.float32([[0.1, 0, 290], [0.1, 0, 290.001], [0.1, 1, 299], [0, 0, 310]])
    assert run(spec, states).tolist() == [False, True, False, False]


def test_too_many_combinations_of_such_values_are_refused(tmp_path):
    inputs = {name: {"values": [k / 10 for k in range(11)]} for name in "abc"}
    with pytest.raises(verifier.BadInputError, match="1,000 combinations"):
        verifier.write_monitor(write(tmp_path, inputs, assume="a + b + c <= 1"), tmp_path / "m.c")


def test_near_a_trace(tmp_path, run):
    rows = [("-0.5", "0.25"), ("0.1", "1.7"), ("0.85", "1"), ("0.1", "1.7")]
    (tmp_path / "log.csv").write_text("a,b\n" + "".join(f"{a},{b}\n" for a, b in rows))

    def is_inside(a, b, c):
        return in_ranges(a, b, c) and any(
            abs(a - F(x)) <= F("0.3") and abs(b - F(y)) <= 0.25 for x, y in rows
        )

    states = np.vstack([around_borders(is_inside, 30), np.float32([[-0.5, 0.5, 290], [-0.5, 0, 290]])])
    spec = write(tmp_path, near={"trace": "log.csv", "within": {"a": 0.3, "b": 0.25}})
    assert np.array_equal(run(spec, states), exactly(is_inside, states))


@pytest.mark.parametrize(
    ("assumption", "message"), [("y0 <= 1", "needs a model"), ("a/b <= 1", "cannot bound the rounding")]
)
def test_what_cannot_be_watched_is_refused(tmp_path, assumption, message):
    with pytest.raises(verifier.BadInputError, match=message):
        verifier.write_monitor(write(tmp_path, assume=assumption), tmp_path / "m.c")


def test_the_command_replaces_only_monitors(tmp_path, capsys):
    spec, paths = write(tmp_path), [str(tmp_path / f"m.{ending}") for ending in ("onnx", "c", "st")]
    for _ in range(2):
        assert main(["monitor", str(spec), "--json", *(word for path in paths for word in ("-o", path))]) == 0
        assert json.loads(capsys.readouterr().out)["saved_to"] == paths
    (tmp_path / "mine.c").write_text("int main;")
    assert main(["monitor", str(spec), "-o", str(tmp_path / "new.c"), "-o", str(tmp_path / "mine.c")]) == 2
    assert not (tmp_path / "new.c").exists()


def test_names_outside_ascii_stay_apart_and_are_no_keywords():
    assert identifiers("in", ["θ", "速度", "Δp", "größe", "λ_1"]) == [
        *("in_theta", "in_u901F_u5EA6", "in_Delta_p", "in_gro_u00DF_e", "in_lambda_1")
    ]
    assert identifiers("in", ["_"]) == ["in0"]
    assert identifiers("in", ["θ", "theta"]) == ["in0_theta", "in1_theta"]
