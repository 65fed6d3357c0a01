"""The content of `report.json`. The other two reports are made from it alone.

The names, docstrings and fields of these classes are the audit's JSON Schema, and so a part of its format.
"""

import hashlib
import json
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any, Final, Literal

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt
from pydantic.json_schema import GenerateJsonSchema

from verifier.core.audit.logged_output import LoggedOutput
from verifier.core.encodings.envelopes import Piece
from verifier.core.encodings.limit_margin import LimitMargin
from verifier.core.encodings.plan import Coordinate, Plan, Record, Witness
from verifier.core.encodings.table import KINDS
from verifier.core.query.query import Arithmetic, Verdict

FORMAT: Final = 2
REMARKS = ("local law", "found by", "why", "what holds", "pandapower")
"""The labels of the rows that may stand beside a replayed counterexample without being derived from it."""

if TYPE_CHECKING:
    KindLabel = str
else:
    KindLabel = Literal[*(kind.label for kind in KINDS)]


class File(Record):
    path: str
    """Within the folder."""
    sha256: str


class Identity(Record):
    created: datetime
    command: str
    seed: int
    timeout: float
    decimal: Literal[".", ","] | None
    """The trace's decimal mark, if it was given."""
    spec: File
    model: File
    weights: list[File]
    """The model's external data."""
    other_models: list[File] = Field(default_factory=list)
    """With several policies: the models besides the first one's, each followed by its external data."""
    combined_sha256: str | None
    """Of the model together with its external data and the other models. Null if there are none."""
    data: list[File] = Field(default_factory=list)
    """The other files that the spec names."""
    trace: File | None
    versions: dict[str, str]

    @property
    def files(self) -> list[File]:
        others = (*self.weights, *self.other_models, *self.data)
        return [file for file in (self.spec, self.model, self.trace, *others) if file]

    @property
    def signed_sha256(self) -> str:
        """It identifies all models, with their weights."""
        return self.combined_sha256 or self.model.sha256

    @property
    def signed_spec_sha256(self) -> str:
        """It identifies the spec with the files that it names, since they change the policy too."""
        return combined_sha256(self.spec, self.data) or self.spec.sha256


def combined_sha256(first: File, others: Sequence[File]) -> str | None:
    """Returns what `sha256sum FIRST OTHERS... | cut -c1-64 | sha256sum` prints."""
    lines = "".join(f"{file.sha256}\n" for file in (first, *others))
    return hashlib.sha256(lines.encode()).hexdigest() if others else None


class Quantity(Record):
    name: str
    unit: str
    values: str
    """Its range, or the values that it can take. Empty for a continuous output."""
    processing: str = ""
    """What the spec does to it on the way into the model, or out of it."""
    description: str = ""


class PolicyScope(Record):
    file: str
    """The audited one's name."""
    model: str
    inputs: list[Quantity]
    outputs: list[str]


class Band(Record):
    """What the report compares the voltages with: the spec's limits at rest, or else those in the file."""

    source: Literal["spec", "file"]
    limits: list[tuple[int, float | None, float | None]]
    """A bus's index, and its lowest and highest voltage in pu."""


class GridScope(Record):
    file: str
    """As the spec names it. Its copy is among `identity.data`."""
    contents: str
    factors: list[Quantity]
    """The voltage of each external grid, and the factor on the power of each load and static generator."""
    injections: list[str]
    band: Band | None
    equipment: list[tuple[str, str, str]] = Field(default=[])
    """The name, place and size of the first branches, loads and generators, as text for the report."""


class PlantScope(Record):
    states: list[Quantity]
    disturbances: list[Quantity]
    next: list[str]
    free: list[str]
    """Those with neither a `next` nor a rate."""
    rates: list[str] = Field(default=[])
    period: str | None = None
    """The length of a step."""
    time_unit: str = ""
    models: list[str] = Field(default=[])
    """What each learnt model computes. Its file is among `identity.data`."""
    delays: list[str] = Field(default=[])
    grid: GridScope | None = None


class Claim(Record):
    name: str
    line: int
    text: str
    kind: KindLabel
    errors: list[str]
    """For a perturbation: the range of each input's error."""
    expects_violation: bool
    held: list[str] = Field(default=[])
    """With `hold`: the free values and disturbances, each of which keeps its first value."""
    description: str = ""
    requirement: str = ""
    """Its number or identifier in the user's own documents."""
    statement: list[tuple[str, str]] = Field(default=[])
    """What it requires and when, as labelled rows of text for the report."""
    units: list[str] = Field(default=[])
    """The distinct units of its limits. One that does not follow from the spec's units is empty."""
    duration: str = ""
    """How long the steps that it counts take."""
    loadings: list[tuple[str, float]] = Field(default=[])
    """Its upper limits in percent on a branch's loading, or on the highest of several."""


class NearScope(Record):
    """The domain has only the states that are within some distances of a row of this trace."""

    trace: str
    """As the spec names it."""
    stored_as: str
    """Its copy, which is among `identity.data`."""
    rows: int
    within: list[Quantity]
    """The distance of each input that has one, as its `values`."""
    free: list[str]
    """The other inputs that vary."""


class Scope(Record):
    """What the spec and the model say. The recheck reads it from them again."""

    name: str
    description: str = ""
    model: str
    model_in_spec: str
    """The file that the spec names. The audited one is `identity.model`, whatever this says."""
    arithmetic: Arithmetic
    runtime: str
    """What the proofs assume to run the model."""
    inputs: list[Quantity]
    """They span the domain. The model reads them, unless there are `readings`."""
    readings: list[Quantity] = Field(default=[])
    """The model's inputs, if the plant's states are among `inputs`. A range here is a limit to be proved."""
    observe: list[str] = Field(default=[])
    """How the readings that are not among `inputs` are computed."""
    outputs: list[Quantity]
    policies: list[PolicyScope] = Field(default=[])
    """Empty if there is only one. With several, `model` and `model_in_spec` are about the first."""
    definitions: list[str] = Field(default=[])
    assumptions: list[str]
    ranges_from_data: list[str] = Field(default=[])
    """The inputs whose ranges the spec marks as taken from data."""
    assumptions_from_data: list[str] = Field(default=[])
    """Those among `assumptions` that it marks so."""
    near: NearScope | None = None
    plant: PlantScope | None
    claims: list[Claim]
    unconfirmed: list[str] = Field(default=[])
    """The guesses that the spec still lists. With any, the audit is a draft."""


class Margin(Record):
    """How far `then` is from failing, in the units of its limits."""

    proved: str | None
    """The certificates show at least this margin everywhere."""
    found: float | None
    """At the worst point that the search met. There may be worse ones. Negative where it fails."""
    limits: list[LimitMargin] = Field(default=[])
    """Those that the counterexample misses, the largest share first. For a `holds`: each limit at the worst
    state that a search met for it, the least margin first. It may be incomplete."""


class Nearness(Record):
    """Sampled: the trace's nearest row to a counterexample."""

    line: int
    distance: float
    """The largest difference in any input, as a share of that input's range."""
    input: str | None = None
    difference: float | None = None
    """That input, and the difference in its unit."""
    failing_rows: int | None
    """Rows in the domain on whose inputs the policy breaks it. Null if it is about more than one point."""
    first_failing_line: int | None = None
    logged_failing_rows: int | None = None
    """Those whose own outputs break it, whatever their rounding. Null too if the trace lacks one of them."""
    first_logged_failing_line: int | None = None


class Picture(Record):
    file: str
    caption: str


class CertificateFile(Record):
    file: str
    proves: str
    leaves: NonNegativeInt


class Evidence(Record):
    proof: Plan | None = None
    certificates: list[CertificateFile] = Field(default=[])
    witness: Witness | None = None
    missing_because: str | None = None
    """Set if the verdict has neither certificates nor a counterexample that can be replayed."""


class PropertyEntry(Record):
    model_config = ConfigDict(title="Finding")

    name: str
    verdict: Verdict
    margin: Margin
    evidence: Evidence
    counterexample: dict[str, Any] | None
    """As in `verifier check --json`."""
    details: list[tuple[str, str]]
    """The counterexample as labelled rows of text."""
    remarks: list[tuple[str, str]]
    """More such rows, which the recheck does not confirm."""
    nearness: Nearness | None
    picture: Picture | None
    seconds: float


class Skipped(Record):
    skipped_because: str


class OutputRange(Record):
    """The output stays between the proved ends, and takes the reached values. Null: none was found.

    The ends of output N are the decimals as written, and have the certificates range-N-low.cert and
    range-N-high.cert.
    """

    output: str
    proved: tuple[float | None, float | None]
    reached: tuple[float | None, float | None]


class Ranges(Record):
    outputs: list[OutputRange]
    complete: bool


class BusRange(Record):
    """In pu. The voltage stays between the proved ends, and takes the reached values. Null: not known."""

    bus: int
    proved: tuple[float | None, float | None]
    reached: tuple[float | None, float | None]


class VoltageProof(Record):
    """The Nth has the certificate voltages-N.cert, which shows that each of its buses keeps its limit."""

    end: Literal["low", "high"]
    limits: list[tuple[int, float]]


class Voltages(Record):
    """Each proved end follows from one of the proofs, or from a certified property with its margin."""

    at_rest: bool
    """The ranges are those over all steady states. Otherwise they are over the whole domain."""
    buses: list[BusRange]
    proofs: list[VoltageProof]
    picture: Picture


class EnvelopeEntry(Record):
    """In every state, `against` lies in some piece, and the output between the lines of each that has it.

    The Nth has the certificate envelope-N-0.cert for the first claim, and envelope-N-K.cert for piece K.
    """

    model_config = ConfigDict(title="Envelope")

    output: str
    against: str
    unit: str
    """That of `against`."""
    given: PositiveInt | None
    """The number of a property. If set, the envelope covers only the states that meet its `when`."""
    is_unbounded: bool
    """`against` has an infinite range. Beyond the pieces, the output is as at the nearest end."""
    pieces: list[Piece]
    reached: tuple[list[tuple[Coordinate, Coordinate]], list[tuple[Coordinate, Coordinate]]]
    """`against` and the output, in the states with the lowest and with the highest output found."""
    properties: list[PositiveInt]
    """The numbers of those whose limits the picture shows."""
    picture: Picture


class LeftOut(Record):
    """Properties whose limits no envelope's picture shows."""

    properties: list[PositiveInt]
    because: str


class Envelopes(Record):
    shown: list[EnvelopeEntry]
    left_out: list[LeftOut]


class TraceSummary(Record):
    rows: int
    skipped_rows: int
    rows_outside: int
    outside: dict[str, int]
    """The rows in which each input is out of range."""
    spans: dict[str, tuple[float, float]] = Field(default={})
    """Each input's lowest and highest value in the rows that lie in the domain."""
    gaps: dict[str, tuple[float, float]] = Field(default={})
    """The ends of the widest interval of a span with no row inside, where that is a large part of it."""
    period: tuple[str, str] | None = None
    """The earliest and the latest time stamp, as written. Null if the trace has none."""
    interval: float | None = None
    """With time stamps: the median of the seconds between two rows that are one step apart."""
    rows_under: list[int | None] = Field(default=[])
    """For each property: how many of those rows meet its `when`. Null if a row alone does not tell."""
    outputs: list[LoggedOutput] = Field(default=[])
    """Those that the trace has."""


class LawEntry(Record):
    """`sum(gains[name] * input) + offset`, before any final squashing or clip."""

    model_config = ConfigDict(title="Law")

    gains: dict[str, float]
    offset: float
    squashing_slope: float | None
    """What the squashing multiplies the gains by at the region's state. Null if there is none."""


class RegionEntry(Record):
    """Computed in floating point."""

    model_config = ConfigDict(title="Region")

    rows: int | None
    """Of the trace."""
    size: float | None
    at: dict[str, float]
    outputs: dict[str, float]
    laws: dict[str, LawEntry]


class AbruptChangeEntry(Record):
    model_config = ConfigDict(title="AbruptChange")

    text: str
    at: dict[str, str]
    cosine_distance: float
    crossings: int | None
    main_input: str | None = None
    line: int | None = None
    """Of a scan along a trace: where the step with this point ends."""


class SteepestGainEntry(Record):
    model_config = ConfigDict(title="SteepestGain")

    output: str
    input: str
    gain: float
    unit: str
    at: dict[str, str]
    line: int | None


class Scan(Record):
    """The policy was examined only along lines. The counts are of the regions and borders that these meet."""

    smooth: bool
    steepest: list[SteepestGainEntry]


class Regions(Record):
    regions: int
    edges: int
    incomplete_because: str | None
    regions_visited: int | None
    rows_elsewhere: int | None
    """Of the trace: in the domain, but in regions that were not examined."""
    size_measure: str
    main: list[RegionEntry]
    abrupt: list[AbruptChangeEntry]
    map: Picture | None
    graph: Picture | None
    """Only format 1 has these two pictures."""
    trace_rows: int | None = None
    """Of the trace that was followed, which may be that of `near`."""
    scan: Scan | None = None


class TreeDeviation(Record):
    output: str
    bound: float | None
    """The search's own. It has no certificate."""
    reached: float | None
    sampled_rms: float


class Surrogate(Record):
    """Nothing about this tree has a certificate."""

    file: str
    decision_nodes: int
    rules: str
    sampled_agreement: float
    sampled_points: int
    deviations: list[TreeDeviation]
    disagreement_bounds: tuple[float, float] | None
    """For actions: the share of the domain on which the tree picks another lies between these."""
    complete: bool
    verdicts: dict[str, Verdict]
    """The tree's own."""


class Report(Record):
    """An audit by verifier."""

    format: Literal[2]
    verdict: Verdict
    """The worst of the properties' verdicts."""
    seconds: float
    identity: Identity
    scope: Scope
    properties: list[PropertyEntry]
    warnings: list[str]
    trace: TraceSummary | None
    voltages: Voltages | Skipped | None = None
    """Null without a grid."""
    envelopes: Envelopes | Skipped | None = None
    """Null in format 1."""
    ranges: Ranges | Skipped
    regions: Regions | Skipped
    surrogate: Surrogate | Skipped
    unchecked: list[str]
    """The fields that a recheck does not confirm."""

    @property
    def uncovered(self) -> list[PropertyEntry]:
        """The properties whose verdicts a recheck cannot confirm."""
        return [finding for finding in self.properties if finding.evidence.missing_because is not None]

    @property
    def holds_with_reservation(self) -> bool:
        """Every property holds, but one has no certificate or the spec rests on guesses."""
        return self.verdict is Verdict.HOLDS and bool(self.uncovered or self.scope.unconfirmed)


class _NamedByTitle(GenerateJsonSchema):
    """Keeps the names that the format gave to classes which the code now calls otherwise."""

    def normalize_name(self, name: str) -> str:
        titles = {record.__name__: record.model_config.get("title") for record in Record.__subclasses__()}
        return titles.get(name) or super().normalize_name(name)


@cache
def schema_text() -> str:
    schema = {
        "$schema": _NamedByTitle.schema_dialect,
        **Report.model_json_schema(schema_generator=_NamedByTitle),
    }
    return json.dumps(schema, indent=1) + "\n"
