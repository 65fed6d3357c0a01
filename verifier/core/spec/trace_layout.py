"""The spec's `trace` section, which says what the columns of a log hold."""

import re
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from verifier.core.spec.names import canonical, expand_names, suggest
from verifier.core.spec.sections import Number, Section, require_positive, shorthand
from verifier.runtime.errors import BadInputError

_Texts = Annotated[
    list[str], shorthand(lambda v: [v] if isinstance(v, str) else v, list[str | float | bool] | str | float)
]
_Duration = Annotated[Number, AfterValidator(require_positive)]


def _titles_by_name(columns: dict[str, str]) -> dict[str, str]:
    """Expands the keys. `{}` in a title stands for the last number in the name."""
    titles: dict[str, str] = {}
    for key, title in columns.items():
        for name in map(canonical, expand_names(key)):
            if name in titles:
                raise ValueError(f"{name} is listed twice")
            titles[name] = title.replace("{}", "".join(re.findall("[0-9]+", name)[-1:]))
    return titles


class TraceSection(Section):
    """How to read logs. A column that no key names is known by its title; `[]` says that there is none."""

    example = "{time: Stamp, columns: {vm: BUS5.VOLTAGE}}"

    columns: Annotated[dict[str, str], AfterValidator(_titles_by_name)] = Field(default={})
    """For inputs and outputs: the column's title or the tag, if not the name. `vm_1..vm_9: "BUS{}.V"`."""
    time: _Texts | None = None
    """The column of time stamps or elapsed time, or those of the date and of the time of day."""
    step: _Texts | None = None
    """The column that counts the steps."""
    episode: _Texts | None = None
    """Columns whose label changes from one episode to the next."""
    environment: _Texts | None = None
    """Columns that tell apart runs whose rows are interleaved."""
    first: _Texts | None = None
    """Columns that are true in an episode's first row."""
    done: _Texts | None = None
    """Columns that are true in an episode's last row."""
    quality: _Texts | None = None
    """Columns that say whether the readings are good."""
    good: _Texts | None = None
    """The values that mean good in those columns."""
    tag: _Texts | None = None
    """In long format: the column that names what was measured."""
    value: _Texts | None = None
    """In long format: the column of the readings."""
    ignore: _Texts = Field(default=[])
    """Columns that mean nothing here, whatever their titles suggest."""
    missing: _Texts = Field(default=[])
    """What the logger writes for a missing reading, such as -9999."""
    date_format: str | None = None
    """How the date is written, such as "%d/%m/%Y", or with %M the whole time stamp."""
    max_gap: _Duration | None = None
    """The longest time that a step may take: in seconds, or in the unit of a column of plain numbers."""
    hold: _Duration | None = None
    """In long format: how long a reading stays valid while its tag has no newer one. In the same unit."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where the numbers do not tell."""
    sheet: str | None = None
    """The sheet of a workbook."""

    def title_of(self, name: str) -> str:
        return self.columns.get(canonical(name), name)

    def check_names(self, declared: Iterable[str]) -> None:
        """Refuses a key of `columns` that the spec does not declare."""
        known = [*map(canonical, declared), "reward"]
        for name in sorted(self.columns.keys() - {*known}):
            raise BadInputError(f"trace.columns: {name!r} is no input or output; {suggest(name, known)}")
