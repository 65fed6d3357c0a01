"""Compiles the kernels that a VNN-LIB query may need, so that a timed run finds them in the cache."""

from fractions import Fraction

import numpy as np

from verifier.core.network import build
from verifier.core.network.ir import Input
from verifier.core.query.domain import Domain, Halfspace
from verifier.core.query.formula import TRUE, positive
from verifier.prover.branching.exact_fallback import search_exactly
from verifier.prover.branching.task_runner import TaskRunner, whole_tree
from verifier.prover.margins import MarginObjective
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.budget import Budget


def compile_kernels() -> None:
    """Runs each kernel on a tiny problem. A kernel's machine code does not depend on the network."""
    one, feed, budget = Fraction(1), Input(size=2), Budget.start(jobs=1)
    hidden = build.relu(build.linear(feed, [[1.0, 1.0], [1.0, -1.0], [-1.0, 0.5]]))
    goal = positive({(build.linear(hidden, [[1.0, -1.0, 1.0]]), 0): one}, -one / 2, strict=True)
    domain = Domain((-one, -one), (one, one), (Halfspace((one, one), one),))
    objective = MarginObjective(feed, WitnessChecker(domain, goal, TRUE, deployed=False), budget.seed)
    objective.maximise(np.zeros((1, 2)).tolist(), budget)
    runner = TaskRunner(objective.problem)
    runner.start_task(whole_tree(objective.problem))
    runner.advance(1)
    runner.split_off(runner.depth)
    search_exactly(runner, 0, budget, "lp")
