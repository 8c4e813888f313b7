"""Assigns a fixed share of the users to a control group, to measure the bandit against the caller's own ranking."""

import hashlib
from collections.abc import Hashable
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

from tlbandit.errors import InputError
from tlbandit.names import PLACEHOLDER

from .catalogue import Catalogue
from .decision_ids import SEGMENT_TAG_BYTES
from .features.candidates import callers_order
from .request import Page, Request

CONTROL = "control"
BANDIT = "bandit"
# The ID of a held-out decision has this in place of a segment's tag.
CONTROL_TAG = b"\0" * SEGMENT_TAG_BYTES
_HASH_BYTES = 8


class Holdout(NamedTuple):
    """The share of the users who get the caller's own order, and the text that is hashed with their IDs."""

    share: float
    salt: str

    @classmethod
    def of(cls, share: Any, salt: Any) -> Self | None:
        """Return the holdout with these checked settings, or None for a share of 0."""
        if isinstance(share, bool) or not isinstance(share, Real):
            raise TypeError(f"the share to hold out must be a number, not {share!r}")
        if not 0 <= float(share) < 1:
            raise InputError(f"the share to hold out must be 0 or more and below 1, such as 0.1, not {share}")
        if not isinstance(salt, str):
            raise TypeError(f"salt must be text, not {salt!r}")
        return cls(float(share), salt) if share else None

    def variant_of(self, user: Any) -> str:
        """Return the variant of the user with this ID. It is the same in every process, and for 7 and "7".

        A user is held out if the BLAKE2b hash of the salt and the ID, as a fraction from 0 to 1, is below the share. So
        a smaller holdout is a part of a larger one.
        """
        text = f"{self.salt}\0{_as_text(user)}".encode("utf-8", "surrogatepass")
        number = int.from_bytes(hashlib.blake2b(text, digest_size=_HASH_BYTES).digest())
        return CONTROL if number < self.share * 256**_HASH_BYTES else BANDIT

    def assign(self, request: Request, given_among: Any) -> str:
        """Return the variant of a request, or raise `InputError` unless it could be served in both variants.

        `given_among` is the candidates as the caller passed them. Requests of both variants are checked, because
        refusing only those of held-out users would give the two variants different traffic.
        """
        if request.among is None:
            raise InputError("with a holdout, each request needs among=: the candidates, in your own order or scored")
        if isinstance(given_among, set | frozenset):
            raise InputError("with a holdout, among= needs an order of its own, and a set has none; pass a list")
        return self.variant_of((request.visitor or {}).get("user"))


def control_page(request: Request, catalogue: Catalogue) -> Page:
    """Return the first eligible candidates in the caller's own order: by any `score`, and otherwise as listed."""
    assert request.among is not None
    eligible = set(catalogue.eligible(request)[0])
    ranked = (catalogue.slots.get(request.among[place]) for place in callers_order(request))
    slots = [slot for slot in dict.fromkeys(ranked) if slot is not None and slot in eligible]
    items = catalogue.items_in(slots[: request.k])
    return Page(items, [1.0] * len(items), [b""] * len(items), len(slots), True)


def user_as_text(user: Any) -> str:
    """Return a user's ID as text, which is the same for 7, 7.0 and "7"."""
    if isinstance(user, Real) and not isinstance(user, Integral) and float(user).is_integer():
        user = int(float(user))
    return str(user).strip()


def _as_text(user: Any) -> str:
    """Return a user's ID as text, or raise `InputError` if it is missing or is a placeholder for unknown visitors."""
    text = user_as_text(user)
    if isinstance(user, bool) or not isinstance(user, Hashable) or PLACEHOLDER.fullmatch(text.lower()):
        raise InputError(
            "with a holdout, each request needs the user's ID as the visitor's attribute 'user', and this one has "
            f"{user!r:.60}. For someone who is not signed in, pass the ID of a cookie or a session"
        )
    return text
