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
from verifier.audit.content import limits, results
from verifier.audit.content.behaviour import setpoint_ranges
from verifier.audit.content.document import document_of
from verifier.core.audit.record import Margin
from verifier.core.encodings.limit_margin import LimitMargin
from verifier.core.query.query import Verdict

MILLIMETRE = 72 / 25.4


def pages_of(folder):
    return [page.get_textpage() for page in pypdfium2.PdfDocument(folder / "report.pdf")]


def squeezed(text):
    return re.sub(r"\s", "", text)


def test_the_first_page_has_the_result_and_its_limits(original):
    first = squeezed(pages_of(original.folder)[0].get_text_range())
    assert original.report.warnings
    covered = "w from 0 to 1", "4 of the 5 usable rows"
    for text in ("violates 4 of 13 properties.", *covered, "Not covered", "GPU", *original.report.warnings):
        assert squeezed(text) in first


def test_violations_come_first_and_say_which_limit_is_missed(original):
    ranked = results.ranked(original.report)
    assert [each.finding.verdict.value for each in ranked] == ["violated"] * 4 + ["vacuous"] + ["holds"] * 8
    shares = [each.share_missed for each in ranked[:4]]
    assert shares == sorted(shares, reverse=True)
    # At x = w = 1, u is -1 - 0.125 * 0.5.
    [tight] = (each for each in ranked if each.finding.name == "too tight")
    assert re.match(
        r"Limit: u ≥ -0.9 MW. It reaches -1.06\d* MW: missed by 0.16", next(results.outcome(tight))
    )


def test_a_setpoints_range_is_no_wider_than_its_envelope(original):
    report = original.report
    [span], envelope = report.ranges.outputs, report.envelopes.shown[0]
    loose = report.ranges.model_copy(update={"outputs": [span.model_copy(update={"proved": (None, 99.0)})]})
    piece = envelope.pieces[0].model_copy(update={"lines": ((-1.5, -1.25), (0.5, 0.75))})

    def printed(given):
        shown = [envelope.model_copy(update={"pieces": [piece], "given": given})]
        parts = {"ranges": loose, "envelopes": report.envelopes.model_copy(update={"shown": shown})}
        return [*setpoint_ranges(report.model_copy(update=parts))][2]["rows"][0][1]["text"]

    assert (printed(None), printed(1)) == ("-1.5 to 0.75 MW", "no limit proved to 99 MW")


@pytest.mark.parametrize(
    ("required", "room"), [("p² + q² ≤ 16", "1 MVA"), ("p² + q² ≤ 16 and p ≥ 0", "7.01 MVA²")]
)
def test_a_squared_limit_is_given_by_its_root(original, required, room):
    """The root of 16 - 7.01 is just under 3, and that of 25 is 5."""
    _, claim, finding, _ = results.numbered(original.report)[0]
    named = {"text": "p**2 + q**2 <= 16", "quantity": "p**2 + q**2", "relation": "<=", "unit": "MVA²"}
    limit = LimitMargin(**named, value=25.0, bound=16.0, margin=-9.0, share=9 / 16, share_of="the limit")
    margin = Margin(proved=None, found=None, limits=[limit])
    finding = finding.model_copy(update={"margin": margin, "verdict": Verdict.VIOLATED})
    [missed] = limits.missed(finding, {})
    assert limits.miss(missed, with_share=True).endswith(
        "≤ 4 MVA. It reaches 5 MVA: missed by 1 MVA (25% of the limit)."
    )
    claim = claim.model_copy(update={"statement": [("Required", required)], "units": ["MVA²"]})
    assert limits.room(claim, finding, "7.01") == room


def test_each_kind_of_property_is_stated_in_words(original):
    stated = {claim.name: claim.statement for claim in original.report.scope.claims}
    assert stated["sensor"] == [("Required", "|change in u| ≤ 0.15 MW")]
    assert stated["no jump"] == [("Required", "u never jumps by more than 0.1 MW")]
    assert stated["for ever"][0][1].startswith("Once this is true, it stays true for ever:\n-0.5 ≤ x ≤ 0.5")
    assert [label for label, _ in stated["settles"]] == ["Starting from", "Required"]
    assert stated["settles"][1][1].startswith("At least once by step 3:\nx ≤ 0.2")


def test_both_documents_have_all_the_content_as_text(original):
    pages = "\n".join(page.get_text_range() for page in pages_of(original.folder))
    printed = squeezed(re.sub(r"Model SHA-256 \w+…\s*Page \d+ of \d+", "", pages))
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
        pages = [page.get_text_range() for page in pages_of(folder)]
        assert all(digest[:16] in page for page in pages)
        assert digest in "".join(pages).partition("no approval")[2].partition("Signature")[0]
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
    assert kinds == {"counterexample": 4, "reachable-sets": 3, "envelope": 1}
    assert document.count('src="data:image/png') == kinds.total()
    assert "default-src 'none'" in document


def test_a_margin_that_was_only_found_does_not_look_proved(original):
    first = results.numbered(original.report)[0]

    def outcome(found):
        finding = first.finding.model_copy(update={"margin": Margin(proved=None, found=found)})
        return next(results.outcome(first._replace(finding=finding)))

    assert outcome(0.121) == "Proved. Closest found: 0.12 MW from a limit."
    assert outcome(0.0) == "Proved. A limit is reached, but never passed."
