"""Packs a visitor's context into bytes, from which any worker can learn when a reward or an impression reaches it.

A context token is a tag, the mean and variance that the item's score had when it was picked, and a packed reading,
which holds the visitor's attributes. Each entry of the reading is a column's key (3 bytes), followed either by a
category's hash (3 bytes) or by a marker (3 bytes) and a number (8 bytes).

If the request had candidates' features or a history, the token has a different tag, and the reading is preceded by the
length (1 byte) and the content of the *pick's part*. That part is the number of the item's features (1 byte), their
keys (3 bytes each), their values in sixteenths (1 byte each), and the hashes of the visitor's latest items (4 bytes
each).
"""

import struct
from array import array
from functools import lru_cache

from .candidates import CANDIDATE
from .values import Reading

TAG = b"c"
_TAG_WITH_PICK = b"d"
SCORE = struct.Struct("=ff")  # the score's mean and variance, laid out as in an array of float32
NO_SCORE = SCORE.pack(0.0, 0.0)  # A variance of 0 says that the item was not picked by `decide`.
MOST_PACKED_BYTES = 1_300  # This keeps a decision's ID within its longest allowed length.
# Numbers are rounded to this many steps for each standard deviation. Nothing that a model or a store keeps can then
# reveal more of them than that.
STEPS = 16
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


def join(score: bytes, pick: bytes, packed: bytes) -> bytes:
    """Return the context token with this packed score, pick's part, which may be empty, and packed reading."""
    return _TAG_WITH_PICK + score + len(pick).to_bytes() + pick + packed if pick else TAG + score + packed


def join_all(scores: array, packed: bytes) -> list[bytes]:
    """Return the context tokens of a page, from its visitor's packed reading and each score's mean and variance."""
    score_bytes = scores.tobytes()
    return [TAG + score_bytes[start : start + SCORE.size] + packed for start in range(0, len(score_bytes), SCORE.size)]


def join_all_with_picks(scores: array, header: bytes, steps: array, hashes: bytes, packed: bytes) -> list[bytes]:
    """Return the context tokens of a page whose request had candidates' features or a history.

    Each token's pick's part is the `header`, that item's slice of the rounded features in `steps`, and the `hashes` of
    the visitor's latest items. `scores` and `packed` are as for `join_all`.
    """
    score_bytes, step_bytes, width = scores.tobytes(), steps.tobytes(), header[0]
    start = (len(header) + width + len(hashes)).to_bytes() + header
    end = hashes + packed
    return [
        b"".join(
            (_TAG_WITH_PICK, score_bytes[8 * at : 8 * at + 8], start, step_bytes[width * at : width * at + width], end)
        )
        for at in range(len(scores) // 2)
    ]


def split(token: bytes) -> tuple[float, float, bytes, bytes]:
    """Return a token's score mean, score variance, packed reading and pick's part.

    A token from another kind of learner gives zeros and empty bytes.
    """
    if not token.startswith((TAG, _TAG_WITH_PICK)):
        return 0.0, 0.0, b"", b""
    mean, variance = SCORE.unpack_from(token, len(TAG))
    if token.startswith(TAG):
        return mean, variance, token[_READING_START:], b""
    pick_end = _READING_START + 1 + token[_READING_START]
    return mean, variance, token[pick_end:], token[_READING_START + 1 : pick_end]


def pick_header(keys: list[int]) -> bytes:
    """Return the start of a pick's part, for candidates' features with these keys."""
    return len(keys).to_bytes() + b"".join((key - CANDIDATE).to_bytes(3) for key in keys)


def unpack_pick(pick: bytes) -> tuple[Reading, array]:
    """Return the picked item's features that are not 0, and the hashes of the visitor's latest items."""
    count = pick[0]
    values_start = 1 + 3 * count
    steps = array("b", pick[values_start : values_start + count])
    reading: Reading = [
        (key, step / STEPS) for key, step in zip(_keys_in(pick[1:values_start]), steps, strict=True) if step
    ]
    return reading, array("I", pick[values_start + count :])


@lru_cache(16)
def _keys_in(packed: bytes) -> list[int]:
    return [CANDIDATE | int.from_bytes(packed[start : start + 3]) for start in range(0, len(packed), 3)]
