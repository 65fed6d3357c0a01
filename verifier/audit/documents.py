"""Lays the report's content out as HTML and as PDF. The same record gives the same bytes."""

import base64
import json
import tempfile
from collections.abc import Callable
from importlib.metadata import distribution, version
from pathlib import Path

import jinja2
import typst

from verifier.audit.content import content
from verifier.audit.record import Report
from verifier.certificate.format import RejectedError

_TEMPLATES = Path(__file__).parent / "templates"

Read = Callable[[str], bytes]
"""Gives a file of the audit's folder."""


def versions() -> dict[str, str]:
    """Of all that shapes the documents' bytes. The PDF's fonts are those that matplotlib ships."""
    return {name: version(name) for name in ("verifier", "typst", "jinja2", "matplotlib")}


def html(report: Report, read: Read) -> bytes:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["embedded"] = lambda name: base64.b64encode(read(name)).decode()
    template = environment.from_string((_TEMPLATES / "report.html").read_text("utf-8"))
    return template.render(blocks=content(report)).encode()


def pdf(report: Report, read: Read) -> bytes:
    """The template reads the blocks as JSON strings, so no user's text is ever taken as markup."""
    blocks = content(report)
    fonts = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf")
    with tempfile.TemporaryDirectory() as scratch:
        for number, block in enumerate(blocks):
            if block["kind"] == "figure":
                Path(scratch, f"{number}.png").write_bytes(read(block["file"]))
                block["file"] = f"{number}.png"
        footer = f"Model SHA-256 {report.identity.model.sha256[:16]}…"
        Path(scratch, "content.json").write_text(json.dumps({"blocks": blocks, "footer": footer}), "utf-8")
        Path(scratch, "report.typ").write_bytes((_TEMPLATES / "report.typ").read_bytes())
        try:
            return typst.compile(
                str(Path(scratch, "report.typ")),
                root=scratch,
                font_paths=[str(fonts)],
                ignore_system_fonts=True,
            )
        except typst.TypstError as error:
            raise RejectedError(f"the PDF cannot be made: {error}") from None
