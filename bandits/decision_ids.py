"""Issues and verifies decision IDs, which pass through browsers and so cannot be trusted.

An ID is the prefix followed by the URL-safe Base64, without padding, of

    key's name (3 bytes) | nonce (12 bytes) | AES-GCM-SIV(key, nonce, plaintext, associated data = the item as text)

The plaintext is the segment's tag (2 bytes), the position (1 byte) and the learner's context token. AES-GCM-SIV
(RFC 8452) stays authentic even if two of a fleet's random nonces collide, so a key never has to be replaced.
"""

import binascii
import hashlib
import os
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV

from tlbandit.errors import InputError

from .request import Page

PREFIX = "tlb1_"
LONGEST_ID = 2_000
MOST_KEYS = 200
SEGMENT_TAG_BYTES = 2
_KEY_BYTES = 16
_NAME_BYTES = 3
_NONCE_BYTES = 12
_HEADER_BYTES = _NAME_BYTES + _NONCE_BYTES
_SHORTEST_BYTES = _HEADER_BYTES + SEGMENT_TAG_BYTES + 1 + 16  # The last term is the authentication tag.
_TO_URL_SAFE = bytes.maketrans(b"+/", b"-_")
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


class UnknownKey(InputError):
    """A decision ID is well formed, but names a key that this bandit does not have."""


class Receipt(NamedTuple):
    """What an authentic decision ID says about its impression."""

    segment_tag: bytes
    position: int
    context: bytes


def has_our_prefix(decision_id: str) -> bool:
    """Return whether an ID claims to have been issued by a bandit, and so is not one of the caller's own."""
    return PREFIX in decision_id[: 4 * len(PREFIX)].lower()


class KeyRing:
    """The secret keys of a bandit's decision IDs. One of them issues new IDs, and all of them verify old ones.

    Keys go in and out as hexadecimal text. A saved bandit holds its key ring, and a store those of its workers.
    """

    def __init__(self, current: str | None = None, used: Iterable[str] = ()) -> None:
        """Issue IDs under `current`, or under a new random key. IDs may exist already under the `used` keys."""
        self.used: list[str] = []
        self._ciphers: dict[bytes, AESGCMSIV] = {}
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
        self._ciphers[name] = AESGCMSIV(secret)
        return name

    def issue(self, page: Page, segment_tag: bytes, positions: Sequence[int]) -> list[str]:
        """Return a new ID for each item of the page, which stands at the matching one of `positions`."""
        if not self._is_current_used:
            self._is_current_used = True
            self.add([self.current])
        name = self._current_name
        encrypt = self._ciphers[name].encrypt
        randomness = os.urandom(_NONCE_BYTES * len(positions))
        ids = []
        start = 0
        for item, position, context in zip(page.items, positions, page.contexts, strict=True):
            nonce = randomness[start : start + _NONCE_BYTES]
            start += _NONCE_BYTES
            sealed = encrypt(nonce, segment_tag + position.to_bytes() + context, _as_bytes(item))
            ids.append(_as_text(name + nonce + sealed))
        return ids

    def verify(self, decision_id: str, item: Hashable) -> Receipt:
        """Return what the ID says, if it is exactly as it was issued for this item.

        Raises:
            UnknownKey: If the ID is well formed, but this ring lacks its key.
            InputError: If the ID was altered or made up, or was issued for another item.
        """
        try:
            encoded = decision_id[len(PREFIX) :].encode("ascii")
            packed = binascii.a2b_base64(encoded.translate(_FROM_URL_SAFE) + b"==")
        except ValueError:
            packed = b""
        # Base64 has several spellings of the same bytes, and each would otherwise count as a decision of its own.
        if len(packed) < _SHORTEST_BYTES or _as_text(packed) != decision_id:
            raise InputError(f"the decision ID {decision_id!r:.80} was altered or cut short")
        cipher = self._ciphers.get(packed[:_NAME_BYTES])
        if cipher is None:
            raise UnknownKey(
                f"the decision ID {decision_id!r:.80} was not issued by this bandit, by one that it was saved or "
                "copied from, or by one that shares its store"
            )
        try:
            plaintext = cipher.decrypt(packed[_NAME_BYTES:_HEADER_BYTES], packed[_HEADER_BYTES:], _as_bytes(item))
        except InvalidTag:
            raise InputError(
                f"the decision ID {decision_id!r:.80} was altered, or was not issued for item {item!r:.80}"
            ) from None
        return Receipt(plaintext[:SEGMENT_TAG_BYTES], plaintext[SEGMENT_TAG_BYTES], plaintext[SEGMENT_TAG_BYTES + 1 :])

    def to_dict(self) -> dict[str, Any]:
        """Return the keys in a form that JSON can hold."""
        return {"current": self.current, "used": self.used[-MOST_KEYS:]}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Return the key ring that `to_dict` described, or one with a new key if `stored` is empty."""
        return cls(stored.get("current"), stored.get("used", ()))


def _as_bytes(item: Hashable) -> bytes:
    return str(item).encode("utf-8", "surrogatepass")


def _as_text(packed: bytes) -> str:
    return PREFIX + binascii.b2a_base64(packed).translate(_TO_URL_SAFE, b"=\n").decode()
