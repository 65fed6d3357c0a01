"""Lays the report's content out as HTML and as PDF. The same software gives the same bytes.

A template may change freely, as long as it shows the blocks' text in order, adds none, and keeps to
the DejaVu fonts in the PDF.
"""

import base64
import json
import tempfile
from importlib.metadata import distribution
from pathlib import Path

import jinja2
import typst

from verifier.audit.blocks import Document, ReadFile
from verifier.audit.layout import with_layout
from verifier.core.certificate.format import RejectedError

_TEMPLATES = Path(__file__).parent / "templates"


def fonts_folder() -> Path:
    """Returns the folder of the DejaVu fonts, which matplotlib ships and every report is set in."""
    return Path(str(distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf")))


def html(document: Document, read: ReadFile) -> bytes:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["embedded"] = lambda name: base64.b64encode(read(name)).decode()
    template = environment.from_string((_TEMPLATES / "report.html").read_text("utf-8"))
    return template.render(blocks=with_layout(document.blocks)).encode()


def pdf(document: Document, read: ReadFile) -> bytes:
    """Typesets the PDF. The template reads the blocks as JSON, so no user's text is taken as markup."""
    blocks = with_layout(document.blocks)
    with tempfile.TemporaryDirectory() as scratch:
        for number, block in enumerate(blocks):
            if block["kind"] == "figure":
                Path(scratch, f"{number}.png").write_bytes(read(block["file"]))
                block["file"] = f"{number}.png"
        content = {"blocks": blocks, "footer": document.footer}
        Path(scratch, "content.json").write_text(json.dumps(content), "utf-8")
        Path(scratch, "report.typ").write_bytes((_TEMPLATES / "report.typ").read_bytes())
        try:
            return typst.compile(
                str(Path(scratch, "report.typ")),
                root=scratch,
                font_paths=[str(fonts_folder())],
                ignore_system_fonts=True,
            )
        except typst.TypstError as error:
            raise RejectedError(f"the PDF cannot be made: {error}") from None
