"""The report on a small screen, on a phone and on paper, in both browsers and in the PDF."""

import re

import pypdfium2
import pytest

from tests.browser import A4
from verifier.audit import blocks, documents
from verifier.audit.content.document import document_of
from verifier.core.audit.record import GridScope, NearScope, Quantity

STAMP = "2024-03-31 00:00:00.000+01:00"
LETTER = (21.59, 27.94)
LONG = "the southern substation's second voltage controller, as retrained after the storms, " * 4

OVERFLOWING = """
return [...document.querySelectorAll("*")]
  .filter((element) => element.clientWidth && element.scrollWidth > element.clientWidth + 1)
  .map((element) => element.textContent.slice(0, 60))"""

# Lists each short word or number that takes more than one line.
BROKEN_WORDS = """
const broken = [], range = document.createRange(), texts = document.createTreeWalker(document.body, 4);
while (texts.nextNode()) for (const word of texts.currentNode.data.matchAll(/(?<!\\S)[\\w.]{2,10}(?!\\S)/g)) {
  range.setStart(texts.currentNode, word.index);
  range.setEnd(texts.currentNode, word.index + word[0].length);
  if (new Set([...range.getClientRects()].filter((box) => box.width).map((box) => box.top)).size > 1)
    broken.push(word[0]);
}
return broken"""


def changed(record, **fields):
    return record.model_copy(update=fields)


@pytest.fixture(scope="module")
def crowded(original):
    """The audit, with as many properties again twice, and all that can lengthen its first screen."""
    report = original.report
    inputs = [
        Quantity(name=f"voltage_at_bus_{k}", unit="kV", values=f"19.{k}5 to 21.{k}5") for k in range(40)
    ]
    factors = [
        Quantity(name=f"{kind}_{k}", unit="", values=f"0.{k}25 to 1.{k}25")
        for kind in ("load", "sgen")
        for k in (1, 2)
    ]
    factors.append(Quantity(name="slack", unit="pu", values="0.985 to 1.035"))
    grid = GridScope(
        file=f"{LONG}.json",
        contents="1,354 energised buses, and more",
        factors=factors,
        injections=[],
        band=None,
    )
    scope = changed(
        report.scope,
        name=LONG,
        readings=inputs,
        assumptions=[f"abs(x - w) <= 1.{k}" for k in range(12)],
        ranges_from_data=["x"],
        near=NearScope(trace=f"{LONG}.csv", stored_as="data/log.csv", rows=525_600, within=inputs, free=[]),
        plant=changed(report.scope.plant, grid=grid, rates=["rate of x = -x"], period="1"),
        claims=[changed(each, loadings=[("loading_line_0", 112.5)]) for each in report.scope.claims] * 3,
    )
    findings = [changed(each, picture=None, name=f"{each.name} of {LONG[:70]}") for each in report.properties]
    findings[1] = changed(findings[1], evidence=changed(findings[1].evidence, missing_because="time ran out"))
    warnings = [f"warning {k} about {LONG[:90]}" for k in range(12)]
    trace = changed(report.trace, rows_under=report.trace.rows_under * 3, period=(STAMP, STAMP))
    return changed(report, scope=scope, properties=findings * 3, warnings=warnings, trace=trace)


def saved(report, original, tmp_path):
    (path := tmp_path / "report.html").write_bytes(documents.html(document_of(report), reader(original)))
    return path


def reader(original):
    return lambda name: (original.folder / name).read_bytes()


def test_the_first_screen_has_the_verdict_and_what_is_covered(crowded, original, browser, tmp_path):
    draft = changed(crowded, scope=changed(crowded.scope, unconfirmed=["a guess"] * 25))
    ranges_only = changed(
        crowded, scope=changed(crowded.scope, inputs=crowded.scope.readings, near=None, plant=None)
    )
    ranges_only = changed(
        ranges_only, properties=[changed(each, counterexample=None) for each in crowded.properties]
    )
    for report, covered in (
        (crowded, "525,600 rows"),
        (draft, "1,354 buses"),
        (changed(crowded, trace=None), "1,354 buses"),
        (ranges_only, "19.05 to 21.05 kV"),
    ):
        browser.open(saved(report, original, tmp_path), 1366, 650)
        assert 0 < browser.box(".banner")["top"] < browser.box(".panels")["bottom"] <= 650
        assert covered in browser.find(".panels").text.partition("Not covered")[0]
        assert "violates 12 of 39" in browser.find(".banner").text


def test_nothing_is_clipped_or_broken_on_a_phone(crowded, original, browser, tmp_path):
    for path in saved(crowded, original, tmp_path), original.folder / "report.html":
        browser.open(path, 390, 800)
        assert browser.run(OVERFLOWING) == []
        assert browser.run(BROKEN_WORDS) == []


def test_a_row_leads_to_its_section(original, browser):
    browser.open(original.folder / "report.html").find('td a[href="#property-11"]').click()
    assert browser.find("#property-11").text == "11. too steep"
    assert abs(browser.box("#property-11")["top"]) < 2


def check_printed(content, report):
    pages = [page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(content)]
    # Only at a hyphen may an English word break, which pdfium marks.
    printed = {word for page in pages for word in page.replace("\ufffe", "-").split()}
    cells = (cell for row in blocks.rows_of(document_of(report).blocks) for cell in row.cells)
    words = {word for cell in cells for word in cell.split() if re.fullmatch(r"[\w.]+|\S*[0-9]\S*", word)}
    assert {word for word in words if len(word) <= 20 or re.fullmatch("[0-9a-f]{64}", word)} <= printed
    first, last = (
        next(k for k, page in enumerate(pages) if text in " ".join(page.split()))
        for text in ("No. Property Verdict Outcome", "The properties are the requirements")
    )
    assert last > first + 1
    assert all("No. Property Verdict Outcome" in " ".join(page.split()) for page in pages[first:last])
    [signed] = (page for page in pages if "no approval to operate" in " ".join(page.split()))
    identity = report.identity
    assert {"Sign-off", identity.signed_sha256, identity.signed_spec_sha256, "Signature"} <= {*signed.split()}


@pytest.mark.parametrize("paper", [A4, LETTER], ids=["A4", "Letter"])
def test_the_page_printed_with_margins_of_an_inch(crowded, original, browser, paper, tmp_path):
    check_printed(browser.open(saved(crowded, original, tmp_path)).pdf(2.54, paper), crowded)


def test_the_pdf(crowded, original):
    check_printed(documents.pdf(document_of(crowded), reader(original)), crowded)
