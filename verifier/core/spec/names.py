"""Expands, validates and lists the names that a spec declares."""

import difflib
import keyword
import re
import unicodedata
from collections.abc import Iterable

from verifier.runtime.errors import BadInputError

MAX_NAMES = 10_000
_NUMBERED_RUN = re.compile(r"([^.]*?)([0-9]{1,9})([^0-9.]*)\s*\.\.\.?\s*\1([0-9]{1,9})\3")


def canonical(name: str) -> str:
    """Returns the form in which Python's parser reports a name. Spellings that look alike share it."""
    return unicodedata.normalize("NFKC", name)


def expand_names(key: str) -> list[str]:
    """Returns the names that one key declares: `p`, `p, q` or `vm_2..vm_33`."""
    names: list[str] = []
    for part in map(str.strip, key.split(",")):
        if run := _NUMBERED_RUN.fullmatch(part):
            stem, first, ending, last = run.groups()
            if int(first) > int(last):
                raise BadInputError(f"the run {part!r} counts down; put the lower number first")
            numbers = range(int(first), int(last) + 1)[: MAX_NAMES + 1]
            names.extend(f"{stem}{number:0{len(first)}}{ending}" for number in numbers)
        else:
            names.append(part)
        if len(names) > MAX_NAMES:
            raise BadInputError(f"a spec may declare at most {MAX_NAMES:,} names")
    for name in names:
        _check_name(name)
    return names


def _check_name(name: str) -> None:
    if keyword.iskeyword(canonical(name)):
        raise BadInputError(f"{name!r} is a reserved word in expressions; rename it, for example to {name}_")
    if ".." in name:
        raise BadInputError(f"{name!r} is not a run of names; write both ends in full, as in vm_2..vm_33")
    if not name.isidentifier():
        raise BadInputError(
            f"{name!r} cannot be used in expressions; a name has letters, digits and _, and does not start "
            f"with a digit, for example {as_name(name)}"
        )


def as_name(text: str) -> str:
    """Makes a usable name that resembles the text."""
    name = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in text).strip("_")
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"x_{name}"


def suggest(word: str, choices: Iterable[str]) -> str:
    """Words the end of a message about an unknown word: the closest choice, or else the first few."""
    folded = {choice.casefold(): choice for choice in choices}
    if close := difflib.get_close_matches(word.casefold(), folded, n=1):
        return f"did you mean {folded[close[0]]!r}?"
    return f"choose from {abridge(folded.values())}"


def as_runs(names: Iterable[str]) -> list[str]:
    """Writes three or more names in a row whose numbers count up as a run, such as `load_0..load_31`."""
    runs: list[list[str]] = []
    expected = None
    for name in names:
        if name != expected:
            runs.append([])
        runs[-1].append(name)
        numbered = re.fullmatch(r"(.*?)([0-9]{1,9})", name)
        expected = numbered and f"{numbered[1]}{int(numbered[2]) + 1:0{len(numbered[2])}}"
    return [word for run in runs for word in ([f"{run[0]}..{run[-1]}"] if len(run) > 2 else run)]


def abridge(words: Iterable[str], most: int = 12) -> str:
    """Joins the words with commas, and leaves out the middle of a long list."""
    listed = list(words)
    return ", ".join(listed if len(listed) <= most else [*listed[: most - 2], "...", listed[-1]])
