"""Selects properties of a spec by name."""

from collections.abc import Iterable
from dataclasses import replace

from verifier.core.spec.names import suggest
from verifier.core.spec.spec import Spec
from verifier.runtime.errors import BadInputError


def with_properties(spec: Spec, names: str | Iterable[str] | None) -> Spec:
    """Returns the spec with only the named properties, in its own order. None keeps them all."""
    if names is None:
        return spec
    wanted = dict.fromkeys([names] if isinstance(names, str) else names)
    if not wanted:
        raise BadInputError("the list of properties is empty, so nothing would be checked")
    known = dict.fromkeys(prop.name for prop in spec.properties)
    for name in wanted:
        if name not in known:
            longer = [other for other in known if name.casefold() in other.casefold()]
            hint = f"did you mean {longer[0]!r}?" if len(longer) == 1 else suggest(name, longer or known)
            raise BadInputError(f"there is no property {name!r}; {hint}", spec.path)
    return replace(spec, properties=tuple(prop for prop in spec.properties if prop.name in wanted))
