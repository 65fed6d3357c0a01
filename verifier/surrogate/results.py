"""What `distill` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verifier.core.network.tree import Tree
from verifier.core.network.tree_files import tree_to_json
from verifier.core.query.query import Verdict
from verifier.core.spec.load import PathLike
from verifier.core.spec.spec import Spec
from verifier.runtime.serialising import Serialisable
from verifier.strategies.results import CheckResult, PropertyResult
from verifier.surrogate.comparing import Comparison
from verifier.surrogate.export import save_tree
from verifier.surrogate.rules_text import condition_text, leaf_texts, rules_text
from verifier.surrogate.training import Recipe

CLOSE_ENOUGH = 0.05
"""A continuous output agrees where it is within this share of the range that the teacher's output covers."""


@dataclass(frozen=True)
class Fidelity:
    """Measured on points that training did not see. Nothing here is proved."""

    points: int
    agreement: float
    """The share of the points at which every output agrees."""
    rmse: dict[str, float]
    """For each continuous output."""
    leaf_shares: tuple[float, ...]
    """The share of the points that reach each leaf."""


@dataclass(frozen=True)
class RepairSummary:
    """Which properties a tree failed before its repair, and which it fails after it."""

    failed_before: tuple[str, ...]
    """The properties that the tree did not meet as it was trained."""
    still_failing: tuple[str, ...]
    agreement_before: float


@dataclass(frozen=True, eq=False)
class DistillResult(Serialisable):
    """A distilled tree, with its verdicts and its measured and proved distance from the policy."""

    spec: Spec
    recipe: Recipe
    tree: Tree
    fidelity: Fidelity
    check: CheckResult
    """The spec's properties, decided for the tree. They are not the network's verdicts."""
    comparison: Comparison
    proved_for_network: tuple[str, ...]
    """The properties that were proved again with each output widened by its deviation from the network."""
    repair: RepairSummary | None
    temperature: float | None
    training_seconds: float
    seconds: float
    sources: tuple[Path, ...]
    """What was read besides the spec's own files."""
    warnings: tuple[str, ...]
    stopped_by: str | None = None
    """Why the training, the repair or the check of the tree did not come to its end."""

    json_keys = (
        "decision_nodes agreement seconds verdict fidelity.rmse comparison.disagreement comparison.complete "
        "stopped_by repair training_seconds spec.arithmetic warnings"
    )

    @property
    def decision_nodes(self) -> int:
        return self.tree.decision_nodes

    @property
    def agreement(self) -> float:
        return self.fidelity.agreement

    @property
    def properties(self) -> tuple[PropertyResult, ...]:
        return self.check.properties

    @property
    def verdict(self) -> Verdict | None:
        """The worst of the tree's verdicts. None if the spec has no properties."""
        return self.check.verdict if self.properties else None

    @property
    def rules(self) -> str:
        return rules_text(self.tree)

    def __bool__(self) -> bool:
        """Tells whether the tree is proved to meet the spec, so that `assert` cannot pass by accident."""
        return self.verdict is Verdict.HOLDS

    def save(self, path: PathLike, *, force: bool = False) -> Path:
        """Writes the tree in the format of the ending: .json, .onnx, .c, .st, .txt, .svg, .png or .pdf.

        Returns the path, which is another one if the run was cut short and the file has an earlier tree.
        """
        spec, stopped_by = self.spec, self.stopped_by
        return save_tree(self.tree, path, self.sources, spec=spec, force=force, stopped_by=stopped_by)

    def json_extras(self) -> dict[str, object]:
        return {
            "properties": [
                {**result.to_json(), "proved_for_network": result.name in self.proved_for_network}
                for result in self.properties
            ],
            "held_out_points": self.fidelity.points,
            "deviation": self.comparison.deviations,
            "leaves": [self._leaf(number) for number in range(len(self.tree.leaves))],
            "recipe": {**vars(self.recipe), "temperature": self.temperature},
            "tree": tree_to_json(self.tree),
        }

    def _leaf(self, number: int) -> dict[str, Any]:
        (path, leaf), known = self.tree.leaves[number], self.comparison.leaves[number]
        return {
            "when": [condition_text(self.tree, test, answer) for test, answer in path],
            "then": leaf_texts(self.tree, leaf),
            "share": self.fidelity.leaf_shares[number],
            "deviation": known.deviations,
            "teacher_actions": {
                name: {key: [*map(float, values)] for key, values in vars(actions).items()}
                for name, actions in known.actions.items()
            },
        }
