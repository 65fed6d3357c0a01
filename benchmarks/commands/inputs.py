"""Seeded models, and the specs, queries and traces that go with them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from tests.onnx_models import random_layers, save_dense

ACTIONS = 3
RADII = {"narrow": 0.1, "close": 0.02, "tiny": 0.001}
SAMPLES = 2000


@dataclass(frozen=True)
class Claim:
    """Within the box, the output is at most `limit`."""

    lower: np.ndarray
    upper: np.ndarray
    limit: float


class Policy:
    """`d4_32x32` has four inputs in [-1, 1] and two hidden layers of 32.

    Further words change it: `tanh`, `unbiased`, `argmax`, and `narrow`, `close` or `tiny` for smaller ranges.
    """

    def __init__(self, description, folder, seed):
        shape, *self.traits = description.split()
        inputs, hidden = shape[1:].split("_")
        self.folder, self.seed, self.inputs = Path(folder), seed, int(inputs)
        self.radius = next((RADII[trait] for trait in self.traits if trait in RADII), 1.0)
        self.names = [f"x{i}" for i in range(self.inputs)]
        sizes = [self.inputs, *map(int, hidden.split("x")), ACTIONS if "argmax" in self.traits else 1]
        # Each bias shrinks, and each weight grows, so that a deep network's units still switch.
        self.layers = [
            (_stored(weights * np.sqrt(2)), _stored(bias * (0 if "unbiased" in self.traits else 0.6)))
            for weights, bias in random_layers(sizes, seed)
        ]
        if "argmax" in self.traits:  # Centred scores, so that every action is taken somewhere.
            weights, bias = self.layers[-1]
            self.layers[-1] = weights, _stored(bias - self.scores(self.points(SAMPLES)).mean(axis=0))

    @property
    def parameters(self):
        return sum(weights.size + bias.size for weights, bias in self.layers)

    @property
    def is_plain(self):
        """Whether the yardsticks can read it."""
        return not {"tanh", "argmax"} & {*self.traits}

    @cached_property
    def model(self):
        activation, final = "Tanh" if "tanh" in self.traits else "Relu", "argmax" in self.traits and "ArgMax"
        return save_dense(self.folder / "policy.onnx", self.layers, activation, final=final)

    def points(self, count):
        return np.random.default_rng(self.seed).uniform(-self.radius, self.radius, (count, self.inputs))

    def scores(self, values):
        for weights, bias in self.layers[:-1]:
            values = values @ weights.T + bias
            values = np.tanh(values) if "tanh" in self.traits else np.maximum(values, 0)
        return values @ self.layers[-1][0].T + self.layers[-1][1]

    def claims(self, count, margin=0.25, violated_every=5):
        """Each narrows two inputs. Its limit lies `margin` of the sampled range above the highest sample.

        Some lie that far below it instead, and so are violated.
        """
        random, claims = np.random.default_rng(self.seed + 1), []
        shares = np.clip(random.uniform(-0.2, 1.2, (SAMPLES, self.inputs)), 0, 1)
        for number in range(1, count + 1):
            lower, upper = np.full(self.inputs, -self.radius), np.full(self.inputs, self.radius)
            for i in random.choice(self.inputs, 2, replace=False):
                lower[i] = round(random.uniform(-1, 0), 2) * self.radius
                upper[i] = lower[i] + self.radius
            scores = self.scores(lower + shares * (upper - lower))
            is_violated = number % violated_every == 0
            if "argmax" in self.traits:
                limit = scores.argmax(axis=1).max() - is_violated
            else:
                limit = scores.max() + max(np.ptp(scores), 0.01) * (-margin if is_violated else margin)
            claims.append(Claim(lower.round(6), upper.round(6), round(float(limit), 6)))
        return claims

    @property
    def header(self):
        """A spec's model, inputs and outputs."""
        ranges = "".join(f"  {name}: [{-self.radius}, {self.radius}]\n" for name in self.names)
        return f"model: {self.model.name}\ninputs:\n{ranges}outputs: [y]\n"

    def write_spec(self, claims=()):
        text = self.header + "properties:\n" * bool(claims)
        for number, claim in enumerate(claims):
            sides = zip(claim.lower, self.names, claim.upper, strict=True)
            narrowed = [f"{a:f} <= {name} <= {b:f}" for a, name, b in sides if b - a < 1.5 * self.radius]
            text += f"  - name: limit {number}\n    when: {' and '.join(narrowed)}\n"
            text += f"    then: y <= {claim.limit:f}\n"
        return self.write("spec.yaml", text)

    def write_query(self, claim, number=0):
        """In VNN-LIB 1.0."""
        names = [f"X_{i}" for i in range(self.inputs)]
        declared = "".join(f"(declare-const {name} Real)\n" for name in [*names, "Y_0"])
        return self.write(f"query{number}.vnnlib", declared + _assertions(claim, names, "Y_0"))

    def write_typed_query(self, claim):
        """In VNN-LIB 2.0."""
        tensors = f"(declare-input X float32 [1,{self.inputs}]) (declare-output Y float32 [1,1])"
        asserted = _assertions(claim, [f"X[0,{i}]" for i in range(self.inputs)], "Y[0,0]")
        return self.write(
            "typed.vnnlib", f"(vnnlib-version <2.0>)\n(declare-network policy {tensors})\n{asserted}"
        )

    def states(self, rows):
        """Each input swings at a pace of its own."""
        paces = np.random.default_rng(self.seed).uniform(0.005, 0.02, self.inputs)
        return 0.9 * self.radius * np.sin(np.arange(rows)[:, None] * paces)

    def write_trace(self, rows):
        path = self.folder / "trace.csv"
        np.savetxt(path, self.states(rows), "%.6f", ",", header=",".join(self.names), comments="")
        return path

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name


def _stored(values):
    return values.astype(np.float32).astype(np.float64)


def _assertions(claim, inputs, output):
    sides = zip(claim.lower, inputs, claim.upper, strict=True)
    box = "".join(f"(assert (>= {name} {a:f}))\n(assert (<= {name} {b:f}))\n" for a, name, b in sides)
    return f"{box}(assert (>= {output} {claim.limit:f}))\n"
