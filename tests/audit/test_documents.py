"""The PDF and the HTML page, as a reader's programs see them."""

import html
import re
import shutil
import subprocess
from collections import Counter

import onnx
import pypdfium2
import pytest

import verifier
from tests.audit.folders import AWKWARD, SPEC, forging, save_model
from tests.dynamics import write
from verifier.audit.content import document_of
from verifier.audit.wording import margin_cell
from verifier.core.audit.record import Margin

MILLIMETRE = 72 / 25.4


def pages_of(folder):
    return [page.get_textpage() for page in pypdfium2.PdfDocument(folder / "report.pdf")]


def squeezed(text):
    return re.sub(r"\s", "", text)


def test_the_first_page_has_the_result_and_its_limits(original):
    first = squeezed(pages_of(original.folder)[0].get_text_range())
    names, warnings = [finding.name for finding in original.report.properties], original.report.warnings
    assert warnings
    for text in (
        "The policy violates 4 of 13 properties.",
        "Not covered",
        "proved: at least",
        "TF32",
        *names,
        *warnings,
    ):
        assert squeezed(text) in first


def test_both_documents_have_all_the_content_as_text(original):
    printed = squeezed("".join(page.get_text_range() for page in pages_of(original.folder)))
    page = (original.folder / "report.html").read_text("utf-8")
    shown = squeezed(html.unescape(re.sub(r"<[^>]*>", "", page)))
    blocks = document_of(original.report).blocks
    texts = [
        block["text"] for block in blocks if block["kind"] in ("title", "heading", "paragraph", "signatures")
    ]
    for text in (*texts, AWKWARD, "<b>#h(1fr)", original.report.identity.model.sha256):
        assert squeezed(text) in printed
        assert squeezed(text) in shown
    assert not re.search(r"<script|<b>|https?:", page)


@pytest.mark.skipif(not shutil.which("sha256sum"), reason="the documented command needs coreutils")
@pytest.mark.usefixtures("verdicts_only")
def test_the_signed_hash_covers_the_weights(tmp_path):
    graphs, signed = set(), set()
    for gain in (-1.0, -2.0):
        path = save_model(tmp_path / str(gain) / "policy.onnx", gain)
        onnx.save(onnx.load(path), path, save_as_external_data=True, location="w 1.data", size_threshold=0)
        spec = write(path.parent, None, inputs=SPEC["inputs"], properties=[{"then": "u <= 1"}])
        folder = verifier.write_audit(spec, path.parent / "audit").folder
        [command] = re.findall("<pre>(sha256sum.*)</pre>", (folder / "report.html").read_text("utf-8"))
        digest = subprocess.check_output(html.unescape(command), shell=True, cwd=path.parent, text=True)[:64]
        first, *_, last = (page.get_text_range() for page in pages_of(folder))
        assert digest in first
        assert digest in last.partition("By signing")[2]
        assert verifier.recheck(folder).sha256["model"] == digest
        graphs.add(path.read_bytes())
        signed.add(digest)
    assert (len(graphs), len(signed)) == (1, 2)


@pytest.mark.usefixtures("verdicts_only")
def test_the_first_page_says_if_the_spec_names_another_model(tmp_path):
    spec = write(tmp_path, None, inputs=SPEC["inputs"], properties=[{"then": "u <= 1"}])
    folder = verifier.write_audit(spec, tmp_path / "audit", model=save_model(tmp_path / "other.onnx")).folder
    first = squeezed(pages_of(folder)[0].get_text_range())
    assert squeezed("The spec names the model policy.onnx, which was not audited.") in first


def test_long_words_stay_on_the_page(folder):
    with forging(folder) as (report, _):
        report["warnings"] = ["W" * 300 + "\x00\u202e"]
        report["identity"]["command"] = "verifier audit " + "/folder" * 60
    for page in pages_of(folder):
        right = max(page.get_rect(i)[2] for i in range(page.count_rects()))
        assert right < 192 * MILLIMETRE


def test_the_page_in_a_browser(original, folder, browser):
    document = browser.open(folder / "report.html").driver.page_source
    assert f"<h1>{html.escape(AWKWARD)}</h1>" in document
    kinds = Counter(figure.stem.rstrip("-0123456789") for figure in (folder / "figures").iterdir())
    assert kinds == {"counterexample": 4, "reachable-sets": 3, "graph": 1, "regions": 1}
    assert document.count('src="data:image/png') == kinds.total()
    assert "default-src 'none'" in document


def test_a_margin_that_was_only_found_does_not_look_proved(original):
    finding = original.report.properties[0].model_copy(update={"margin": Margin(proved=None, found=0.121)})
    assert margin_cell(finding)[0] == "found: at most 0.13"
