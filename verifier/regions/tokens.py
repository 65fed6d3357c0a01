"""Assembles the text of an export from words and arrays of numbers, with no Python loop over the numbers."""

import numpy as np
import orjson

from verifier.jit.decorators import kernel
from verifier.runtime.arrays import Floats, Indices

NOTHING = 0
"""The token of the empty text."""

NINE_DIGITS = "%.9g"
"""Enough to tell any two float32 numbers apart."""

_COMMA, _BRACKET = b",]"
_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
"""Those that float64 holds exactly."""


class Tokens:
    """A numbered list of words and numbers. A text is an array of their numbers, which are its tokens.

    Only numbers are ever formatted, so a user's names stay as they are.
    """

    def __init__(self) -> None:
        self._words, self._numbers, self._count = [""], list[np.ndarray](), 0

    def words(self, *words: str) -> Indices:
        """Returns a token for each word. These count up from 1, and those of numbers count down from -1."""
        self._words += words
        return np.arange(len(self._words) - len(words), len(self._words))

    def numbers(self, values: np.ndarray, not_finite: str | None = None) -> Indices:
        """Returns a token for each integer, boolean or float. A float reads back exactly, and 0 has no sign.

        `not_finite` stands for infinities and NaN, which are otherwise written as Python writes them.
        """
        is_float = values.dtype.kind == "f"
        self._numbers.append(np.add(values, 0.0, dtype=float).ravel() if is_float else values.ravel())
        tokens = np.arange(-self._count - 1, -self._count - 1 - values.size, -1).reshape(values.shape)
        self._count += values.size
        if is_float and (special := ~np.isfinite(values)).any():
            tokens[special] = self.words(not_finite) if not_finite else self._by_python(values[special])
        return tokens

    def nine_digits(self, values: Floats) -> Indices:
        """Returns a token for each float, rounded as by `NINE_DIGITS`."""
        with np.errstate(all="ignore"):
            scales = _POWERS_OF_TEN.take((8 - np.floor(np.log10(np.abs(values)))).astype(int), mode="clip")
            digits = np.rint(scaled := values * scales)
            # The product is off by less than 1e-7, so away from a tie these are the right digits. Their
            # quotient is the nearest float to that decimal, and so it is written as that decimal.
            is_sure = (np.abs(scaled - digits) < 0.499) & (np.abs(scaled) > 1e8) & (np.abs(scaled) < 1e9)
            rounded = digits / scales
        tokens, special = self.numbers(rounded), ~is_sure | (rounded == np.rint(rounded))
        tokens[special] = self._by_python(values[special] + 0.0)
        return tokens

    def _by_python(self, values: Floats) -> Indices:
        distinct, which = np.unique(values, return_inverse=True)
        return self.words(*(NINE_DIGITS % value for value in distinct.tolist()))[which]

    def lines(self, count: int, *parts: str | Indices) -> Indices:
        """Puts the parts side by side: [count, tokens]. Each is a word, or tokens [count, ...]."""
        columns = [self.words(part).repeat(count) if isinstance(part, str) else part for part in parts]
        return np.hstack([part.reshape(count, part.size // count if count else 0) for part in columns])

    def text(self, tokens: Indices) -> bytes:
        """Joins the tokens' texts in row-major order, as UTF-8."""
        words = [word.encode() for word in self._words]
        # Each list of numbers loses its opening bracket, so a comma or a bracket follows every number.
        lists = (orjson.dumps(each, option=orjson.OPT_SERIALIZE_NUMPY) for each in self._numbers if len(each))
        source = np.frombuffer(
            bytearray().join([*words, *(memoryview(each)[1:] for each in lists)]), np.uint8
        )
        starts = np.zeros(len(words) + self._count + 1, np.int64)
        starts[1 : len(words) + 1] = np.cumsum([*map(len, words)])
        order = tokens.astype(np.int64, copy=False).ravel()
        text = np.empty(_find_numbers(source, starts, len(words), order), np.uint8)
        _copy_texts(source, starts, len(words), order, text)
        return text.tobytes()


@kernel
def _find_numbers(source: np.ndarray, starts: Indices, words: int, tokens: Indices) -> int:
    """Fills in where each number's text starts, after the words. Returns the tokens' total length."""
    count = words
    for position in range(starts[words], len(source)):
        starts[count + 1] = position + 1
        count += source[position] == _COMMA or source[position] == _BRACKET
    length = 0
    for k in range(len(tokens)):
        piece = tokens[k] if tokens[k] >= 0 else words - 1 - tokens[k]
        length += starts[piece + 1] - starts[piece] - (piece >= words)
    return length


@kernel
def _copy_texts(source: np.ndarray, starts: Indices, words: int, tokens: Indices, text: np.ndarray) -> None:
    end = 0
    for k in range(len(tokens)):
        piece = tokens[k] if tokens[k] >= 0 else words - 1 - tokens[k]
        for position in range(starts[piece], starts[piece + 1] - (piece >= words)):
            text[end] = source[position]
            end += 1


def interleaved(*arrays: Indices) -> Indices:
    """Takes a token from each array in turn. The arrays are broadcast, and the result has one more axis."""
    return np.stack(np.broadcast_arrays(*arrays), axis=-1)
