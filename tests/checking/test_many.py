"""Many easy properties, shared out among processes."""

import time
from dataclasses import replace
from fractions import Fraction

import pytest

import verifier
from tests.spec_files import HEAD
from verifier.checking import check as checking
from verifier.runtime.budget import Shortage

LIMITS = [Fraction(number, 20) for number in range(1, 41)]


def test_another_process_reaches_the_same_verdicts_on_the_narrowed_spec(write_spec, monkeypatch):
    """The model's p is abs(a), so on the narrowed range its largest value is one half."""
    claims = "".join(f"- p <= {float(limit)}\n" for limit in LIMITS)
    path = write_spec(f"properties:\n{claims}", head=HEAD + "arithmetic: real\n")
    spec = verifier.load_spec(path).narrow({"a": (-0.5, 0.25)})
    alone = verifier.check(spec, jobs=1)
    path.unlink()
    own_turns, taken = [], []

    class Patient(checking.ProcessPool):
        def result(self, task):
            """Leaves the first task to the other process, however long that takes to start."""
            deadline = time.monotonic() + 120
            while not taken and not task.future.done() and time.monotonic() < deadline:
                time.sleep(0.01)
            taken.append(task.future.done())
            return super().result(task)

    attempt = checking.PropertyCheck.attempt
    monkeypatch.setattr(
        checking.PropertyCheck, "attempt", lambda *given: own_turns.append(given) or attempt(*given)
    )
    monkeypatch.setattr(checking, "ProcessPool", Patient)
    together = verifier.check(spec, jobs=2)
    assert taken[0]
    assert len(own_turns) < len(LIMITS)
    assert [own.verdict for own in together.properties] == [
        "holds" if limit >= Fraction(1, 2) else "violated" for limit in LIMITS
    ]
    for first, second in zip(alone.properties, together.properties, strict=True):
        assert replace(first, seconds=0) == replace(second, seconds=0)


def test_without_time_every_property_is_unknown_and_says_why(write_spec):
    claims = "".join(f"- p + q <= {float(limit)}\n" for limit in LIMITS)
    result = verifier.check(write_spec(f"properties:\n{claims}"), jobs=2, timeout=0)
    undecided = [own for own in result.properties if own.verdict == "unknown"]
    assert undecided
    assert {own.cut_short_by for own in undecided} == {Shortage.TIME}


def test_properties_that_differ_in_their_numbers_are_proved_together(write_spec, monkeypatch):
    """p is abs(a). Some limits are too low, one only at a strict tie, and the last ranges are empty."""
    cases = [(Fraction(k, 100), Fraction(k + 2 + k % 3, 100) if k < 20 else 2) for k in range(105)]
    cases += [(Fraction(1, 2), Fraction(51, 100)), (Fraction(7, 10), Fraction(1, 10))]
    claims = [
        f"- {{when: {float(a)} <= a <= {float(a + Fraction(1, 100))}, then: p < {float(p)}}}"
        for a, p in cases
    ]
    path = write_spec("properties:\n" + "\n".join(claims), head=HEAD + "arithmetic: real\n")
    alone, attempt = set(), checking.PropertyCheck.attempt
    monkeypatch.setattr(
        checking.PropertyCheck, "attempt", lambda own, share: alone.add(own) or attempt(own, share)
    )
    monkeypatch.setattr("verifier.checking.families._SECONDS_PER_MEMBER", 10)
    for (a, limit), result in zip(cases, verifier.check(path, jobs=1).properties, strict=True):
        least = limit - min(a + Fraction(1, 100), 1)
        assert result.verdict == ("vacuous" if a > 1 else "holds" if least > 0 else "violated")
        assert result.verdict != "holds" or least - 1e-9 <= result.margin <= limit - a + 1e-9
    assert len(alone) < 0.7 * len(cases)


def test_one_counterexample_serves_the_properties_that_it_clearly_breaks(write_spec, monkeypatch):
    """p is abs(a), so each is worst at its range's upper end. The last ranges end far from the others."""
    cases = [(Fraction(8000 + k, 10_000), Fraction(k, 130)) for k in range(110)]
    cases += [(Fraction(k, 10), Fraction(k, 20)) for k in range(1, 5)]
    claims = [f"- {{when: 0 <= a <= {float(a)}, then: p <= {float(p):.4f}}}" for a, p in cases]
    path = write_spec("properties:\n" + "\n".join(claims))
    alone, attempt = set(), checking.PropertyCheck.attempt
    monkeypatch.setattr(
        checking.PropertyCheck, "attempt", lambda own, share: alone.add(own) or attempt(own, share)
    )
    monkeypatch.setattr("verifier.checking.families._SECONDS_PER_MEMBER", 10)
    for (a, limit), result in zip(cases, verifier.check(path, jobs=1).properties, strict=True):
        assert result.verdict == ("violated" if a > limit else "holds")
        assert result.margin == pytest.approx(limit - a, abs=0.01)  # Its decimals are shortened.
        if found := result.counterexample:
            assert limit < found.exact_inputs["a"] <= a
            assert found.replays
            assert found.laws
    assert len(alone) < 20
