"""Puts a grid's voltages and loadings in an engineer's words, in place of the spec's names for them."""

import re
from collections.abc import Sequence

from verifier.audit.content import coverage
from verifier.core.audit.record import GridScope, Scope

_MOST_BRANCHES = 8
_EXTREME = r"(min|max)\(([\w., ]+)\)"


def in_words(scope: Scope, text: str) -> str:
    """Rewrites each loading, each extreme of voltages or loadings, and each name defined as one."""
    if not (grid := coverage.grid_of(scope)):
        return text
    equations = (each.partition(", in ")[0].partition(" = ") for each in scope.definitions)
    definitions = {name: expression for name, _, expression in equations}

    def worded(term: re.Match[str]) -> str:
        return _term(grid, definitions.get(term[0], term[0])) or term[0]

    return re.sub(rf"\b{_EXTREME}|[\w.]+", worded, text)


def _term(grid: GridScope, text: str) -> str | None:
    if not (extreme := re.fullmatch(_EXTREME, text)):
        return (branch := _branches(grid, [text])) and f"loading ({branch})"
    which, parts = "lowest" if extreme[1] == "min" else "highest", extreme[2].replace(" ", "").split(",")
    if all(re.fullmatch(r"vm_[0-9]+(\.\.vm_[0-9]+)?", part) for part in parts):
        return f"{which} voltage (buses {', '.join(parts).replace('vm_', '').replace('..', ' to ')})"
    return (branches := _branches(grid, parts)) and f"{which} loading ({branches})"


def _branches(grid: GridScope, parts: Sequence[str]) -> str | None:
    """Names a few branches of one sort by their buses, as in "lines 1-2, 2-3", if that is unambiguous."""
    matches = ((name, re.match(r"bus ([0-9]+) to ([0-9]+)", place)) for name, place, _ in grid.equipment)
    ends = {name: f"{match[1]}-{match[2]}" for name, match in matches if match}
    names = list[str]()
    for part in parts:
        if run := re.fullmatch(r"(\w+_)([0-9]{1,9})\.\.\1([0-9]{1,9})", part):
            names += [f"{run[1]}{k}" for k in range(int(run[2]), int(run[3]) + 1)[: _MOST_BRANCHES + 1]]
        else:
            names.append(part)
    if len(names) > _MOST_BRANCHES or any([*ends.values()].count(ends.get(name, "")) != 1 for name in names):
        return None
    sorts = {"line" if name.startswith("loading_line") else "transformer" for name in names}
    if len(sorts) != 1:
        return None
    return f"{sorts.pop()}{'s' * (len(names) > 1)} {', '.join(ends[name] for name in names)}"
