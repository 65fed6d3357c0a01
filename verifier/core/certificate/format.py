"""A certificate's bytes. docs/internals/certificate-format.md defines the format."""

import hashlib
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Literal

import numpy as np
from flint import fmpz
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, NonNegativeInt, ValidationError

from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.errors import VerifierError
from verifier.runtime.parallel import in_order

VERSION = 2
"""The one that is written. Every earlier one is read too."""
_FIRST_LINE = re.compile(rb"verifier certificate ([0-9]{1,6})\n")
_DIGEST_BYTES = 32
_BLOCK = 1 << 20

MAX_BYTES = 1 << 30
"""The largest size of the unpacked body."""
MAX_EXPANSION = 16
"""A small file cannot ask for much work: the body is at most this many times as long as the file."""
MAX_PENDING = 1024
"""The most branches that may wait at once."""
SPARE_CUTS, MAX_SPARE_CUTS = 16, 512
"""How many cuts the checker holds besides the domain's half-spaces, unless a certificate asks for more."""


class RejectedError(VerifierError):
    """The certificate does not prove the query. The message says where it fails."""


Ratio = Annotated[str, Field(pattern=r"^-?[0-9]+(/[1-9][0-9]*)?$", max_length=100_000)]
ExactStep = (
    tuple[Literal["sign"], NonNegativeInt]
    | tuple[Literal["value"], NonNegativeInt]
    | tuple[Literal["sum"], list[tuple[NonNegativeInt, Ratio]]]
    | tuple[Literal["false"]]
)


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class ExactProof(_Strict):
    """Closes a leaf in fractions, from what it claims that floating point has already shown."""

    box: list[tuple[FiniteFloat, FiniteFloat]]
    on: list[NonNegativeInt]
    off: list[NonNegativeInt]
    steps: list[ExactStep]


class RowGroup(_Strict):
    """Rows of the trace that a domain is near, which have one tree of proof steps."""

    rows: Annotated[list[NonNegativeInt], Field(min_length=1)]
    start: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]
    """The bytes of words, the numbers and the exact proofs that come before its own."""


class _Header(_Strict):
    query: str
    example: list[Ratio] | None
    exact: list[ExactProof]
    step_bytes: NonNegativeInt
    spare_cuts: Annotated[int, Field(ge=1, le=MAX_SPARE_CUTS)] = SPARE_CUTS
    groups: list[RowGroup] = []


def read_ratio(text: str) -> Fraction:
    """Parses a fraction with flint, since Python refuses more than 4300 digits."""
    return Fraction(*(int(fmpz(part)) for part in text.split("/")))


def write_ratio(value: Fraction) -> str:
    return f"{fmpz(value.numerator)}/{fmpz(value.denominator)}".removesuffix("/1")


@dataclass(frozen=True, eq=False)
class Certificate:
    """A proof that one query has no counterexample: its steps, their numbers, and any exact proofs."""

    query: str
    """The fingerprint of the query that it was made for."""
    steps: bytes
    numbers: Floats
    exact: tuple[ExactProof, ...] = ()
    example: tuple[Fraction, ...] | None = None
    """A point that meets the query's conditions, so that the property is not vacuous."""
    version: int = VERSION
    """It says how the query is lowered, and so which neurons the proof steps name."""
    spare_cuts: int = SPARE_CUTS
    groups: tuple[RowGroup, ...] = ()

    def to_bytes(self, budget: Budget | None = None) -> bytes:
        example = None if self.example is None else [*map(write_ratio, self.example)]
        header = _Header(
            query=self.query,
            example=example,
            exact=list(self.exact),
            step_bytes=len(self.steps),
            spare_cuts=self.spare_cuts,
            groups=list(self.groups),
        )
        text = header.model_dump_json(exclude_defaults=True)
        parts = text.encode() + b"\n", self.steps, self.numbers.astype("<f8").tobytes()
        packed = b"".join(
            [b"verifier certificate %d\n" % self.version, *_zlib_stream(parts, budget or Budget())]
        )
        return packed + hashlib.sha256(packed).digest()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Certificate":
        version, body = _unpacked(data)
        end = body.index(b"\n") if b"\n" in body else len(body)
        text, rest = body[:end], memoryview(body)[end + 1 :]
        try:
            header = _Header.model_validate_json(text)
        except ValidationError as error:
            fault = error.errors()[0]
            field = ascii(".".join(map(str, fault["loc"]))[:80])
            raise RejectedError(f"the header is malformed at {field}: {fault['msg']}") from None
        steps, numbers = bytes(rest[: header.step_bytes]), rest[header.step_bytes :]
        if len(steps) != header.step_bytes or len(numbers) % 8:
            raise RejectedError("the body is not as long as the header says")
        example = None if header.example is None else tuple(map(read_ratio, header.example))
        floats = np.frombuffer(numbers, "<f8")
        exact, groups = tuple(header.exact), tuple(header.groups)
        return cls(header.query, steps, floats, exact, example, version, header.spare_cuts, groups)


def _zlib_stream(parts: Sequence[bytes], budget: Budget) -> Iterator[bytes]:
    """Compresses blocks of a fixed size separately, so that any number of cores gives the same bytes."""
    blocks = [memoryview(part)[at : at + _BLOCK] for part in parts for at in range(0, len(part), _BLOCK)]
    yield b"\x78\x01"
    checksum = zlib.adler32(b"")
    for block, packed in zip(blocks, in_order(_deflated, blocks, budget), strict=True):
        checksum = zlib.adler32(block, checksum)
        yield packed
    yield zlib.compress(b"", wbits=-zlib.MAX_WBITS) + checksum.to_bytes(4)


def _deflated(block: memoryview) -> bytes:
    # Proof steps seldom repeat. Coding each byte alone is several times faster, and shrinks by 8 at most.
    packer = zlib.compressobj(wbits=-zlib.MAX_WBITS, strategy=zlib.Z_HUFFMAN_ONLY)
    return packer.compress(block) + packer.flush(zlib.Z_FULL_FLUSH)


def _unpacked(data: bytes) -> tuple[int, bytes]:
    """Returns the version and the body."""
    first_line = _FIRST_LINE.match(data)
    if first_line is None:
        raise RejectedError("this is not a certificate")
    if not 1 <= (version := int(first_line[1])) <= VERSION:
        raise RejectedError(f"the format has version {version}; this program reads 1 to {VERSION}")
    packed = memoryview(data)[:-_DIGEST_BYTES]
    if hashlib.sha256(packed).digest() != data[-_DIGEST_BYTES:]:
        raise RejectedError("the file is damaged: its checksum does not match")
    unpacker = zlib.decompressobj()
    try:
        limit = min(MAX_BYTES, MAX_EXPANSION * len(data))
        body = unpacker.decompress(packed[first_line.end() :], limit)
    except zlib.error as error:
        raise RejectedError(f"the body cannot be unpacked: {error}") from None
    if not unpacker.eof or unpacker.unused_data:
        raise RejectedError("the body is cut short, too long, or followed by other data")
    return version, body
