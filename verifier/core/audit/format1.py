"""Reads an audit of format 1: its record, and what its properties meant."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from verifier.core.audit import unchecked
from verifier.core.audit.record import FORMAT, REMARKS, File, combined_sha256
from verifier.core.spec.kinds import Perturbation, Slopes
from verifier.core.spec.spec import Kind, Property

ADDED_TO_SCOPE = "model_in_spec", "runtime"
"""These come from the spec once it is loaded."""


class OldMeaning(NamedTuple):
    flag: str
    """The field of the kind that selects it."""
    text: str


OLD_MEANINGS: Mapping[type[Kind], OldMeaning] = {
    Perturbation: OldMeaning(
        "reading_in_domain",
        "`perturb` covers only errors that keep the reading within the ranges and the assumptions",
    ),
    Slopes: OldMeaning(
        "skips_kinks",
        "it leaves out every state on a neuron's kink, even where the policy has a slope, and takes an "
        "output that stands beside a slope without its rounding",
    ),
}


def as_meant(prop: Property) -> Property:
    """Returns the property as this format's writer understood it, or `prop` itself if nothing differs."""
    meaning = OLD_MEANINGS.get(type(prop.kind))
    return replace(prop, kind=replace(prop.kind, **{meaning.flag: True})) if meaning else prop


def migrated(old: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the JSON in the current format. Malformed JSON raises a built-in error."""
    identity, words = old["identity"], shlex.split(old["identity"]["command"])
    model, *weights = map(File.model_validate, [identity["model"], *identity["weights"]])
    decimal = words[words.index("--decimal") + 1] if "--decimal" in words and identity["trace"] else None
    return _adding(old, unchecked=unchecked.FIELDS, voltages=None, envelopes=None) | {
        "format": FORMAT,
        "identity": _adding(identity, decimal=decimal, combined_sha256=combined_sha256(model, weights)),
        "scope": _adding(old["scope"], **dict.fromkeys(ADDED_TO_SCOPE, "")),
        "properties": [*map(_finding, old["properties"])],
        "surrogate": _surrogate(old["surrogate"]),
    }


def _adding(old: Mapping[str, Any], **new: Any) -> dict[str, Any]:
    return dict(**old, **new)


def _renaming(old: Mapping[str, Any], before: str, after: str) -> dict[str, Any]:
    return _adding({key: old[key] for key in old if key != before}, **{after: old[before]})


def _finding(old: Mapping[str, Any]) -> dict[str, Any]:
    """Splits off the remarks, with which its `details` ended."""
    rows = old["details"]
    derived = len(rows) if old["evidence"].get("missing_because") is None else 0
    while old["counterexample"] and derived and rows[derived - 1][0] in REMARKS:
        derived -= 1
    return _adding(old, remarks=rows[derived:]) | {"details": rows[:derived]}


def _surrogate(old: Mapping[str, Any]) -> Mapping[str, Any]:
    if "skipped_because" in old:
        return old
    deviations = [_renaming(deviation, "proved", "bound") for deviation in old["deviations"]]
    return _renaming(old, "proved_disagreement", "disagreement_bounds") | {"deviations": deviations}


def files_among(needed: set[str], listed: Iterable[str]) -> set[str]:
    """Adjusts the needed files: ranges had no certificates, and a failed section could leave its files."""
    left_behind = {"figures/regions.png", "figures/graph.png", "surrogate.json"}.intersection(listed)
    return {name for name in needed if not name.startswith("certificates/range-")} | left_behind
