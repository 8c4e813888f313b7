"""Issues and verifies decision IDs, which pass through browsers and so cannot be trusted.

An ID is the prefix followed by the URL-safe Base64, without padding, of

    key's name (3 bytes) | nonce (12 bytes) | AES-GCM(key, nonce, plaintext, associated data = the item as text)

The plaintext is the segment's tag (5 bytes), the Unix time in milliseconds (6 bytes), the position (1 byte) and the
learner's context token. The nonces are random (NIST SP 800-38D), so that workers need not agree on them. Among a
trillion IDs under one key, the probability that any two share a nonce is below 1 in 100,000.
"""

import hashlib
import os
import struct
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tlbandit.errors import InputError, shortened

from .request import Page

PREFIX = "tlb1_"
LONGEST_ID = 2_000
MOST_KEYS = 200
SEGMENT_TAG_BYTES = 5
_PREFIX_BYTES = PREFIX.encode()
_KEY_BYTES = 16
_NAME_BYTES = 3
_NONCE_BYTES = 12
_TIME_BYTES = 6
_TAG_BYTES = 16  # of the authentication tag
_HEADER_BYTES = _NAME_BYTES + _NONCE_BYTES
_NONCE_CHARACTERS = slice(len(PREFIX) + _NAME_BYTES * 4 // 3, len(PREFIX) + _HEADER_BYTES * 4 // 3)
_POSITION_AT = SEGMENT_TAG_BYTES + _TIME_BYTES
_SHORTEST_BYTES = _HEADER_BYTES + _POSITION_AT + 1 + _TAG_BYTES
_POSITION_BYTES = [position.to_bytes() for position in range(256)]
_TO_URL_SAFE = bytes.maketrans(b"+/", b"-_")
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


class Sealed(NamedTuple):
    """The decrypted content of a decision ID."""

    segment_tag: bytes
    time: float  # when the decision was made, in Unix seconds
    position: int
    context: bytes


class UnknownKey(InputError):
    """A decision ID is well formed, but names a key that this bandit does not have."""


def has_our_prefix(decision_id: str) -> bool:
    """Return whether an ID claims to have been issued by a bandit, and so is not one of the caller's own."""
    return PREFIX in decision_id[: 4 * len(PREFIX)].lower()


def nonce_of(decision_id: str) -> str:
    """Return the 16 characters of an issued ID that spell its random nonce, and so occur in no other ID."""
    return decision_id[_NONCE_CHARACTERS]


class KeyRing:
    """The secret keys of a bandit's decision IDs. One of them issues new IDs, and all of them verify old ones.

    Keys are passed as hexadecimal text. A saved bandit holds its key ring, and a store holds its workers' keys.
    """

    def __init__(self, current: str | None = None, used: Iterable[str] = ()) -> None:
        """Issue IDs under `current`, or under a new random key. IDs may exist already under the `used` keys."""
        self.used: list[str] = []
        self._ciphers: dict[bytes, AESGCM] = {}
        self.add(used)
        self.issue_under(current or os.urandom(_KEY_BYTES).hex())

    def add(self, keys: Iterable[str]) -> bool:
        """Accept IDs under these keys from now on, and return whether any of them was unknown."""
        known_count = len(self._ciphers)
        for key in keys:
            if key not in self.used:
                self.used.append(key)
                self._register(key)
        return len(self._ciphers) > known_count

    def issue_under(self, key: str) -> None:
        """Issue all later IDs under this key."""
        self.current = key
        self._current_name = self._register(key)
        self._is_current_used = key in self.used

    def _register(self, key: str) -> bytes:
        """Make the key's cipher available, and return the short name by which IDs refer to the key."""
        secret = bytes.fromhex(key)
        name = hashlib.blake2b(secret, digest_size=_NAME_BYTES).digest()
        self._ciphers[name] = AESGCM(secret)
        return name

    def issue(self, page: Page, segment_tag: bytes, positions: Sequence[int], milliseconds: int) -> list[str]:
        """Return a new ID for each item of a page, which has these `positions` and was picked at this Unix time."""
        if not self._is_current_used:
            self._is_current_used = True
            self.add([self.current])
        name = self._current_name
        encrypt = self._ciphers[name].encrypt
        nonces = _nonce_splitter(len(positions))(os.urandom(_NONCE_BYTES * len(positions)))
        start = segment_tag + milliseconds.to_bytes(_TIME_BYTES)
        lines = []
        for item, position, context, nonce in zip(page.items, positions, page.contexts, nonces, strict=True):
            plaintext = start + _POSITION_BYTES[position] + context
            sealed = encrypt(nonce, plaintext, str(item).encode("utf-8", "surrogatepass"))
            lines.append(b2a_base64(name + nonce + sealed))
        return _as_ids(lines)

    def verify(self, decision_id: str, item: Hashable) -> Sealed:
        """Return what an ID holds, if it is authentic and was issued for this item.

        Raises:
            UnknownKey: If the ID is well formed, but this ring lacks its key.
            InputError: If the ID was altered or made up, or was issued for another item.
        """
        encoded = decision_id.removeprefix(PREFIX).encode("ascii", "replace")
        try:
            packed = a2b_base64(encoded.translate(_FROM_URL_SAFE) + b"==")
        except ValueError:
            packed = b""
        # Several Base64 texts decode to the same bytes. Accept only one, or each would count as a separate decision.
        if len(packed) < _SHORTEST_BYTES or _as_ids([b2a_base64(packed)]) != [decision_id]:
            raise InputError(f"the decision ID {shortened(decision_id)!r} was altered or cut short")
        cipher = self._ciphers.get(packed[:_NAME_BYTES])
        if cipher is None:
            raise UnknownKey(
                f"the decision ID {shortened(decision_id)!r} was not issued by this bandit, by one that it was saved "
                "or copied from, or by one that shares its store"
            )
        associated = str(item).encode("utf-8", "surrogatepass")
        try:
            plaintext = cipher.decrypt(packed[_NAME_BYTES:_HEADER_BYTES], packed[_HEADER_BYTES:], associated)
        except InvalidTag:
            raise InputError(
                f"the decision ID {shortened(decision_id)!r} was altered, or was not issued for item {item!r:.80}"
            ) from None
        time = int.from_bytes(plaintext[SEGMENT_TAG_BYTES:_POSITION_AT]) / 1000
        return Sealed(plaintext[:SEGMENT_TAG_BYTES], time, plaintext[_POSITION_AT], plaintext[_POSITION_AT + 1 :])

    def to_dict(self) -> dict[str, Any]:
        """Return the keys in a form that JSON can hold."""
        return {"current": self.current, "used": self.used[-MOST_KEYS:]}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Return the key ring that `to_dict` described, or one with a new key if `stored` is empty."""
        return cls(stored.get("current"), stored.get("used", ()))


@lru_cache(64)
def _nonce_splitter(count: int) -> Callable[[bytes], tuple[bytes, ...]]:
    """Return a function that cuts random bytes into this many nonces."""
    return struct.Struct(f"{_NONCE_BYTES}s" * count).unpack


def _as_ids(lines: list[bytes]) -> list[str]:
    """Return the IDs for some lines of standard Base64. Converting them together is twice as fast as one at a time."""
    text = _PREFIX_BYTES.join([b"", *lines]).translate(_TO_URL_SAFE, b"=")
    return text.decode().splitlines()
