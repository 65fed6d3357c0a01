"""No run of an independent integrator leaves a reachable set, on random plants and policies."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.reach.enclosing import check_enclosures, check_limits
from tests.reach.loops import POLICIES, RandomLoop
from verifier.core.reach.workspace import BROKEN, PROVED

RANDOMS = st.randoms(use_true_random=True)


@pytest.mark.parametrize("has_rates", [False, True])
@pytest.mark.parametrize("policy", POLICIES)
def test_each_run_is_within_the_models_at_its_own_start(tmp_path, policy, has_rates):
    enclosed = []

    @settings(max_examples=2)
    @given(RANDOMS)
    def check(rng):
        loop = RandomLoop(tmp_path, rng, has_rates, policy)
        enclosed.append(check_enclosures(loop, rng, steps=3 if has_rates else 24, runs=3))

    check()
    assert max(enclosed) >= 3


@settings(max_examples=2)
@given(rng=RANDOMS)
def test_coordinates_beyond_the_parameters_are_enclosed_too(tmp_path_factory, rng):
    loop = RandomLoop(tmp_path_factory.mktemp("loop"), rng, False, "Tanh", states=14, radius=1e-3)
    assert check_enclosures(loop, rng, steps=4, runs=3) == 4


@pytest.mark.parametrize("has_rates", [False, True])
def test_limits_next_to_what_a_run_attains_are_never_decided_wrongly(tmp_path, has_rates):
    with_margins = []

    @settings(max_examples=5)
    @given(RANDOMS, st.sampled_from(["Relu", "Tanh"]))
    def check(rng, policy):
        loop = RandomLoop(tmp_path, rng, has_rates, policy, radius=0, is_certain=True)
        with_margins.append(check_limits(loop, rng, steps=3))

    check()
    assert with_margins.count((BROKEN, PROVED)) >= 3
