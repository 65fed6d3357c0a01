"""Matches a model's inputs and outputs to the grid and to the inverters that it serves."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from verifier.core.grid.grid import Grid
from verifier.core.grid.quantities import names_of
from verifier.core.network.intervals import intervals
from verifier.core.onnx.model import Model
from verifier.core.spec.names import abridge, as_runs, expand_names, suggest
from verifier.runtime.arrays import Floats
from verifier.runtime.errors import BadInputError
from verifier.spec.grid_starter.inverters import Inverter, supplied_buses
from verifier.spec.starter_yaml import statistics_entry

OWN_WORDS = ("vm", "sun", "p_now", "q_now")
"""In `--inputs`, each stands for that quantity of every inverter that the model serves."""
_RESERVED = (*OWN_WORDS, "loading", "load", "sgen", "slack", "p", "q")
"""The stems of the names that the grid and the inverters have."""
_FAR = 1e6
"""An input at which a final tanh or clip is saturated."""


class Policy(NamedTuple):
    model: Model | None
    """None if the user has yet to supply it. It then fits whatever the options say."""
    entry: str
    """As the spec writes it."""


class Wiring(NamedTuple):
    """One entry of the spec's `policies`."""

    model: str
    """As the spec writes it."""
    inputs: list[str]
    unknown: list[str]
    """Those of the inputs that neither the grid nor an inverter gives."""
    normalize: str
    """As the spec writes it. It is empty if there are no statistics."""
    outputs: list[tuple[str, Inverter]]
    """Each is `p` or `q`, and whose it is."""
    is_physical: bool
    """The model scales its outputs to MW and Mvar itself."""


class Wirer(NamedTuple):
    """Wires each model as the options say, and notes what they leave open."""

    grid: Grid
    inverters: Sequence[Inverter]
    spec: Path
    inputs: str | None
    setpoints: Sequence[str]
    """The words of `--outputs`, if it is given."""
    guesses: list[str]

    def wire(self, policy: Policy, served: Sequence[Inverter], statistics: Path | None) -> Wiring:
        model = policy.model
        count = model.network.input.size if model else len(_named(self.inputs or "vm", served))
        normalize, means = self._statistics(statistics, count)
        names = (
            self._guessed_inputs(count, served, means) if self.inputs is None else _named(self.inputs, served)
        )
        if model and len(names) != count:
            problem = f"the model takes {count} input(s), but --inputs gives {len(names)}"
            raise BadInputError(f"{problem} ({abridge(as_runs(names))})", model.path)
        if unlike := _unlike_voltages(names, means):
            self.guesses.append(f"the model reads {abridge(unlike)} in pu, though the mean is far from 1")
        outputs = self._outputs(model, served)
        return Wiring(
            policy.entry,
            names,
            self._unknown(names, outputs),
            normalize,
            outputs,
            self._is_physical(model, outputs),
        )

    def _statistics(self, path: Path | None, count: int) -> tuple[str, list[float]]:
        if path is None:
            self.guesses.append("the model takes pu and MW as they are, with no `normalize`")
            return "", []
        written, entries, guesses = statistics_entry(path, count, self.spec)
        self.guesses.extend(guesses)
        return written, [float(entry.mean) for entry in entries]

    def _guessed_inputs(self, count: int, served: Sequence[Inverter], means: Sequence[float]) -> list[str]:
        """Takes the first usual observation that has the model's count and agrees with the statistics."""
        for words, meaning in self._usual_inputs():
            if len(names := _named(words, served)) == count and not _unlike_voltages(names, means):
                self.guesses.append(f"the model reads {meaning}")
                return names
        example = "`--inputs vm,sun` or `--inputs vm_2..vm_11`"
        problem = f"cannot guess what the model's {count} input(s) are, for {len(served)} inverter(s)"
        raise BadInputError(f"{problem}; name them in their order, as in {example}")

    def _usual_inputs(self) -> Iterator[tuple[str, str]]:
        voltages = {"vm": "the voltage at its inverter's bus"}
        for buses, which in ((supplied_buses(self.grid), "but the slack's "), (sorted(self.grid.buses), "")):
            voltages[",".join(f"vm_{bus}" for bus in buses)] = (
                f"every voltage {which}in the order of the buses"
            )
        for words, meaning in voltages.items():
            yield words, meaning
            yield f"{words},sun", f"{meaning}, then the sunshine in MW"
            yield f"sun,{words}", f"the sunshine in MW, then {meaning}"

    def _unknown(self, names: Sequence[str], outputs: Sequence[tuple[str, Inverter]]) -> list[str]:
        """Returns the names that are the user's own. One that resembles the grid's is taken for a slip."""
        known = {*names_of(self.grid), *_named("sun", self.inverters)}
        known |= {f"{word}_now_{inverter.bus}" for word, inverter in outputs}
        if len({*names}) < len(names):
            raise BadInputError(f"--inputs names {max(names, key=names.count)} twice")
        unknown = [name for name in names if name not in known]
        for name in unknown:
            if name.partition("_")[0].casefold() in _RESERVED:
                why = self.grid.missing.get(name) or suggest(name, sorted(known))
                raise BadInputError(f"--inputs: the grid and its inverters give no {name}: {why}")
        return unknown

    def _outputs(self, model: Model | None, served: Sequence[Inverter]) -> list[tuple[str, Inverter]]:
        count = model.network.output.size if model else 1
        words = self.setpoints or (("q",) if count == len(served) else ("p", "q"))
        if model and count != len(words) * len(served):
            problem = (
                f"the model gives {count} number(s), not {' and '.join(self.setpoints) or 'q, or p and q,'}"
            )
            remedy = "check --inverter and --outputs"
            raise BadInputError(f"{problem} for {len(served)} inverter(s); {remedy}", model.path)
        if not self.setpoints:
            each = " for each inverter in turn" * (len(served) > 1)
            self.guesses.append(f"the model sets {', then '.join(word + each for word in words)}")
        return [(word, inverter) for word in words for inverter in served]

    def _is_physical(self, model: Model | None, outputs: Sequence[tuple[str, Inverter]]) -> bool:
        """Tells from the range of the outputs whether the file has its last steps."""
        ends = _output_ranges(model) if model else np.array([[-np.inf, np.inf]])
        is_physical = np.allclose(ends, [limits(*output) for output in outputs], rtol=0.01, atol=1e-6)
        if is_physical:
            guess = "the model's outputs are in MW and Mvar"
        else:
            guess = "outputs of -1 and 1 stand for each setpoint's limits"
            if not (np.abs(ends) < 1.01).all():
                guess += ", and larger ones are clipped, as in PPO; SAC would need `squash: tanh`"
        self.guesses.extend([guess, "a positive setpoint feeds the grid, so a positive q raises the voltage"])
        return is_physical


def limits(word: str, inverter: Inverter) -> tuple[float, float]:
    return (0, inverter.mw) if word == "p" else (-inverter.mvar, inverter.mvar)


@np.errstate(all="ignore")
def _output_ranges(model: Model) -> Floats:
    network, far = model.network, np.full(model.network.input.size, _FAR)
    return np.transpose(intervals([network.output], (-far, far), deployed=False)[network.output])


def _named(words: str, served: Sequence[Inverter]) -> list[str]:
    try:
        names = expand_names(words)
    except BadInputError as error:
        raise BadInputError(f"--inputs: {error.problem}") from None
    return [
        name
        for word in names
        for name in ([f"{word}_{i.bus}" for i in served] if word in OWN_WORDS else [word])
    ]


def _unlike_voltages(names: Sequence[str], means: Sequence[float]) -> list[str]:
    pairs = zip(names, means, strict=False)
    return [name for name, mean in pairs if name.startswith("vm_") and not 0.85 <= mean <= 1.15]
