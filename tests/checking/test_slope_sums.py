"""Sums of slopes as one directional derivative, against the sums of the separate derivatives."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

import verifier
from tests.dynamics import backed, write
from verifier.core.certificate.witness import atom_values
from verifier.core.encodings.slope.one_sided import with_slopes
from verifier.core.encodings.slope.queries import SlopeQueries
from verifier.core.network import ir
from verifier.core.query.formula import atoms, nodes_of
from verifier.strategies.slope import size

CUBE = {name: [-1, 1] for name in "abc"}
SUM = "slope(u, a) - 0.1*slope(u, b) + slope(u, c)/3"


def selects_in(formula):
    return sum(isinstance(node, ir.Select) for node in ir.ancestry(nodes_of(formula)))


@pytest.mark.parametrize("then", [f"-7 <= {SUM} <= 5", f"abs({SUM} + a) + abs(b) <= 5", f"({SUM})**2 <= u"])
def test_one_copy_gives_the_same_values_on_kinks_too(tmp_path, then):
    """The weights are whole numbers, so many of these points lie on kinks."""
    random = np.random.default_rng(0)
    sizes = [(5, 3), (4, 5), (1, 4)]
    layers = [(random.integers(-2, 3, size).tolist(), [0] * size[0]) for size in sizes]
    spec = verifier.load_spec(
        write(tmp_path, layers, inputs=CUBE, properties=[{"then": then}], arithmetic="real")
    )
    queries = SlopeQueries(spec, spec.properties[0])
    merged, separate = queries.off_kinks.then, with_slopes(spec.properties[0].then, queries.slopes)
    assert 3 * selects_in(merged) == selects_in(separate)
    for point in itertools.product([Fraction(-1), Fraction(0), Fraction(1, 2)], repeat=3):
        first, second = (
            [*map(atom_values(nodes_of(each), point, replay=False), atoms(each))]
            for each in (merged, separate)
        )
        assert first == second


@pytest.mark.parametrize(("limit", "verdict"), [(2.81, "holds"), (2.79, "violated")])
def test_a_limit_on_a_sum(tmp_path, limit, verdict):
    """The gradient of relu(2a + 2b + 3c) - relu(a) is at most (2, 2, 3), where a is negative."""
    layers = [([[2, 2, 3], [1, 0, 0]], [0, 0]), ([[1, -1]], [0])]
    path = write(tmp_path, layers, inputs=CUBE, properties=[{"then": f"{SUM} <= {limit}"}])
    assert backed(path).verdict == verdict


@pytest.mark.parametrize(("limit", "verdict"), [(8, "unknown"), (6.5, "violated")])
def test_a_comparison_with_too_many_copies_is_only_sampled(tmp_path, monkeypatch, limit, verdict):
    monkeypatch.setattr(size, "MAX_COPIES", 1)
    monkeypatch.setattr(size, "MAX_COPIED_WEIGHTS", 0)
    layers = [([[2, 2, 3], [1, 0, 0]], [0, 0]), ([[1, -1]], [0])]
    claim = " + ".join(f"abs(slope(u, {name}))" for name in CUBE) + f" <= {limit}"
    [result] = verifier.check(write(tmp_path, layers, inputs=CUBE, properties=[{"then": claim}])).properties
    assert (result.verdict, "too large" in result.reason) == (verdict, verdict == "unknown")
