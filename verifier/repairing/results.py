"""What `repair` returns."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from verifier.core.query.query import Verdict
from verifier.core.spec.load import PathLike
from verifier.core.spec.spec import Spec
from verifier.network.onnx_io.inserting import as_repaired
from verifier.outputs.file_kinds import FileKind, Recognised
from verifier.outputs.replacing import Output
from verifier.repairing.change import Change
from verifier.repairing.conflicts import Conflict
from verifier.repairing.guards.guarding import Guard
from verifier.runtime.budget import Shortage
from verifier.runtime.errors import BadInputError
from verifier.runtime.serialising import Serialisable
from verifier.strategies.results import CheckResult


def policy_output(path: Path, spec: Spec, sources: tuple[Path, ...], force: bool) -> Output:
    """Checks that the policy can be written. Call it before the work, so that a mistake costs no time."""
    if path.suffix.lower() != ".onnx":
        raise BadInputError("the repaired policy's file must end in .onnx", path)
    return Output(path, FileKind.REPAIRED_POLICY, spec, sources, force).check()


def plot_output(path: Path, spec: Spec, sources: tuple[Path, ...], force: bool) -> Output:
    """Does the same for the picture of the change."""
    if path.suffix.lower() not in (".svg", ".png"):
        raise BadInputError("a plot's file must end in .svg or .png", path)
    return Output(path, FileKind.CHANGE_PLOT, spec, sources, force).check()


@dataclass(frozen=True, eq=False)
class RepairResult(Serialisable):
    """A repair. Unless `repaired`, all that it says of a new policy is about the best attempt."""

    spec: Spec
    """With the original policy."""
    repaired: bool
    """`content` is a file that has passed `check`."""
    before: CheckResult
    """The original's verdicts after a short search, so a hard property is `unknown`."""
    check: CheckResult | None
    """The new policy's verdicts. None if there was no attempt."""
    content: bytes | None = field(repr=False)
    trained: bool
    guards: tuple[Guard, ...]
    ramp: float | None
    """The width of the guards' ramps, as a share of each condition's range. None without any."""
    change: Change | None
    conflict: Conflict | None
    notes: tuple[str, ...]
    """Why a method did not do, and after a time-out which property took the most time."""
    stopped_by: Shortage | None
    seconds: float
    sources: tuple[Path, ...] = ()
    """The files that it read besides the spec's own."""
    saved_to: Path | None = None
    """Where `repair` wrote the policy."""

    json_keys = (
        "repaired saved_to left conflict trained guards ramp change before check notes stopped_by seconds "
        "spec.name spec.warnings"
    )

    @property
    def left(self) -> tuple[str, ...]:
        """The properties that do not hold yet."""
        verdicts = (self.before if self.check is None else self.check).properties
        return tuple(each.name for each in verdicts if each.verdict is not Verdict.HOLDS)

    @property
    def exit_code(self) -> int:
        """0 if it is repaired; 1 for a conflict, or a violation that no method removed; else 3."""
        if self.repaired:
            return Verdict.HOLDS.exit_code
        is_violated = (self.before if self.check is None else self.check).verdict is Verdict.VIOLATED
        is_final = self.conflict or (is_violated and not self.stopped_by)
        return (Verdict.VIOLATED if is_final else Verdict.UNKNOWN).exit_code

    def __bool__(self) -> bool:
        """Tells whether it is repaired, so that `assert repair(spec)` cannot pass by accident."""
        return self.repaired

    def json_extras(self) -> dict[str, object]:
        return {"before": {each.name: each.verdict for each in self.before.properties}}

    def save(self, path: PathLike, *, force: bool = False, partial: bool = False) -> Path:
        """Writes the policy, and returns the path that it took.

        One that has not passed is written only with `partial`, and never over one that has.
        """
        output = policy_output(Path(path), self.spec, self.sources, force)
        if self.content is None or not (self.repaired or partial):
            raise BadInputError("no policy has passed `check`, so nothing was written", output.path)
        if self.repaired:
            return output.write(self.content)
        marked = as_repaired(self.content, self.spec.model, is_complete=False)
        return output.write(marked, "it has not passed `check`")

    def plot(self, path: PathLike, *, force: bool = False) -> Path:
        """Draws the change as SVG or PNG."""
        from verifier.repairing.picture import change_figure
        from verifier.report.style import render

        output = plot_output(Path(path), self.spec, self.sources, force)
        if self.change is None:
            raise BadInputError("there is no new policy, so there is no change to draw", output.path)
        mark = Recognised(FileKind.CHANGE_PLOT, self.repaired).description
        content = render(change_figure(self.spec, self.change), output.path.suffix.lower()[1:], mark)
        return output.write(content, None if self.repaired else "the policy has not passed `check`")

    def written_to(self, path: Path) -> "RepairResult":
        """Returns the result with its verdicts about the file at this path."""
        assert self.check is not None
        spec = replace(self.check.spec, model=replace(self.check.spec.model, path=path))
        return replace(self, saved_to=path, check=replace(self.check, spec=spec))
