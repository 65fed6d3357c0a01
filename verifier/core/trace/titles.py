"""Matches the titles of a log's columns to the spec's names, and to roles such as time and episode."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from verifier.core.spec.names import abridge, canonical, suggest
from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace.quantity import Quantity
from verifier.core.trace.units import UNIT_LABEL, check_unit, same_unit
from verifier.runtime.errors import BadInputError

DATE = (
    r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{2,4}\b|[0-9]{1,2}[- ][A-Za-z]{3}[- ][0-9]{2,4}\b"
    r"|[A-Z][a-z]{2,8} [0-9]{1,2}, [0-9]{4}\b"
)
VALUE = re.compile(rf"^[\W_]*+[0-9][0-9\WeETZAPM]*+$|^({DATE})")
"""A number or a time stamp."""

_ID = "(_?(id|ids|idx|index|no|nr|num|number|count|counter|name))?"
ROLES = {
    "time": r"(\w+_)?(time_?stamp|date_?time)(_\w+)?|date|datum|zeit(stempel)?|uhrzeit|ts?|t_?stamp"
    "|((sim|simulation|elapsed|utc|local|wall|unix|event|sample)_?)?time(_([mun]?s|sec|seconds|utc|local))?",
    "step": f"((time|episode|ep|env|global|total|num|n)_?)?steps?{_ID}|(iter|iteration|frame|tick){_ID}",
    "episode": f"(episodes?|eps?|run|trial|rollout|traj|trajectory|scenario|session|seed){_ID}",
    "environment": f"(env|environment|worker|agent){_ID}",
    "first": "(is_)?(episode_?starts?|first|new_episode|reset)",
    "done": r"((is|episode|ep|time_?limit)_?)?(dones?|terminated|terminations?|terminals?|truncat(ed|ions?))"
    "|time_?outs?|is_last|finished|ended|episode_ends?|end_of_episode",
    "quality": "((data|opc)_?)?(quality|qual|qualität|status)(_?(code|flag))?"
    "|(is_?)?(valid|good)|validity|questionable",
    "tag": "(tag|point|signal|var|variable|sensor|channel|metric|item|parameter|entity)(_?(name|id|path))?"
    "|name|field|key",
    "value": "(var_?)?value|val|reading|wert",
}
"""The titles, in their simplified form, that give a column a role unless the spec names one for it."""

_WITH_UNIT = re.compile(r"(.+?)(?:[(\[]([^(\[]*)[)\]]|\s(?:in|/)\s(\S+))", re.DOTALL | re.IGNORECASE)
_ALTERED = re.compile(r"[-\N{MINUS SIGN}].*|[^*']+[*']")
"""A name with a sign that makes it another quantity, such as its negative or its setpoint."""
_LONGEST_TITLE = 200


def cleaned(cell: str) -> str:
    return cell.strip().lstrip("#\N{ZERO WIDTH NO-BREAK SPACE}").strip()[:_LONGEST_TITLE]


def simplified(name: str) -> str:
    """Returns the form in which `VM 5`, `vm-5` and `vm_5` agree."""
    return re.sub(r"[\W_]+", "_", canonical(name).casefold()).strip("_")


def name_and_unit(title: str) -> tuple[str, str]:
    """Splits `T (°C)`, `T [°C]` or `T in °C`. `obs[3]` has an index, not a unit."""
    parts = _WITH_UNIT.fullmatch(canonical(title))
    if not parts or (parts[2] or "").isdigit():
        return title, ""
    return parts[1].strip(), parts[2] or parts[3] or ""


def _has_role(name: str, role: str) -> bool:
    """Tells whether this is one of a role's usual titles. `T` and `Ts` are temperatures."""
    return name not in ("T", "Ts") and bool(re.fullmatch(ROLES[role], simplified(name)))


class Rating(NamedTuple):
    """How well a row does as a header."""

    names_all: bool = False
    quantities: int = 0
    words: int = 0


class Titles:
    """A header's cells or a log's tags, indexed by each spelling under which they may name something."""

    def __init__(self, cells: Iterable[str], layout: TraceSection) -> None:
        self.cells, self._layout = [*map(cleaned, cells)], layout
        self._columns: dict[tuple[int, str], dict[int, str]] = {}
        for column, title in enumerate(self.cells):
            name, unit = name_and_unit(title)
            for rank, spelling in enumerate((canonical(name), simplified(name))):
                self._columns.setdefault((rank, spelling), {})[column] = unit
            # `P (total)` is `p_total`, and then has no unit.
            self._columns.setdefault((2, simplified(title)), {})[column] = ""
        self.ignored = {column for title in layout.ignore for column in self.find(title)}

    def find(self, name: str) -> dict[int, str]:
        """Returns the columns that match most closely, each with its unit."""
        keys = (0, canonical(name)), (1, simplified(name)), (2, simplified(name))
        return next((self._columns[key] for key in keys if key in self._columns), {})

    def missing(self, quantities: Sequence[Quantity]) -> list[str]:
        titles = (self._layout.title_of(each.name) for each in quantities if each.needs_column)
        return [title for title in titles if not self.find(title)]

    def with_role(self, role: str, taken: Collection[int] = ()) -> list[int]:
        """Returns the columns that the spec names for a role, or else those with its usual titles."""
        if (named := getattr(self._layout, role)) is not None:
            return [column for title in named for column in self.find(title)]
        named = [title for other in ROLES for title in getattr(self._layout, other) or ()]
        taken = {*taken, *self.ignored, *(column for title in named for column in self.find(title))}
        names = {c: name_and_unit(title)[0] for c, title in enumerate(self.cells) if c not in taken}
        return [c for c, name in names.items() if _has_role(name, role)]

    def is_long(self, quantities: Sequence[Quantity]) -> bool:
        """Tells whether this is the header of a log with one reading in each row."""
        is_wide = any(each.needs_column for each in quantities) and not self.missing(quantities)
        return bool(self.with_role("tag") and self.with_role("value") and (self._layout.tag or not is_wide))

    def rating(self, quantities: Sequence[Quantity]) -> Rating:
        """Rates these cells as a header. Unless it names all, a row with a number or of units is none."""
        needed = sum(each.needs_column for each in quantities)
        named = needed - len(self.missing(quantities))
        filled = {*self.cells} - {""}
        words = {cell for cell in filled if not VALUE.search(cell)}
        if named == needed > 0:
            return Rating(True, named, len(words))
        has_numbers = words != filled and named < 2
        if has_numbers or (not named and self.cells and UNIT_LABEL.match(self.cells[0])):
            return Rating()
        return Rating(len(words) > 2 and self.is_long(quantities), named, len(words))

    def _require(self, quantities: Sequence[Quantity], noun: str, line: int | None) -> None:
        if not (missing := self.missing(quantities)):
            return
        placed = {c for each in quantities for c in self.find(self._layout.title_of(each.name))}
        others = [cell for c, cell in enumerate(self.cells) if cell and c not in placed]
        name = next(each.name for each in quantities if self._layout.title_of(each.name) == missing[0])
        remedy = f"the spec can give the {noun} with `trace: {{columns: {{{name}: TITLE}}}}`"
        if noun == "column" and not placed:
            remedy += ", or those of a log in long format with `trace: {tag: TITLE, value: TITLE}`"
        problem = f"no {noun} is named {abridge(missing)} ({remedy})"
        if others:
            problem += f"; {suggest(missing[0], others)}".replace("choose from", "the others are")
        raise BadInputError(problem, line=line)

    def refuse_borrowed(self, quantities: Sequence[Quantity], declared: Sequence[str]) -> None:
        """Refuses to read `P` from `-P` or `P*`, or from another of the spec's names, such as `p`."""

        def exactly(name: str) -> Collection[int]:
            return self._columns.get((0, canonical(self._layout.title_of(name))), ())

        owners = {column: name for name in declared for column in exactly(name)}
        for name in (each.name for each in quantities if each.required and not exactly(each.name)):
            for column in self.find(self._layout.title_of(name)).keys() & owners.keys():
                problem = f"{self.cells[column]!r} could be {name} or {owners[column]}"
                raise BadInputError(f"{problem}; give each its own title, spelled as in the spec")
            for title in (self.cells[column] for column in self.find(self._layout.title_of(name))):
                if _ALTERED.fullmatch(name_and_unit(title)[0]) and title != self._layout.title_of(name):
                    raise BadInputError(
                        f"{title!r} may be another quantity than {name}; if it is the same, say so in the "
                        f'spec with `trace: {{columns: {{{name}: "{title}"}}}}`'
                    )

    def place(self, quantities: Sequence[Quantity], noun: str, line: int | None) -> dict[int, int]:
        """Finds the column of each quantity that has one, and checks the unit in its title."""
        self._require(quantities, noun, line)
        owners: dict[int, int] = {}
        for i, quantity in enumerate(quantities):
            title = self._layout.title_of(quantity.name)
            found = {c: unit or name_and_unit(title)[1] for c, unit in self.find(title).items()}
            fitting = {c: unit for c, unit in found.items() if unit and same_unit(unit, quantity.unit)}
            if len(found := fitting or found) > 1:
                listed = " and ".join(str(c + 1) if line else repr(self.cells[c]) for c in [*found][:2])
                raise BadInputError(f"{noun}s {listed} are both named {quantity.name}; rename one", line=line)
            for column, unit in found.items():
                if column not in owners:
                    check_unit(unit, quantity, line)
                    owners[column] = i
                elif quantity.required:
                    names = f"{quantities[owners[column]].name} or {quantity.name}"
                    problem = f"the {noun} {self.cells[column]!r} could be {names}"
                    raise BadInputError(f"{problem}; give each its own, spelled as in the spec", line=line)
        return {i: column for column, i in owners.items()}
