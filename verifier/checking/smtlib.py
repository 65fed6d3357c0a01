"""Exports a spec's properties for an SMT solver."""

from dataclasses import dataclass
from pathlib import Path

from verifier.core.encodings.tree.policies import as_exported
from verifier.core.query.formula import all_of, any_of, negate
from verifier.core.query.query import Arithmetic, Query
from verifier.core.spec.load import PathLike
from verifier.core.spec.names import suggest
from verifier.core.spec.spec import Property, Spec
from verifier.outputs.file_kinds import FileKind
from verifier.outputs.replacing import Output
from verifier.query.smtlib import to_smtlib
from verifier.runtime.errors import BadInputError
from verifier.runtime.serialising import Serialisable
from verifier.spec.load import as_spec


@dataclass(frozen=True)
class SmtlibResult(Serialisable):
    spec: Spec
    text: str
    arithmetic: Arithmetic
    properties: tuple[str, ...]
    """The script is `unsat` if none of these is violated."""
    left_out: tuple[str, ...]
    """Properties about more than one point, which no single query states."""

    json_keys = "arithmetic properties left_out"

    def save(self, path: PathLike, *, force: bool = False) -> Path:
        return Output(Path(path), FileKind.SMTLIB, self.spec, force=force).write(self.text.encode())


def smtlib(
    spec: Spec | PathLike, *, property: str | None = None, real: bool = False, model: PathLike | None = None
) -> SmtlibResult:
    """Exports all pointwise properties, or one by its name or number. `real` ignores rounding."""
    loaded = as_spec(spec, model) if real else as_exported(as_spec(spec, model))
    chosen = loaded.properties if property is None else (_named(loaded, property),)
    props = [prop for prop in chosen if prop.is_pointwise]
    if not props:
        problem = "nothing to export: that takes a property about one point at a time, such as `then: u <= 1`"
        raise BadInputError(problem, loaded.path, chosen[0].line if chosen else 1)
    arithmetic = Arithmetic.REAL if real else loaded.arithmetic
    then = all_of(any_of([negate(prop.when), loaded.query(prop).then]) for prop in props)
    left_out = tuple(prop.name for prop in chosen if not prop.is_pointwise)
    notes = [f"Is any of these properties of {loaded.name} violated, in {arithmetic.value} arithmetic?"]
    notes += [f"  {prop.text}" for prop in props] + [f"Left out: {name}" for name in left_out]
    query = Query(loaded.input, loaded.domain, then, loaded.assumption, arithmetic)
    text = to_smtlib(query, loaded.input_names, notes)
    return SmtlibResult(loaded, text, arithmetic, tuple(prop.name for prop in props), left_out)


def _named(spec: Spec, name: str) -> Property:
    known = {str(number): prop for number, prop in enumerate(spec.properties, 1)}
    known |= {prop.name: prop for prop in spec.properties}
    if name not in known:
        names = [prop.name for prop in spec.properties]
        raise BadInputError(f"there is no property {name!r}; {suggest(name, names)}", spec.path)
    return known[name]
