"""Packs a visitor's context into bytes, from which any worker can learn when a reward or an impression reaches it.

A context token is a tag, the mean and variance that the item's score had when it was picked, and a packed reading.
Each entry of that is a column's key (3 bytes), followed by a name's hash (3 bytes) or by a marker and a number (8).
"""

import struct
from array import array

from .values import Reading

TAG = b"c"
SCORE = struct.Struct("=ff")  # as an array of float32 has them
NO_SCORE = SCORE.pack(0.0, 0.0)  # A variance of 0 says that the item was not picked by `decide`.
MOST_PACKED_BYTES = 1_400  # This keeps a decision's ID within its longest allowed length.
_READING_START = len(TAG) + SCORE.size
_NUMBER = struct.Struct("<d")
_NUMBER_MARKER = b"\xff\xff\xff"


def pack(reading: Reading) -> bytes:
    """Return a reading as bytes."""
    return b"".join(
        column.to_bytes(3) + (_NUMBER_MARKER + _NUMBER.pack(value) if isinstance(value, float) else value.to_bytes(3))
        for column, value in reading
    )


def unpack(packed: bytes) -> Reading:
    """Return the reading that `pack` turned into these bytes, without a last entry that was cut short."""
    reading: Reading = []
    start = 0
    while start + 6 <= len(packed):
        column = int.from_bytes(packed[start : start + 3])
        value = packed[start + 3 : start + 6]
        start += 6
        if value != _NUMBER_MARKER:
            reading.append((column, int.from_bytes(value)))
        elif start + _NUMBER.size <= len(packed):
            reading.append((column, _NUMBER.unpack_from(packed, start)[0]))
            start += _NUMBER.size
        else:
            break
    return reading


def join_all(scores: array, packed: bytes) -> list[bytes]:
    """Return the context tokens of a page, from its visitor's packed reading and each score's mean and variance."""
    score_bytes = scores.tobytes()
    return [TAG + score_bytes[start : start + SCORE.size] + packed for start in range(0, len(score_bytes), SCORE.size)]


def split(token: bytes) -> tuple[float, float, bytes]:
    """Return a context token's score mean, score variance and packed reading. Another kind of token has none."""
    if not token.startswith(TAG):
        return 0.0, 0.0, b""
    mean, variance = SCORE.unpack_from(token, len(TAG))
    return mean, variance, token[_READING_START:]
