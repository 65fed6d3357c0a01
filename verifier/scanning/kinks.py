"""Groups the crossings of a walk into switching surfaces, and ranks those as the graph's findings are ranked.

A surface is all crossings of one neuron, or between one pair of actions. Lines do not show which facets are
connected, nor how large they are, so every crossing counts alike and no surface is marked down as short.
"""

from typing import NamedTuple

import numpy as np

from verifier.adjacency.measures import NEGLIGIBLE, coefficient_cosines, lasting_shares
from verifier.adjacency.ranking import (
    BUNDLE_SHARE,
    BUNDLE_WIDTH,
    DIGITS,
    LEAST_SHARE,
    PROBED_FACETS,
    WEAK_END,
    ChangeKind,
    rounded_score,
)
from verifier.adjacency.transitions import Transition, named_pairs
from verifier.core.spec.spec import Spec
from verifier.polytopes.geometry import activation_slopes
from verifier.regions.traffic.following import pair_keys
from verifier.runtime.arrays import Floats, Indices
from verifier.runtime.numerics import thinned
from verifier.runtime.storage import batches
from verifier.scanning.crossings import Crossings, Sides, Walk
from verifier.scanning.findings import LineChange, named
from verifier.scanning.pieces import neuron_gains

# Tuning: no verdict's soundness depends on these.
_SURFACES_AT_ONCE, _CROSSINGS_AT_ONCE = 32, 2**14
_CANDIDATES = 4
"""For each finding that is asked for. Some of them will run along a better one."""
_COMPARED = 64
"""Crossings of a surface that show whether it runs along another."""


class _Surface(NamedTuple):
    score: float
    members: Indices
    """Its crossings, in order."""
    strongest: int


def rank_crossings(spec: Spec, walk: Walk, top: int) -> list[LineChange]:
    """Returns the surfaces with the highest scores, the highest first."""
    crossings, surfaces = walk.crossings, list[_Surface]()
    groups, wanted = _groups(walk) if top else [], _CANDIDATES * top
    groups.sort(key=lambda group: -group.score)
    for part in batches(len(groups), _SURFACES_AT_ONCE):
        if len(surfaces) == wanted and groups[part][0].score < surfaces[-1].score:
            break
        surfaces += _discounted(walk, groups[part])
        surfaces = sorted(surfaces, key=lambda found: (-rounded_score(found.score), found.strongest))[:wanted]
    kept = list[_Surface]()
    strongest = crossings.subset(np.array([surface.strongest for surface in surfaces], np.int64))
    sides = walk.follower.sides(strongest)
    normals = dict(zip((s.strongest for s in surfaces), _normals(walk, strongest, sides), strict=True))
    for surface in surfaces:
        for i, leader in enumerate(kept):
            if _runs_along(walk, surface, leader, normals):
                kept[i] = leader._replace(members=np.union1d(leader.members, surface.members))
                break
        else:
            kept += [surface] * (len(kept) < top)
    return [_finding(spec, walk, surface) for surface in kept]


def _groups(walk: Walk) -> list[_Surface]:
    """Groups the crossings, without those far below their group's typical strength. Scores are means."""
    crossings, follower = walk.crossings, walk.follower
    strong = np.flatnonzero(crossings.strengths > NEGLIGIBLE)
    labels, strengths = crossings.neurons[strong], crossings.strengths[strong]
    is_level = ~np.isnan(crossings.levels[strong, 0])
    outputs = crossings.outputs[strong[is_level], None]
    levels = crossings.levels[strong[is_level]] - follower.output_ranges[outputs, 0]
    keys = np.hstack([outputs, np.sort((levels * follower.output_scales[outputs]).round(DIGITS)) + 0.0])
    distinct = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    labels[is_level] = follower.policy.layers.neuron_count + distinct

    squares, sums = np.bincount(labels, strengths**2), np.bincount(labels, strengths)
    kept = np.flatnonzero(strengths * sums[labels] >= WEAK_END * squares[labels])
    kept = kept[np.argsort(labels[kept], kind="stable")]
    groups = []
    for members in np.split(strong[kept], 1 + np.flatnonzero(np.diff(labels[kept]))) if len(kept) else []:
        own = crossings.strengths[members]
        first_strongest = (own >= own.max() * (1 - 10.0**-DIGITS)).argmax()
        groups.append(_Surface(float(own.mean()), members, int(members[first_strongest])))
    return groups


def _discounted(walk: Walk, surfaces: list[_Surface]) -> list[_Surface]:
    """Lessens each score by the share of the change that is undone at once, as at a sliver."""
    follower, probes = walk.follower, [thinned(surface.members, PROBED_FACETS) for surface in surfaces]
    probed, extent = walk.crossings.subset(np.concatenate(probes)), follower.lines.extent
    sides, every = follower.sides(probed), np.arange(len(probed.outputs))
    normals = _normals(walk, probed, sides)
    shares = lasting_shares(
        follower.policy,
        follower.output_scales,
        points=sides.points,
        normals=normals,
        moves=normals @ extent.moves,
        outputs=probed.outputs,
        values=sides.values[every, :, probed.outputs],
        gradients=extent.gradients(sides.gains[every, :, probed.outputs]),
        jumps=sides.jumps[every, probed.outputs],
    )
    parts = zip(surfaces, np.split(shares, np.cumsum([*map(len, probes[:-1])], dtype=int)), strict=True)
    return [each._replace(score=each.score * max(float(own.mean()), LEAST_SHARE)) for each, own in parts]


def _normals(walk: Walk, crossings: Crossings, sides: Sides) -> Floats:
    """Returns unit normals into the region after each crossing, with each input's range as the unit."""
    follower, before = walk.follower, sides.active[:, 0]
    normals = follower.lines.extent.gradients(neuron_gains(follower.policy, before, crossings.neurons))
    signs = np.where(before[np.arange(len(before)), crossings.neurons], -1.0, 1.0)
    lengths = np.linalg.norm(normals, axis=1)
    return np.asarray(normals * (signs / np.where(lengths > 0, lengths, 1.0))[:, None])


def _runs_along(walk: Walk, surface: _Surface, leader: _Surface, normals: dict[int, Floats]) -> bool:
    """Tells whether a kink is nearly parallel to a better one, and is as a rule crossed just beside it."""
    crossings, pair = walk.crossings, [surface.strongest, leader.strongest]
    normal, is_jump = normals[leader.strongest], np.isfinite(crossings.levels[pair]).any()
    if is_jump or np.ptp(crossings.outputs[pair]) or abs(normals[surface.strongest] @ normal) < BUNDLE_SHARE:
        return False
    own = thinned(surface.members, _COMPARED)
    following = np.searchsorted(leader.members, own)
    nearest = leader.members[np.clip([following - 1, following], 0, len(leader.members) - 1)]
    here, before, after = (_points(walk, chosen) for chosen in (own, *nearest))
    gaps = np.abs(walk.follower.lines.extent.in_ranges(np.array([before, after]) - here) @ normal)
    return bool((gaps.min(axis=0) <= BUNDLE_WIDTH).mean() >= BUNDLE_SHARE)


def _points(walk: Walk, chosen: Indices) -> Floats:
    return walk.follower.lines.along(walk.crossings.segments[chosen], walk.crossings.shares[chosen, 1])


def transition_at(spec: Spec, walk: Walk, crossing: int) -> tuple[Transition, Floats]:
    """Describes one crossing for its strongest output. Also returns every output's jump."""
    follower, chosen = walk.follower, walk.crossings.subset(np.array([crossing]))
    sides, output = follower.sides(chosen), int(chosen.outputs[0])
    [normal] = _normals(walk, chosen, sides)
    [point] = sides.points
    [gains] = sides.gains
    [values] = sides.values
    main, jump = follower.lines.main_input(normal), float(sides.jumps[0, output])
    laws = np.concatenate([gains, (values - gains @ point)[..., None]], axis=2)
    before, after = follower.policy.apply_activations(values)[:, output].tolist()
    slopes = activation_slopes(follower.policy, values)[:, output, None]
    transition = Transition(
        regions=(int(chosen.regions[0, 0]), int(chosen.regions[0, 1])),
        kind=ChangeKind.JUMP if jump else ChangeKind.KINK,
        output=spec.output_names[output],
        cosine_distance=float(chosen.cosine_distances[0]),
        coefficient_cosine_distance=float(coefficient_cosines(laws[None])[0]),
        point=named(spec, point),
        values=(before, after),
        jump=jump,
        gains=named_pairs(spec, gains[:, output]),
        squashed_gains=named_pairs(spec, gains[:, output] * slopes),
        main_input=spec.input_names[main],
        rising=bool(normal[main] > 0),
    )
    return transition if transition.rising else transition.reversed(), sides.jumps[0]


def _finding(spec: Spec, walk: Walk, surface: _Surface) -> LineChange:
    lines, crossings, members = walk.follower.lines, walk.crossings, surface.members
    parts = (_points(walk, members[part]) for part in batches(len(members), _CROSSINGS_AT_ONCE))
    corners = np.array([(points.min(axis=0), points.max(axis=0)) for points in parts])
    return LineChange(
        **vars(transition_at(spec, walk, surface.strongest)[0]),
        score=surface.score,
        facets=len(np.unique(pair_keys(crossings.regions[members]))),
        size=None,
        extent=named_pairs(spec, np.array([corners[:, 0].min(axis=0), corners[:, 1].max(axis=0)])),
        line=lines.line_of(lines.rows[crossings.segments[surface.strongest]]),
        crossings=len(members),
        first_line=lines.line_of(lines.rows[crossings.segments[members[0]]]),
        neurons=tuple(np.unique(crossings.neurons[members]).tolist()),
    )
