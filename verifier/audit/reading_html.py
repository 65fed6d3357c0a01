"""Checks that an HTML page shows the given text and pictures and nothing else, whatever its layout.

The page may use only plain markup, and only styles that can neither add text nor hide any.
"""

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from html.parser import HTMLParser
from itertools import accumulate, pairwise, zip_longest

from PIL import ImageColor

from verifier.audit.blocks import PICTURE, Block, Document, ReadFile, TextRow, rows_of, unexpected
from verifier.core.certificate.format import RejectedError

_TAGS = re.compile(
    "html|head|meta|link|title|style|body|main|header|footer|section|article|div|span|nav|a|h[1-6]|p|pre|code|"
    "strong|b|em|i|small|br|hr|ul|li|table|colgroup|col|thead|tbody|tr|th|td|figure|figcaption|img"
)
_INLINE = re.compile("span|a|code|strong|b|em|i|small")
"""These may have no class, id or style, so that a selector shows whether it can reach one."""
_NEW_LINE = "tr", "table", "thead", "tbody", "colgroup", "col"
_ATTRIBUTES = {
    "lang|class|role|scope": ".*",
    "charset": "(?i)utf-8",
    "rel": "icon",
    "http-equiv": "Content-Security-Policy",
    "name": "viewport|generator",
    "content": ".*",
}
_SPACE = r"(0|auto|[0-9]{1,2}(px|pt|mm)|[0-4]?(\.[0-9]+)?r?em)"
_SIZE = r"((9|[1-6][0-9])(px|pt)|0?\.[7-9][0-9]*rem|[1-4](\.[0-9]+)?r?em)"
_LEADING = r"[12](\.[0-9]+)?"
_FAMILY = r"""[a-z][a-z, '"-]*"""
_STYLES = {
    r"(margin|padding)(-\w+)?|gap|border-(radius|spacing)": rf"{_SPACE}( {_SPACE})*",
    "(max-)?width": r"auto|100%|[5-9][0-9]%|[3-9][0-9]r?em|[5-9][0-9]{2}px|1[0-9]{3}px",
    r"border(-(top|right|bottom|left))?(-(color|style|width))?": r"([0-9](px|pt) )?[a-z# ]*(#\w+)?|0",
    "flex": r"1( 1 [12][0-9]r?em)?",
    "font-size": _SIZE,
    "line-height": _LEADING,
    "font": rf"{_SIZE}(/{_LEADING})? {_FAMILY}",
    "font-family": _FAMILY,
    "white-space": "normal|pre-wrap|pre-line",
    "font-(weight|style)|text-align|overflow-wrap": r"[\w-]+",
    "vertical-align": "baseline|top|middle|bottom",
    "flex-wrap": "wrap|nowrap",
    r"border-collapse|table-layout|break-\w+": r"[\w-]+",
}
_SHOWN = r"([\w.#-]+[ >]+)*(body|main|header|footer|section|div|span|nav|a|ul|li|table|figure|img|[.#][\w-]+)"
"""A selector that cannot match the style sheet itself, whose text would then be shown."""
_PLACED_STYLES = [
    ("nav", "display", "none"),
    (rf"{_SHOWN}(, ?{_SHOWN})*", "display", "block|flex|inline-block"),
    ("col", "width", r"[1-9][0-9]*%"),
    ("a|nav a", "text-decoration", "none"),
    ("table|pre", "overflow-x", "auto"),
    (r"([\w.]+ )*t[dh](, ([\w.]+ )*t[dh])*", "height", _SPACE),
]
"""A selector, a style that is allowed only there, and its values."""
_SUBJECT = re.compile(r"([\w\s.#:>+~-]*[\s>+~])?(?P<tag>\w*)(?P<names>([.#][\w-]+)*)(:\w+-child)?")
"""A plain selector, with the tag, classes and id of the element that it selects."""
_SPAN_STYLES = {"display": "inline-block", "max-width": "100%"}
_TINT = r"color-mix\(in srgb, currentcolor 1?[0-9]%, white\)"
_DARK, _PALE = 150, 200
"""Grey levels, of 255: the lightest for text, and the darkest behind it."""


def check_html(content: bytes, document: Document, read: ReadFile) -> None:
    page = _Page()
    try:
        page.feed(content.decode())
        page.close()
        page.flush()
    except (ValueError, AssertionError):
        raise RejectedError("it is not a page in UTF-8") from None
    rows = [*rows_of(document.blocks)]
    cells = _cells(rows)
    for expected, shown in zip_longest(cells, page.texts, fillvalue=""):
        if _collapsed(expected) != _collapsed(shown):
            raise unexpected(_collapsed(expected), _collapsed(shown))
        if len(shown) > len(expected):
            raise _not_allowed("spaces that the report does not have")
    places = iter(page.places)
    for row in rows:
        found = [(*next(places), column) for column, cell in enumerate(row.cells) if _collapsed(cell)]
        if len({(line, shown - column) for line, shown, column in found}) > 1:
            raise RejectedError(f"the row {' '.join(row.cells)[:40]!r} is not one row of a table")
    if page.pictures != [_embedded(read(row.picture)) for row in rows if row.picture]:
        raise RejectedError("its pictures are not those in the folder")
    _check_repetitions(page, document.blocks)
    _check_links(page, rows)


def _collapsed(text: str) -> str:
    """Collapses white space as a browser does, and changes no other letter."""
    return re.sub(r"[ \t\r\n]+", " ", text).strip(" ")


def _cells(rows: Iterable[TextRow]) -> list[str]:
    return [cell for row in rows for cell in row.cells if _collapsed(cell)]


def _check_repetitions(page: "_Page", blocks: Sequence[Block]) -> None:
    """Checks that the title, the pictures' descriptions and the contents only repeat the report."""

    def texts(kind: str) -> list[str]:
        return [_collapsed(block["text"]) for block in blocks if block["kind"] == kind]

    headings = (_collapsed(row.cells[0]) for row in rows_of(blocks) if row.anchor is not None)
    for shown, allowed in (
        (page.titles, [prefix + title for title in texts("title") for prefix in ("", "Audit: ")]),
        (page.descriptions, ["", *texts("figure")]),
        (page.contents, headings),  # An iterator, so that they must come in order.
    ):
        for text in (text for text in shown if text not in allowed):
            raise unexpected("", text)
    between = accumulate((len(_cells(rows_of([block]))) for block in blocks), initial=0)
    if len(page.contents_at) > 1 or not {*between}.issuperset(page.contents_at):
        raise _not_allowed("a second table of contents, or one within a table or a banner")


def _check_links(page: "_Page", rows: Sequence[TextRow]) -> None:
    """Checks that each link leads to the heading that the report gives it, or in the contents to its own."""
    shown = [(row, column) for row in rows for column, cell in enumerate(row.cells) if _collapsed(cell)]
    for text, position, fragment in page.links:
        heading = shown[page.headings[fragment]][0] if fragment in page.headings else TextRow([""])
        if position is None:
            is_right = heading.anchor is not None and _collapsed(heading.cells[0]) == text
        else:
            row, column = shown[position]
            is_right = bool(heading.anchor) and heading.anchor == row.link(column)
        if not is_right:
            raise RejectedError(f"the link {text[:40]!r} does not lead to its own section")


def _embedded(picture: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(picture).decode()}"


class _Page(HTMLParser):
    """Collects what a page shows, and rejects any markup that is not allowed."""

    def __init__(self) -> None:
        super().__init__()
        self.texts: list[str] = []
        self.places: list[tuple[int, int]] = []
        """For each text, a number for its table row, and its column there."""
        self._line, self._column = 0, 0
        self.pictures: list[str] = []
        self.titles: list[str] = []
        self.descriptions: list[str] = []
        self.contents: list[str] = []
        self.contents_at: list[int] = []
        """For each table of contents, the number of texts before it."""
        self.links: list[tuple[str, int | None, str]] = []
        """Each link's text, its position among `texts` unless it is in the contents, and its fragment."""
        self.headings: dict[str, int] = {}
        """The position among `texts` of each heading's text, by its id."""
        self._ids: set[str] = set()
        self._heading: str | None = None
        """The id of a heading that has just been opened."""
        self._link: str | None = None
        self._pending: list[str] = []
        """The text since the last tag but a span, in pieces."""
        self._keeps_spaces = False
        self._raw: str | None = None
        self._in_contents = False

    def handle_starttag(self, tag: str, attrs: Sequence[tuple[str, str | None]]) -> None:
        if not _TAGS.fullmatch(tag) or self._raw or not self._may_hold(tag) or (tag == "style" and attrs):
            raise _not_allowed(f"the element <{tag}>")
        if _INLINE.fullmatch(tag) and any(name in ("class", "id", "style") for name, _ in attrs):
            raise _not_allowed(f"a style of its own for <{tag}>")
        if tag != "span":
            self.flush()
        for name, value in ((name, value or "") for name, value in attrs):
            if name == "style":
                _check_declarations(value, tag)
            elif (tag, name) == ("img", "src"):
                self.pictures.append(value)
                self._show(PICTURE)
            elif (tag, name) == ("img", "alt"):
                self.descriptions.append(_collapsed(value))
            elif name == "id":
                self._identify(tag, value)
            elif (tag, name) == ("a", "href") and value.startswith("#") and self._link is None:
                self._link = value[1:]
            elif (tag, name, value) != ("link", "href", "data:,") and not _is_among(_ATTRIBUTES, name, value):
                raise _not_allowed(f"the attribute {name} of <{tag}>")
        self._raw = tag if tag in ("style", "title") else None
        self._in_contents |= tag == "nav"
        self._keeps_spaces |= tag == "pre"
        self.contents_at += [len(self.texts)] * (tag == "nav")
        self._line += tag in _NEW_LINE
        self._column = 0 if tag in _NEW_LINE else self._column + (tag in ("td", "th"))

    def _identify(self, tag: str, name: str) -> None:
        """Notes an id. A browser takes the first of several, so each must be the only one."""
        if name in self._ids or self._heading is not None or not re.fullmatch(r"[A-Za-z][\w-]*", name):
            raise _not_allowed(f"the id {name[:40]}, which is repeated or not plain")
        self._ids.add(name)
        self._heading = name if re.fullmatch("h[1-6]", tag) else None

    @property
    def _closing(self) -> str:
        return "a" if self._link is not None else "nav" if self._in_contents else "pre"

    def _may_hold(self, tag: str) -> bool:
        if self._link is not None:
            return False
        return (not self._in_contents or tag == "a") and (not self._keeps_spaces or tag == "code")

    def _show(self, text: str) -> None:
        self.texts.append(text)
        self.places.append((self._line, self._column))

    def handle_startendtag(self, tag: str, attrs: Sequence[tuple[str, str | None]]) -> None:
        """Treats `<tag/>` as `<tag>`, as a browser does."""
        self.handle_starttag(tag, attrs)

    def handle_endtag(self, tag: str) -> None:
        if self._raw not in (None, tag) or not (self._may_hold(tag) or tag == self._closing):
            raise _not_allowed(f"a misplaced </{tag}>")
        if tag != "span":
            self.flush()
        self._link = None
        self._line += tag in _NEW_LINE
        self._raw, self._in_contents = None, self._in_contents and tag != "nav"
        self._keeps_spaces &= tag != "pre"

    def handle_data(self, data: str) -> None:
        if self._raw == "style":
            for selector, declarations in _rules(data):
                _check_declarations(declarations, selector)
        elif PICTURE in data:
            raise _not_allowed("a control character")
        else:
            self._pending.append(data)

    def flush(self) -> None:
        """Files the pending text. A span may keep whole words together, but not set a part of one apart."""
        if any(_collapsed(a[-1]) and _collapsed(b[0]) for a, b in pairwise(self._pending)):
            raise _not_allowed("markup within a word")
        data, heading = "".join(self._pending), self._heading
        self._pending, self._heading = [], None
        text = data.strip("\r\n") if self._keeps_spaces else _collapsed(data)
        if not text:
            return
        if self._link is not None:
            self.links.append((text, None if self._in_contents else len(self.texts), self._link))
        if self._raw or self._in_contents:
            (self.titles if self._raw else self.contents).append(text)
            return
        if heading is not None:
            self.headings[heading] = len(self.texts)
        self._show(text)

    def handle_comment(self, data: str) -> None:
        if self._raw or re.search("[<>]", data):
            raise _not_allowed("a comment that a browser may show")

    def handle_decl(self, decl: str) -> None:
        if decl.lower() != "doctype html":
            raise _not_allowed("a declaration")

    handle_pi = unknown_decl = handle_decl  # type: ignore[assignment]


def _not_allowed(what: str) -> RejectedError:
    return RejectedError(f"it has {what!a}, which could add to the report or hide a part of it")


def _is_among(allowed: dict[str, str], name: str, value: str) -> bool:
    return any(re.fullmatch(names, name) and re.fullmatch(values, value) for names, values in allowed.items())


def _rules(sheet: str) -> Iterator[tuple[str, str]]:
    """Yields each selector with its declarations, also those under a media query."""
    sheet = re.sub(r"""/\*[^*'"]*\*/""", " ", sheet)
    if re.search(r"[\\<]|/\*|@(?!media\b)", sheet):
        raise _not_allowed("an escape or an at-rule in its styles")
    *rules, rest = re.sub(r"@media[\w\s():.,-]*\{", "", sheet).split("}")
    for rule in filter(str.strip, [*rules, rest]):
        selector, _, declarations = rule.partition("{")
        yield selector.strip(), declarations


def _check_declarations(declarations: str, selector: str) -> None:
    for declaration in filter(str.strip, declarations.lower().split(";")):
        name, _, value = (" ".join(part.split()) for part in declaration.partition(":"))
        if name == "color":
            is_harmless = _grey(value, 255) <= _DARK
        elif name in ("background", "background-color"):
            is_harmless = bool(re.fullmatch(_TINT, value)) or _grey(value, 0) >= _PALE
        else:
            is_harmless = _is_among(_STYLES, name, value) or any(
                all(map(re.fullmatch, patterns, (selector, name, value))) for patterns in _PLACED_STYLES
            )
        if not is_harmless or not all(_suits(each, name, value) for each in selector.lower().split(",")):
            raise _not_allowed(f"the style {name}: {value[:40]}")


def _suits(selector: str, name: str, value: str) -> bool:
    """Tells whether a style is harmless within a line of text too, if the selector may apply it there.

    A span that looked unlike its sentence could set a "not" apart. The padding and border of any inline
    element take no room from the lines beside it, and so could cover them.
    """
    subject = _SUBJECT.fullmatch(selector.strip())
    if subject and subject["names"]:
        return True
    if not subject or subject["tag"] in ("", "span"):
        return _SPAN_STYLES.get(name) == value
    return not (_INLINE.fullmatch(subject["tag"]) and name.startswith(("padding", "border")))


def _grey(colour: str, otherwise: int) -> int:
    """Returns a colour's grey level, or `otherwise` if it is not opaque or not understood."""
    try:
        grey, opacity = ImageColor.getcolor(colour, "LA")  # type: ignore[misc]
    except ValueError:
        return otherwise
    return grey if opacity == 255 else otherwise
