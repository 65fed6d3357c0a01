"""The attributes of regions that files and networkx get, as columns with one entry for each region."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from verifier.polytopes.geometry import Geometry, share_of
from verifier.runtime.arrays import Indices

_MOST_ESTIMATES = 100
"""With more regions, volumes that can only be estimated are left out: each takes a good part of a second."""

Columns = dict[str, np.ndarray]


def region_columns(geometry: Geometry, regions: Indices) -> Columns:
    """Measures these regions: their centres, boxes and laws, and their volumes if affordable."""
    (centres, radii), laws = geometry.chebyshev(regions), geometry.laws(regions)
    outer, inner = geometry.bounding_boxes(regions), geometry.inner_boxes(regions)
    columns: Columns = {"centre": centres, "radius": radii, "lower": outer[:, 0], "upper": outer[:, 1]}
    columns.update(inner_lower=inner[:, 0], inner_upper=inner[:, 1], gains=laws[..., :-1], bias=laws[..., -1])
    if any(geometry.region_set.policy.activations):
        columns["squashed_gains"] = geometry.gains(regions, centres)[1]
    if geometry.has_vertices or len(geometry.region_set) <= _MOST_ESTIMATES:
        volumes = geometry.volumes(regions)
        columns["volume"], columns["volume_is_exact"] = volumes.values, volumes.exact
        columns["inner_box_share"] = share_of(geometry.box_volumes(inner, regions), volumes.values)
        if not geometry.has_vertices:
            columns["volume_low"], columns["volume_high"] = volumes.low, volumes.high
    return columns


def records(columns: Columns) -> Iterator[dict[str, Any]]:
    """Yields a dictionary for each entry. What could not be computed is None."""
    lists = (np.where(np.isfinite(c), c, None) if not np.isfinite(c).all() else c for c in columns.values())  # type: ignore[call-overload]
    return (dict(zip(columns, row, strict=True)) for row in zip(*(c.tolist() for c in lists), strict=True))
