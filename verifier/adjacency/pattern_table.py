"""A hash table that finds a region by its activation pattern, or by that with one bit flipped.

The hash is linear in the pattern's bits (Zobrist, 1970), so a flip costs one exclusive or.
"""

from typing import NamedTuple

import numpy as np

from verifier.jit.decorators import inline, kernel
from verifier.regions.patterns import Patterns
from verifier.runtime.arrays import Indices

MISSING, _NO_FLIP = -1, -2

_REGION_BITS = 2**32 - 1
"""A slot has a region's number in these bits, and a part of its hash in the others."""


class PatternTable(NamedTuple):
    """The regions by their patterns. It uses tabulation hashing, so one flipped bit is one exclusive or."""

    keys: Indices
    """[bytes, 256]: a pattern's hash is the exclusive or of one entry for each byte."""
    sieve: Patterns
    """A bit for each hash that occurs. It is small enough for the cache, and rules out most that do not."""
    slots: Indices
    patterns: Patterns
    slices: Indices

    @classmethod
    def of(cls, patterns: Patterns, slices: Indices) -> "PatternTable":
        keys = np.zeros((patterns.shape[1], 1), np.int64)
        for bit in np.random.default_rng(0).integers(2**62, size=(8, patterns.shape[1], 1)):
            keys = np.hstack([keys, keys ^ bit])
        size = 1 << (3 * len(patterns)).bit_length()
        sieve, slots = np.zeros(size, np.uint8), np.full(size, MISSING)
        table = cls(keys=keys, sieve=sieve, slots=slots, patterns=patterns, slices=slices)
        _insert(table)
        return table

    def find(self, patterns: Patterns, slices: Indices) -> Indices:
        """Returns each pattern's region, or `MISSING`."""
        bits = np.full((len(patterns), 1), _NO_FLIP)
        return self._search(np.ascontiguousarray(patterns), slices, bits)[:, 0]

    def find_flipped(self, regions: Indices, bits: Indices) -> Indices:
        """Returns the regions that differ in just one bit, [regions, columns]. A bit of -1 finds none."""
        if not self.patterns.size:
            return np.full(bits.shape, MISSING)
        return self._search(self.patterns[regions], self.slices[regions], bits)

    def _search(self, patterns: Patterns, slices: Indices, bits: Indices) -> Indices:
        found = np.full(bits.shape, MISSING)
        _find(self, patterns, slices, bits, np.empty((3, bits.shape[1]), np.int64), found)
        return found


@inline
def _hash(keys: Indices, pattern: Patterns, slice_index: int) -> int:
    value = slice_index % 2**20 * 0x1F3D5B79A1B
    for byte in range(len(pattern)):
        value ^= keys[byte, pattern[byte]]
    return value


@kernel
def _insert(table: PatternTable) -> None:
    last = len(table.slots) - 1
    for region in range(len(table.patterns)):
        value = _hash(table.keys, table.patterns[region], table.slices[region])
        slot = value & last
        table.sieve[slot] |= 1 << (value >> 32 & 7)
        while table.slots[slot] != MISSING:
            slot = (slot + 1) & last
        table.slots[slot] = value & ~_REGION_BITS | region


@inline
def _differs_in(one: Patterns, other: Patterns, bit: int) -> bool:
    """Tells whether two patterns differ in that bit alone, or not at all if it is negative."""
    total = 0
    for byte in range(len(one)):
        total += int(np.int64(one[byte] ^ other[byte]))
    if bit < 0:
        return total == 0
    return bool(total == 1 << (bit & 7) == one[bit >> 3] ^ other[bit >> 3])


@kernel
def _find(
    table: PatternTable, patterns: Patterns, slices: Indices, bits: Indices, scratch: Indices, out: Indices
) -> None:
    """Looks each pattern up with each of its `bits` flipped in turn, or as it is for a bit below zero."""
    last, columns, values, entries = len(table.slots) - 1, scratch[0], scratch[1], scratch[2]
    for i in range(len(patterns)):
        base, count = _hash(table.keys, patterns[i], slices[i]), 0
        # Without branches, the reads of each of these loops come from memory all at once.
        for column in range(bits.shape[1]):
            bit = bits[i, column]
            value = base ^ table.keys[np.uint64(bit >> 3), np.uint64(1 << (bit & 7))] if bit >= 0 else base
            columns[np.uint64(count)], values[np.uint64(count)] = column, value
            count += int(table.sieve[np.uint64(value & last)]) >> (value >> 32 & 7) & int(bit != MISSING)
        for k in range(count):
            entries[k] = table.slots[np.uint64(values[k] & last)]
        for k in range(count):
            slot, entry, bit = values[k] & last, entries[k], bits[i, columns[k]]
            while entry != MISSING:
                region = entry & _REGION_BITS
                if (
                    (entry ^ values[k]) >> 32 == 0
                    and table.slices[region] == slices[i]
                    and _differs_in(table.patterns[region], patterns[i], bit)
                ):
                    out[i, columns[k]] = region
                    break
                slot = (slot + 1) & last
                entry = table.slots[slot]
