"""Finds a region by its pattern, or by a pattern with one bit flipped, in constant time."""

from typing import NamedTuple

import numpy as np

from verifier.arrays import Indices
from verifier.kernels.jit import inline, kernel
from verifier.regions.patterns import Patterns

MISSING = -1

_LOW = 2**32 - 1
"""A slot has a region's number in these bits, and a part of its hash in the others."""


class Lookup(NamedTuple):
    keys: Indices
    """[bytes, 256]: a pattern's hash is the exclusive or of one entry for each byte, and is linear in its
    bits."""
    slots: Indices
    patterns: Patterns
    slices: Indices

    @classmethod
    def of(cls, patterns: Patterns, slices: Indices) -> "Lookup":
        keys = np.zeros((patterns.shape[1], 1), np.int64)
        for bit in np.random.default_rng(0).integers(2**62, size=(8, patterns.shape[1], 1)):
            keys = np.hstack([keys, keys ^ bit])
        lookup = cls(keys, np.full(1 << (3 * len(patterns)).bit_length(), MISSING), patterns, slices)
        _insert(lookup)
        return lookup

    def find(self, patterns: Patterns, slices: Indices) -> Indices:
        """Each pattern's region, or `MISSING`."""
        found = np.empty((len(patterns), 1), np.int64)
        _find(self, np.ascontiguousarray(patterns), slices, np.full(found.shape, -1), True, found)
        return found[:, 0]

    def find_flipped(self, regions: Indices, bits: Indices) -> Indices:
        """[regions, columns]: the region whose pattern differs in just that bit. `MISSING` for a bit of
        -1."""
        found = np.full(bits.shape, MISSING)
        if not self.patterns.size:
            return found
        _find(self, self.patterns[regions], self.slices[regions], bits, False, found)
        return found


@inline
def _hash(keys: Indices, pattern: Patterns, part: int) -> int:
    value = part % 2**20 * 0x1F3D5B79A1B
    for byte in range(len(pattern)):
        value ^= keys[byte, pattern[byte]]
    return value


@kernel
def _insert(lookup: Lookup) -> None:
    last = len(lookup.slots) - 1
    for region in range(len(lookup.patterns)):
        value = _hash(lookup.keys, lookup.patterns[region], lookup.slices[region])
        slot = value & last
        while lookup.slots[slot] != MISSING:
            slot = (slot + 1) & last
        lookup.slots[slot] = value & ~_LOW | region


@kernel
def _find(
    lookup: Lookup, patterns: Patterns, slices: Indices, bits: Indices, plain: bool, out: Indices
) -> None:
    last = len(lookup.slots) - 1
    for i in range(len(patterns)):
        own = _hash(lookup.keys, patterns[i], slices[i])
        # Without branches, the first slots come from memory all at once.
        for column in range(bits.shape[1]):
            bit = max(bits[i, column], 0)
            out[i, column] = lookup.slots[
                (own if plain else own ^ lookup.keys[bit >> 3, 1 << (bit & 7)]) & last
            ]
        for column in range(bits.shape[1]):
            bit, first, out[i, column] = bits[i, column], out[i, column], MISSING
            if (first == MISSING) | ((bit < 0) & (not plain)):
                continue
            value = own if plain else own ^ lookup.keys[bit >> 3, 1 << (bit & 7)]
            slot = value & last
            while lookup.slots[slot] != MISSING:
                if (lookup.slots[slot] ^ value) >> 32 == 0:
                    region = lookup.slots[slot] & _LOW
                    differences = lookup.slices[region] ^ slices[i]
                    for byte in range(patterns.shape[1]):
                        flip = 1 << (bit & 7) if byte == bit >> 3 else 0
                        differences |= int(lookup.patterns[region, byte]) ^ int(patterns[i, byte]) ^ flip
                    if differences == 0:
                        out[i, column] = region
                        break
                slot = (slot + 1) & last
