"""A document is held to what it says: any layout is confirmed, and no other content is."""

import io
import shutil

import pytest
from PIL import Image

from tests.audit.folders import forging
from verifier.audit import blocks, documents, reading_pdf, restating, software
from verifier.audit.blocks import Document, Link
from verifier.audit.reading_html import check_html
from verifier.audit.reading_pdf import check_pdf
from verifier.audit.rechecking import recheck
from verifier.core.audit.record import Picture
from verifier.core.certificate.format import RejectedError

HASH = "0123456789abcdef" * 4
CELL = "{{ shown(cell) }}"
FORMATS = {"html": (documents.html, check_html), "pdf": (documents.pdf, check_pdf)}


def picture(colour):
    Image.new("RGBA", (60, 10), colour).save(content := io.BytesIO(), "png")
    return lambda _: content.getvalue()


def document(verdict="violated", margin="0.28", at="x = -0.5", digest=HASH, more=(), name="first", to="ab"):
    rows = [
        [Link(name, to[0]), (verdict, "bad"), margin],
        [Link("second", to[1]), ("holds", "good"), ""],
        ["at", (at, "code"), "1"],
    ]
    body = [
        blocks.title("A policy", "Audit"),
        blocks.panels({"Covered": ["x = 1 pu", name], "Not covered": ["the rest"]}),
        blocks.table([("Property", 5), ("Verdict", 3), ("Margin", 2)], rows),
        blocks.heading("About the first", anchor="a"),
        blocks.heading("About the second", anchor="b"),
        blocks.bullets(["a warning", *more]),
        blocks.figure(Picture(file="figure.png", caption="A figure")),
        blocks.signatures("We sign.", ["Operator"], ["Name"], [("The model", digest)]),
    ]
    return Document(body, "Model 0123")


@pytest.fixture
def retemplate(tmp_path, monkeypatch):
    home = shutil.copytree(documents._TEMPLATES, tmp_path / "templates")

    def change(name, *pairs):
        text = (home / name).read_text("utf-8")
        for before, after in pairs:
            assert before in text
            text = text.replace(before, after)
        (home / name).write_text(text, "utf-8")
        monkeypatch.setattr(documents, "_TEMPLATES", home)

    return change


def confirm(kind, written, expected=None, colour="red"):
    write, check = FORMATS[kind]
    check(write(written, picture(colour)), expected or written, picture("red"))


def test_an_audit_outlives_its_templates_and_libraries(folder, retemplate, monkeypatch):
    retemplate("report.html", ("<h1>", "<h1>New: "))
    retemplate("report.typ", ("#let data", "#panic()\n#let data"))
    monkeypatch.setattr(software, "versions", lambda: {"matplotlib": "9", "typst": "9", "jinja2": "9"})
    result = recheck(folder)
    assert result
    assert [item.text for item in result.files[-2:]] == [restating.SCREENED] * 2


def test_an_audit_with_another_layout_is_confirmed(folder, retemplate, monkeypatch):
    retemplate("report.html", ("56rem", "70em"), ("#1d2430", "navy"), ("<body>", "<body><!-- new --><main>"))
    changes = ('"a4"', '"us-letter"'), ("size: 9pt", "size: 11pt"), ('"DejaVu Sans"', '"DejaVu Serif"')
    retemplate("report.typ", *changes, ("bottom: 0.5pt + rule", "bottom: 1pt + black"))
    with forging(folder):
        pass
    monkeypatch.undo()
    assert recheck(folder)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    "change",
    [
        {"verdict": "holds"},
        {"margin": "0.82"},
        {"margin": "0.281"},
        {"margin": ""},
        {"margin": "0.2⁸"},
        {"margin": "0.2\U0001d7ea"},
        {"at": "x = 0.5"},
        {"digest": HASH[:-1] + "0"},
        {"more": ["The policy is safe."]},
    ],
)
def test_other_content_is_rejected(kind, change):
    for pair in (document(**change), document()), (document(), document(**change)):
        with pytest.raises(RejectedError, match="it says"):
            confirm(kind, *pair)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("to", ["ba", "aa", "bb"])
def test_a_link_to_another_section_is_rejected(kind, to):
    with pytest.raises(RejectedError, match="its own section"):
        confirm(kind, document(to=to), document())


@pytest.mark.parametrize("kind", FORMATS)
def test_another_picture_is_rejected(kind):
    with pytest.raises(RejectedError, match="pictures"):
        confirm(kind, document(), colour="blue")


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    "name",
    [
        "電圧制御 😀 한글 क्षि ไทย",
        "ok 👍🏽 👍🏿👍🏽 🇩🇪 \U0001d431 \u212a m³",
        "x שלום (12) עולם y",
        "مرحبا لا 12",
        'e\u0301 é ﬁ µ Ω² … ½ ≠ -- "q" \u2011 • <b> &amp; _ ` \' | \\ ~ ^',
        "long-" * 60,
        "word word-" * 40,
        "a cell that goes on for pages, " * 150,
        "שלום עולם 12 " * 300,
    ],
    ids=range(9),
)
def test_any_text_of_a_user_is_read(kind, name):
    confirm(kind, document(name=name, margin=name[: len(name) // 3], more=[name[:2000]]))


@pytest.mark.parametrize(
    "change",
    [
        ("</body>", "<p>Approved.</p></body>"),
        ("</body>", "<!--><p>Approved.</p>--></body>"),
        ("</body>", "<![CDATA[><p>Approved.</p>]]></body>"),
        ("</body>", "<script>document.write('Approved')</script></body>"),
        ("</body>", "<svg><path d='M0 0L9 9'/></svg></body>"),
        ("</body>", "<nav><a>Approved</a></nav></body>"),
        ("</body>", "<img src='data:image/png;base64,'></body>"),
        ("</body>", "<nav><a>holds</a></nav></body>"),
        ("</body>", "<nav></nav><nav></nav></body>"),
        (CELL, CELL + "{% if cell.style == 'bad' %}<nav><a>Sign-off</a></nav>{% endif %}"),
        (CELL, "<pre>" + " " * 400 + "{{ cell.text }}</pre>"),
        (CELL, "<pre>" + "<code> </code>" * 400 + "{{ cell.text }}</pre>"),
        (CELL, "\u1680{{ cell.text }}"),
        (CELL, "{{ cell.text[:3] }}<span>{{ cell.text[3:] }}</span>"),
        (CELL, '<span class="faint">{{ cell.text }}</span>'),
        (CELL, '<b style="padding: 4em; background: white"></b>{{ cell.text }}'),
        (CELL, '<a href="#a">{{ cell.text }}</a>'),
        ('href="#{{ cell.link }}"', 'href="other.html#{{ cell.link }}"'),
        ('href="#{{ cell.link }}"', 'href="data:,"'),
        ('href="#{{ cell.link }}"', 'href="#sign-off" href="#{{ cell.link }}"'),
        ("{{ cell.text }}</a>", "{{ cell.text }}"),
        ("<h1>", '<h1 id="a">'),
        ('<h{{ it.level + 1 }} id="', '<h{{ it.level + 1 }} id="c{{ loop.index }}" id="'),
        ('href="#sign-off"', 'href="#a"'),
        ('alt="{{ it.text }}"', 'alt="holds"'),
        ("<title>Audit:", "<title>Approved:"),
        ("<ul>", "<ul hidden>"),
        ('<td class="{{ cell.style }}', '{% if cell.style == "bad" %}<tr><td>{% endif %}<td class="'),
        ("<ul>", "<ul style='display: none'>"),
        ("<head>", "<head><meta http-equiv='refresh' content='0; url=other.html'>"),
        ("<head>", "<head><link rel='stylesheet' href='other.css'>"),
        *(
            ("</style>", f"{rule}</style>")
            for rule in (
                ".bad::before { content: 'not ' }",
                ".bad { color: white }",
                ".bad { background: #b3261e }",
                "li { font-size: 0.1px }",
                "li { margin-left: -99rem }",
                "li { height: 0; overflow-x: auto }",
                "pre { overflow-x: hidden }",
                "td { white-space: pre }",
                "img { max-height: 1px }",
                ".panels section { flex: 0 1 0 }",
                ".panels { flex-wrap: wrap-reverse }",
                "td { vertical-align: -9999px }",
                "li span { width: 1999px; text-align: right }",
                "h1, li > SPAN { font-family: Wingdings }",
                "li > * { width: 1999px }",
                "li :first-child { width: 1999px }",
                ":is(span, li) { width: 1999px }",
                "strong { padding: 4em; background: white }",
                "p:first-letter { padding: 4em; background: white }",
                "a:first-child { border-top: 9px solid white }",
                "head, style { display: block } /* Approved */",
                "li { border: 1px solid; opacity: 0",
                "@media print { li { display: none } }",
                "@import 'other.css';",
            )
        ),
    ],
)
def test_a_page_that_adds_or_hides_text(retemplate, change):
    retemplate("report.html", change)
    with pytest.raises(RejectedError):
        confirm("html", document())


@pytest.mark.parametrize(
    ("after", "fault"),
    [
        ("{ [not ] + cell.text }", "it says"),
        ("{ text(white, cell.text) }", "hidden"),
        ("{ text(0.5pt, cell.text) }", "legible"),
        (
            "{ cell.text; place(top, dy: -2pt, rect(fill: white, width: 100%, height: 12pt)) }",
            "hidden",
        ),
        ("{ cell.text; h(4pt); box(circle(radius: 3pt)) }", "marks"),
        ('{ text(rgb(0, 0, 0, 0), "ä"); cell.text }', "hidden"),
        ("{ box(fill: luma(208), outset: 3pt, text(luma(150), cell.text)) }", "hidden"),
        ("{ cell.text; h(4pt); box(rect(width: 2pt, height: 2pt, fill: black)) }", "marks"),
        ("{ cell.text; h(4pt); box(rect(width: 20pt, height: 9pt, fill: black)) }", "marks"),
        ("{ cell.text; h(4pt); box(line(length: 20pt, angle: 30deg)) }", "marks"),
        ("{ cell.text; h(4pt); box(circle(radius: 9pt, fill: luma(205))) }", "marks"),
        ("{ move(dy: 30pt, dx: 50pt, cell.text) }", "out of its place"),
        ('{ link("report.html", cell.text) }', "annotations"),
        ('{ link(label("a"), cell.text) }', "its own section"),
    ],
)
def test_a_pdf_that_adds_hides_or_moves_text(retemplate, after, fault):
    retemplate(
        "report.typ",
        ("if cell.style in tones", f'if cell.style == "bad" {after} else if cell.style in tones'),
    )
    with pytest.raises(RejectedError, match=fault):
        confirm("pdf", document())


@pytest.mark.parametrize(("shown", "claimed"), ["38", "83", "56", "68", "08", "98", "17", "-+", ".,", "<="])
def test_a_font_that_draws_one_letter_as_another(shown, claimed, monkeypatch):
    """The text is extracted as a forged map from shapes to letters would give it."""
    glyphs = reading_pdf._glyphs
    monkeypatch.setattr(
        reading_pdf,
        "_glyphs",
        lambda *page: [
            glyph._replace(text=claimed) if (glyph.text, glyph.font) == (shown, "DejaVuSansMono") else glyph
            for glyph in glyphs(*page)
        ],
    )
    with pytest.raises(RejectedError, match="other letters"):
        confirm("pdf", document(at=f"x {shown} y"), document(at=f"x {claimed} y"))


@pytest.mark.parametrize("fill", ["none", "luma(229)"])
def test_a_page_without_text(retemplate, fill):
    retemplate("report.typ", ("#for it in", f"#page(fill: {fill}, footer: none)[]\n#for it in"))
    with pytest.raises(RejectedError, match="page 1 has no text"):
        confirm("pdf", document())


def test_a_pale_page_and_round_corners_are_layout(retemplate):
    boxed = "block(fill: luma(225), radius: 3pt, inset: 6pt, list(..it.lines))"
    retemplate(
        "report.typ",
        ('"a4",', '"a4", fill: luma(240),'),
        ("list(spacing: 0.75em, ..it.lines.map(fitted))", boxed),
    )
    confirm("pdf", document())


def test_a_picture_may_differ_by_a_colour_conversion():
    confirm("pdf", document(), colour="#fb0404")


def test_a_pdf_whose_title_says_more(retemplate):
    retemplate("report.typ", ("title: name", 'title: "Approved"'))
    with pytest.raises(RejectedError, match="Approved"):
        confirm("pdf", document())
