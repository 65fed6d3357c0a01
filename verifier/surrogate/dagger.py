"""Distils with DAgger (Ross, Gordon and Bagnell, 2011): the teacher labels the states that the tree visits.

As in VIPER (Bastani, Pu and Solar-Lezama, 2018), the student is a tree, but states are not weighted by value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from verifier.core.network.tree import Tree
from verifier.core.spec.load import PathLike
from verifier.core.spec.spec import Spec
from verifier.runtime.arrays import Floats
from verifier.runtime.errors import BadInputError
from verifier.spec.load import as_spec
from verifier.surrogate.actions import argmax_of
from verifier.surrogate.teacher import query_teacher
from verifier.surrogate.training import Recipe, train_tree


class Environment(Protocol):
    """The part of Gymnasium's interface that is used."""

    def reset(self, *, seed: int | None = None) -> tuple[Any, Any]: ...

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Any]: ...


@dataclass(frozen=True, eq=False)
class DaggerResult:
    """What `dagger` returns."""

    tree: Tree
    """Of all rounds' trees, the one with the highest mean return."""
    points: Floats
    """Every state that was visited, [points, inputs]."""
    returns: tuple[float, ...]
    """The mean return of an episode under each round's tree."""
    teacher_return: float


def dagger(
    spec: Spec | PathLike,
    environment: Environment,
    recipe: Recipe,
    *,
    rounds: int = 5,
    steps: int = 5000,
    to_inputs: Callable[[Any], ArrayLike] = np.ravel,
    to_action: Callable[[Floats], Any] | None = None,
) -> DaggerResult:
    """Rolls out the teacher, and then in each round a tree that is trained on all states so far.

    A roll-out has `steps` steps. `to_inputs` turns an observation into the spec's physical inputs, and
    `to_action` the spec's outputs into an action. By default a single discrete output becomes its index
    among the policy's actions, and other outputs become a float32 array.
    """
    if rounds < 1 or steps < 1:
        raise BadInputError(f"rounds and steps must be 1 or more, not {rounds} and {steps}")
    loaded = as_spec(spec)
    act = to_action or _default_action(loaded)

    def roll_out(policy: Callable[[Floats], Floats], seed: int) -> tuple[Floats, float]:
        points, returns, running = np.empty((steps, len(loaded.inputs))), list[float](), 0.0
        observation, _ = environment.reset(seed=seed)
        for step in range(steps):
            inputs = np.asarray(to_inputs(observation), np.float64)
            if inputs.shape != points.shape[1:]:
                problem = f"the spec has {points.shape[1]} input(s), not {inputs.shape}"
                raise BadInputError(f"{problem}; pass `to_inputs` to convert the observations")
            points[step] = inputs
            observation, reward, terminated, truncated, _ = environment.step(act(policy(inputs)))
            running += float(reward)
            if terminated or truncated:
                returns, running = [*returns, running], 0.0
                observation, _ = environment.reset()
        return points, float(np.mean(returns or [running]))

    points, teacher_return = roll_out(lambda point: query_teacher(loaded, point[None])[0][0], recipe.seed)
    trees, returns = [], []
    for _ in range(rounds):
        trees.append(train_tree(loaded, recipe, points))
        # Every tree meets the same episodes, so that their returns can be compared.
        visited, mean_return = roll_out(trees[-1], recipe.seed + 1)
        points = np.concatenate([points, visited])
        returns.append(mean_return)
    best = max(range(rounds), key=lambda k: (returns[k], k))
    return DaggerResult(trees[best], points, tuple(returns), teacher_return)


def _default_action(spec: Spec) -> Callable[[Floats], Any]:
    argmax = argmax_of(spec, 0) if len(spec.outputs) == 1 else None
    if argmax is None:
        return lambda outputs: outputs.astype(np.float32)
    values = np.array(argmax.actions, float)
    return lambda outputs: int(np.abs(values - outputs[0]).argmin())
