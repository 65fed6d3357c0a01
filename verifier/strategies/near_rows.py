"""What `check` says of a property that does not hold near every row of a trace."""

from dataclasses import dataclass

from verifier.core.spec.spec import Spec
from verifier.runtime.serialising import Serialisable


@dataclass(frozen=True)
class NearRows(Serialisable):
    """Rows are given by their lines in the trace. One that is far from all of the ranges does not count."""

    rows: int
    proved_rows: int
    """The property is proved in the whole neighbourhood of so many, or does not apply there."""
    failing_lines: tuple[int, ...]
    """Each has a counterexample in its neighbourhood, which has been checked like any other."""
    undecided_lines: tuple[int, ...]
    counterexample_line: int | None
    """The row nearest to the result's counterexample."""
    proved_factor: float | None
    """With `within` multiplied by this, it is proved near all rows. None if no such factor was found."""
    failing_factor: float | None
    """With this factor there is a counterexample. It is 0 if the property fails at a row itself."""

    json_keys = (
        "rows proved_rows proved_share failing_lines undecided_lines counterexample_line proved_factor "
        "failing_factor"
    )

    @property
    def proved_share(self) -> float:
        return self.proved_rows / self.rows


def near_json(spec: Spec) -> dict[str, object]:
    """Gives the key that tells a reader of `--json` which states a result covers, if the spec has `near`."""
    if spec.near is None or (near := spec.domain.near) is None:
        return {}
    within = {spec.input_names[i]: float(x) for i, x in zip(near.positions, near.above, strict=True)}
    return {"near": {"trace": spec.near.path, "rows": near.count, "within": within}}
