"""Expressions as the report writes them."""

import pytest

from verifier.audit.formulas import readable

UNITS = {"v": "pu", "q": "Mvar", "abs(q)": "Mvar", "slope(q, v)": "Mvar/pu", "Δp": "N*m"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.98<=v<=1.02 and abs(q) <= 0.4", "0.98 ≤ v ≤ 1.02 pu and |q| ≤ 0.4 Mvar"),
        ("0.94 <= v", "0.94 pu ≤ v"),
        ("-60 <= slope(q, v) <= 0", "-60 ≤ gain of q on v ≤ 0 Mvar/pu"),
        ("delta(q)**2 + p**2 != (p + q)**2", "(change in q)^2 + p² ≠ (p + q)^2"),
        ("Δp == -1/3 or not (v > q)", "Δp = -1/3 N*m or not (v > q)"),
        ("max(v_1..v_9) < 2*(p - 1)", "max(v_1..v_9) < 2 \N{MULTIPLICATION SIGN} (p - 1)"),
        ("no (expression", "no (expression"),
    ],
)
def test_signs_and_units(text, expected):
    assert readable(text, lambda quantity: UNITS.get(quantity, "")) == expected


def test_each_distinct_curve_is_named_once():
    curves = []
    text = "interp(v, [0, 1], [2, -3]) <= interp(abs(q), [0, 1], [2, -3]) + interp(v, [4, 5], [6, 7])"
    assert readable(text, curves=curves) == "curve(v) ≤ curve(|q|) + curve2(v)"
    assert curves == ["(0, 2), (1, -3)", "(4, 6), (5, 7)"]


def test_a_long_condition_has_a_line_for_each_part():
    parts = [f"(load_{k} > 1 or sgen_{k} > 1)" for k in range(4)]
    assert readable(" and ".join(parts)) == "\nand ".join(parts)
