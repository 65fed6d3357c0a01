"""Builds the spec's exact pre-processing (normalisation) and post-processing around the model."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from fractions import Fraction
from typing import TypeVar

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.query.formula import Entry
from verifier.core.query.rewriting import Rewriter
from verifier.core.spec.variables import InputSection, Normalization, OutputSection

Settings = TypeVar("Settings")


def _by_group(
    x: ir.Node,
    settings: Sequence[Settings],
    kind: Callable[[Settings], Hashable],
    process: Callable[[ir.Node, list[Settings]], ir.Node],
) -> ir.Node:
    """Applies each entry's processing. Entries of one kind go together, which keeps the graph small."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for position, setting in enumerate(settings):
        groups[kind(setting)].append(position)
    parts = [process(build.gather([x], group), [settings[i] for i in group]) for group in groups.values()]
    return build.gather(parts, np.argsort(np.concatenate(list(groups.values()))))


def _scale(x: ir.Node, factors: list[Fraction]) -> ir.Node:
    return build.scale(x, factors) if any(factor != 1 for factor in factors) else x


def _shift(x: ir.Node, offsets: list[Fraction]) -> ir.Node:
    return build.add(x, offsets) if any(offsets) else x


def _clip(x: ir.Node, limits: list[tuple[Fraction, Fraction] | None]) -> ir.Node:
    given = [pair for pair in limits if pair]
    return build.clip(x, [low for low, _ in given], [high for _, high in given]) if given else x


def preprocess(x: ir.Node, inputs: Sequence[InputSection]) -> ir.Node:
    """Builds what the model receives from the physical inputs."""
    settings = [section.normalize or Normalization() for section in inputs]
    x = _scale(_shift(x, [-each.mean for each in settings]), [1 / each.std for each in settings])
    return _by_group(x, [each.clip for each in settings], bool, _clip)


def width(output: OutputSection) -> int:
    """Counts the model's numbers that this output takes."""
    return len(output.argmax) if output.argmax else 1


def postprocess(raw: ir.Node, outputs: Sequence[OutputSection]) -> ir.Node:
    """Builds the spec's outputs from the model's: argmax, output activation, scale, offset and clip."""
    if any(output.argmax for output in outputs):
        parts, start = [], 0
        for output in outputs:
            part = build.gather([raw], np.arange(start, start + width(output)))
            parts.append(build.argmax(part, output.argmax) if output.argmax else part)
            start += width(output)
        raw = build.concat(parts)
    return _by_group(raw, outputs, lambda output: (output.squash, bool(output.clip)), _to_physical_units)


def _to_physical_units(x: ir.Node, outputs: list[OutputSection]) -> ir.Node:
    if outputs[0].squash:
        x = build.smooth(x, Activation[outputs[0].squash.upper()])
    x = _shift(_scale(x, [output.scale for output in outputs]), [output.offset for output in outputs])
    return _clip(x, [output.clip for output in outputs])


def discrete_values(entry: Entry) -> tuple[Fraction, ...] | None:
    """Returns the values that an entry can take over the reals, if it is a scaled and shifted argmax."""
    weights, offset = Rewriter(deployed=False).expand([(entry, Fraction(1))])
    match list(weights.items()):
        case [((ir.ArgMax() as node, _), weight)]:
            return tuple(sorted({offset + weight * value for value in node.values.fractions}))
    return None
