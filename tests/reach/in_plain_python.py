"""Holds the operations on sets to exact support functions, with the JIT off, which also checks indices."""

import random
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np

from tests.reach.enclosing import check_enclosures
from tests.reach.loops import RandomLoop
from verifier.core.reach.models import new_table
from verifier.core.reach.sets import join, load_inputs, make_room, new_sets
from verifier.core.reach.summaries import cut

ROWS, TIME_COLUMN, WIDTH = 3, 3, 24
exactly = np.vectorize(Fraction, otypes=[object])


def random_sets(rng, generators):
    """Makes two sets of one parameter. Some are flat, and the rows differ widely in size."""
    sets = new_sets(2, ROWS, TIME_COLUMN, WIDTH)
    sets.used[:] = used = TIME_COLUMN + 1 + generators
    rank, sizes = rng.integers(1, ROWS + 1), 10.0 ** rng.integers(-4, 4, (ROWS, 1))
    directions = sizes * rng.normal(size=(ROWS, rank))
    for first in (0, ROWS):
        sets.coefficients[first : first + ROWS, :used] = directions @ rng.normal(size=(rank, used))
        sets.errors[first : first + ROWS] = sizes[:, 0] * rng.choice([0, 0.1])
    sets.coefficients[:, TIME_COLUMN] = 0
    normals = np.linalg.svd(directions)[0].T
    return sets, exactly(np.vstack([normals, -normals, np.eye(ROWS), rng.normal(size=(6, ROWS)) / sizes.T]))


def support(sets, s, directions, known=(1,)):
    """Returns how far the set reaches in each direction, where its first columns multiply known numbers."""
    rows = slice(s * ROWS, (s + 1) * ROWS)
    assert not sets.coefficients[rows, sets.used[s] :].any()
    along = directions @ exactly(sets.coefficients[rows, : sets.used[s]])
    spread = np.abs(along[:, len(known) :]).sum(axis=1) + np.abs(directions) @ exactly(sets.errors[rows])
    return along[:, : len(known)] @ known + spread


def check_making_room(rng):
    sets, directions = random_sets(rng, generators=18)
    before = support(sets, 0, directions, known=(1, -1, 1))
    make_room(sets, 0, ROWS, 8)
    assert sets.used[0] + 8 <= WIDTH
    assert (support(sets, 0, directions, known=(1, -1, 1)) >= before).all()


def check_joining(rng):
    sets, directions = random_sets(rng, generators=rng.integers(3))
    before = np.maximum(support(sets, 0, directions), support(sets, 1, directions))
    join(sets, 0, 1, ROWS)
    assert (support(sets, 0, directions, known=(1, 0, 0)) >= before).all()


def check_cutting(rng):
    """Returns whether the first row was cut. Each kept point must keep its numbers, and gain one."""
    sets, _ = random_sets(rng, generators=1)
    table, side, used = new_table(ROWS, 1, WIDTH), int(rng.choice([-1, 1])), sets.used[0]
    sets.coefficients[0, 0] = -side * rng.uniform() * np.abs(sets.coefficients[0, 1:]).sum()
    load_inputs(table, sets, 0)
    before, errors = exactly(sets.coefficients[:ROWS, :used]), exactly(sets.errors[:ROWS])
    cut(sets, 0, table, 0, side)
    after, gained = exactly(sets.coefficients[:ROWS, : used + 1]), exactly(sets.errors[:ROWS]) - errors
    furthest = np.array([1, *(side * np.sign(before[0, 1:]))])
    centre, far = side * before[0, 0], side * before[0] @ furthest
    for share in (1, max((-errors[0] - centre) / (far - centre), -1)):  # The second is on the switch.
        numbers = np.array([1, *(share * furthest[1:])])
        missing = (before - after[:, :-1]) @ numbers
        number = min(max(missing[0] / after[0, -1], -1), 1) if after[0, -1] else 0
        assert (np.abs(missing - number * after[:, -1]) <= gained).all()
    return sets.used[0] > used


def main(folder):
    rng = np.random.default_rng(0)
    for _ in range(15):
        check_making_room(rng)
        check_joining(rng)
    assert sum(check_cutting(rng) for _ in range(30)) > 15
    for seed, (policy, has_rates, steps) in enumerate(
        [("skip", False, 3), ("argmax", False, 6), ("Relu", True, 1)]
    ):
        rng = random.Random(seed)
        assert (
            check_enclosures(RandomLoop(folder, rng, has_rates, policy, 2, 0.02), rng, steps, runs=1) == steps
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
