"""The fields of `report.json` that a recheck does not confirm. It confirms every other field.

The report, the recheck's output and docs/audit.md all state this list.
"""

UNCHECKED = {
    "when and how the audit was run": (
        "seconds",
        "properties.seconds",
        "identity.created",
        "identity.command",
        "identity.seed",
        "identity.timeout",
        "identity.decimal",
        "identity.versions",
    ),
    "margins marked “found”, except those of counterexamples": (
        "properties.margin.found",
        "properties.margin.limits",
    ),
    "the remarks beside a verdict": (
        "properties.remarks",
        "properties.counterexample.laws",
        "properties.evidence.missing_because",
    ),
    "what the pictures show": ("properties.picture",),
    "the values that a setpoint was found to reach": (
        "ranges.outputs.reached",
        "ranges.complete",
        "ranges.skipped_because",
    ),
    "the pictures of the setpoint bands, the extremes found in them, and which properties they show": (
        "envelopes.shown.reached",
        "envelopes.shown.properties",
        "envelopes.shown.picture",
        "envelopes.left_out",
        "envelopes.skipped_because",
    ),
    "the control laws and abrupt changes": ("regions",),
    "the simplified rules, with their bounds and results": ("surrogate",),
    "which of several valid proofs and example points was stored (the stored one is checked)": (
        "properties.evidence.proof.lines",
        "properties.evidence.proof.shares",
        "properties.evidence.proof.boxes",
        "properties.evidence.witness.point",
    ),
}

_ON_A_GRID = {
    "the voltages that a bus was found to reach, and the picture of the grid": (
        "voltages.buses.reached",
        "voltages.picture",
        "voltages.skipped_because",
    ),
}


def parts(has_grid: bool) -> dict[str, tuple[str, ...]]:
    return {**UNCHECKED, **(_ON_A_GRID if has_grid else {})}


def fields(has_grid: bool) -> list[str]:
    return [field for part in parts(has_grid).values() for field in part]


FIELDS = fields(has_grid=False)
