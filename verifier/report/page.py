"""Writes the interactive page, one HTML file that needs no network.

It holds plotly.js, our scripts from `browser/`, and the tree itself. So the browser can work out any cut
through the domain at any zoom.
"""

import base64
import hashlib
import html
import json
from importlib.resources import files
from string import Template

from verifier.report.page_data import data_of
from verifier.report.scene import Scene
from verifier.report.style import printable
from verifier.runtime.errors import BadInputError

MOST_BYTES = 200 * 2**20
"""Browsers refuse texts not much longer than this."""

_SCRIPTS = (
    *("policy", "domain", "cut", "text", "state"),
    *("parts", "marks", "trace", "map", "curve", "surface", "graph", "tree"),
    *("plot", "gestures", "controls", "main"),
)
"""They make one script, and each may use the names of the others."""


def _source(name: str) -> str:
    return (files("verifier.report") / "browser" / name).read_text("utf-8")


def _digest(script: str) -> str:
    """Names a script in the security policy, which lets no other run."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _check_size(scene: Scene) -> None:
    per_region = (len(scene.spec.inputs) + 1) * (len(scene.spec.outputs) + 1) + 9
    numbers = scene.tree.regions * per_region + 5 * len(scene.drawn_graph.pairs)
    if (size := numbers * 16 // 3) > MOST_BYTES:
        raise BadInputError(
            f"the page would take {size // 2**20} MiB, and may take {MOST_BYTES // 2**20}; "
            "narrow the domain, or write PNG or SVG"
        )


def page(scene: Scene) -> str:
    _check_size(scene)
    library = _source("plotly.min.js")
    script = '"use strict";\n' + "".join(_source(f"{name}.js") for name in _SCRIPTS)
    return Template(_source("page.html")).substitute(
        title=html.escape(printable(scene.spec.name, 200)),
        style=_source("page.css"),
        # Without a "<", nothing in the data can end its element.
        data=json.dumps(data_of(scene), allow_nan=False, default=int).replace("<", "\\u003c"),
        library=library,
        script=script,
        digests=f"{_digest(library)} {_digest(script)}",
    )
