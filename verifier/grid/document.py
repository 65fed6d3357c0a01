"""Writes a net in the JSON that `pandapower.from_json` opens. It does not need pandapower."""

import json
from collections.abc import Sequence

from verifier.core.spec.spec import PlantGrid
from verifier.grid.tables import Frame, frames_at, net_of

_VERSION = "3.1.0"
"""Tables of this format are complete as they are. Every later release opens it, and adds what it lacks."""


def pandapower_json(plant: PlantGrid, feed: Sequence[float], name: str) -> str:
    source = net_of(plant)
    entries = {
        "written_by": "verifier",  # `outputs/file_kinds.py` recognises the file by this first entry.
        "name": name,
        "version": _VERSION,
        "format_version": _VERSION,
        "f_hz": source.f_hz,
        "user_pf_options": dict(source.options),
    } | {table: _encoded(frame) for table, frame in frames_at(plant, feed).items()}
    net = {"_module": "pandapower.auxiliary", "_class": "pandapowerNet", "_object": entries}
    return json.dumps(net, indent=2) + "\n"


def _encoded(frame: Frame) -> dict[str, object]:
    content = json.dumps({"columns": frame.columns, "index": frame.numbers, "data": frame.data})
    signature = {"_module": "pandas.core.frame", "_class": "DataFrame"}
    return signature | {"_object": content, "orient": "split", "dtype": frame.types}
