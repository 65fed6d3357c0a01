import json
import math

import numpy as np
import pytest
from hypothesis import given, settings

from tests.regions.examples import cube, problem, random_chain, seeds
from verifier.regions import export
from verifier.regions.export import FORMATS, TreeExport, as_dot, as_json, as_text, leaf_bytes
from verifier.regions.tokens import Tokens
from verifier.regions.tree import build_tree
from verifier.runtime.budget import Budget


def written(method, values):
    table = Tokens()
    return table.text(table.lines(len(values), method(table, np.array(values)), " ")).decode().split()


def test_numbers_read_back_as_those_that_python_writes():
    random = np.random.default_rng(0)
    anything = random.integers(0, 0x7FF << 52, 20_000).view(float)
    powers = np.array([*(2.0**k for k in range(-1074, 1024)), *(float(f"1e{k}") for k in range(-323, 309))])
    usual = [
        *random.normal(size=20_000),
        *random.normal(size=5000).round(3),
        *random.normal(size=5000).astype("f4"),
    ]
    edges = [0.0, 1234567895.0, 1234567885.0, 999999999.5, 0.00009999999996, math.inf, -math.inf, math.nan]
    usual = [*map(float, usual), *edges, *map(float, range(-50, 2000, 10))]
    values = [*usual, *np.concatenate([anything, -powers, *np.nextafter(powers, [[0], [math.inf]])]).tolist()]
    ties = (random.integers(10**8, 10**9, 5000) + 0.5) * 10.0 ** random.integers(-24, 3, 5000)
    values += [
        *ties.tolist(),
        *(random.normal(size=20_000) * 10.0 ** random.integers(-16, 11, 20_000)).tolist(),
    ]
    brief, expected = (
        written(Tokens.nine_digits, values),
        [f"{value:.9g}" for value in values],
    )
    assert np.array_equal(np.array(brief, float), np.array(expected, float), equal_nan=True)
    # Only the notation of very small numbers may differ.
    assert all(text == other for text, other in zip(brief, expected, strict=True) if "e-" not in other)
    full = written(Tokens.numbers, values)
    assert np.array_equal(np.array(full, float), values, equal_nan=True)
    same = [text == repr(value) for text, value in zip(full, usual, strict=False)]
    # Of two last digits that are equally near, either will do.
    assert np.mean(same) > 0.999
    assert written(Tokens.numbers, [-0.0]) == ["0.0"]
    assert written(Tokens.numbers, [True, False]) == ["true", "false"]
    assert written(Tokens.numbers, [-1, 2**62]) == ["-1", str(2**62)]


@settings(max_examples=20)
@given(seeds)
def test_the_size_of_batches_changes_no_file(seed):
    tree = build_tree(*problem(seed), Budget(), max_regions=[None, 3][seed % 2])
    names = (
        [f'x{i}"{{}}%, é' for i in range(tree.domain.size)],
        [f"y{i}" for i in range(len(tree.policy.activations))],
    )
    small = [b"".join(write(TreeExport(tree, *names))) for write in FORMATS.values()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(export, "_BATCH_NUMBERS", 40)
        assert [b"".join(write(TreeExport(tree, *names))) for write in FORMATS.values()] == small


@settings(max_examples=60)
@given(seeds)
def test_the_rows_are_the_policys_preactivations(seed):
    tree = build_tree(*problem(seed), Budget())
    names = [f"x{i}" for i in range(tree.domain.size)], [f"y{i}" for i in range(len(tree.policy.activations))]
    nodes = json.loads(b"".join(as_json(TreeExport(tree, *names))))["nodes"]
    assert len(nodes) == len(tree.splits)
    widths = np.append(np.maximum(*np.abs(tree.domain.outer_box)), 1)
    for node, neuron, region in zip(nodes, tree.splits, tree.node_regions, strict=True):
        preactivations = tree.policy.preactivations(tree.pattern(region)[None])[:, 0]
        expected = (
            preactivations[neuron]
            if neuron >= 0
            else preactivations[tree.policy.layers.neuron_count :][: len(names[1])]
        )
        assert node["rule" if neuron >= 0 else "law"] * widths == pytest.approx(expected * widths, abs=1e-9)


def test_rows_longer_than_a_vector_and_odd_names():
    tree = build_tree(random_chain(9, 4, 3, 2), cube(9), Budget())
    named = TreeExport(tree, ['a"\\&_é', *"bcdefghi"], ['y"', "z"])
    laws = [node["law"] for node in json.loads(b"".join(as_json(named)))["nodes"] if "law" in node]
    assert np.array(laws) == pytest.approx(tree.laws())
    assert '*a"\\&_é' in b"".join(as_text(named)).decode()
    assert '*a\\"\\\\&amp;_é' in b"".join(as_dot(named)).decode()
    assert b'\\ny\\" = ' in b"".join(as_dot(named))
    for write in FORMATS.values():
        assert len(b"".join(write(named))) <= tree.regions * leaf_bytes(named.inputs, named.outputs)
