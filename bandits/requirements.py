"""Checks that each request supplies the inputs that an exported bandit's evaluation relied on."""

from collections.abc import Container, Iterable, Sequence

from tlbandit.errors import InputError

from .features.values import plain
from .request import Columns, Request

CANDIDATES = "candidates"
SCORES = "scores"
NO_REPEATS = "no repeats"
_OVERRIDE_HINT = "To serve it otherwise, which was not evaluated, remove {!r} from the bandit's `requires` in Python"


def as_requirements(names: Iterable[str]) -> frozenset[str]:
    """Return what a bandit requires of each request as a set. Raise `InputError` for an unknown requirement."""
    requirements = frozenset([names] if isinstance(names, str) else names)
    if unknown := requirements - {CANDIDATES, SCORES, NO_REPEATS}:
        raise InputError(f"a bandit can require {CANDIDATES!r}, {SCORES!r} or {NO_REPEATS!r}, not {min(unknown)!r}")
    return requirements


def enforce(
    requirements: frozenset[str], fields: Sequence[str], request: Request, has_exclude: bool, on_offer: Container
) -> Request:
    """Return the request as it is to be served, or raise `InputError` if it lacks something that is required.

    "scores" is met if the candidates have one of the evaluated `fields`, or any feature if `fields` is empty. Under "no
    repeats", the items in the request's history are excluded. `has_exclude` says whether the caller passed `exclude` at
    all, since `exclude=None` is a way to say that this visitor has consumed nothing.
    """
    if CANDIDATES in requirements and request.among is None:
        raise InputError(
            "this bandit was evaluated on re-ranking each request's candidates, so pass them in `among`. "
            + _OVERRIDE_HINT.format(CANDIDATES)
        )
    if SCORES in requirements and request.among != [] and not _has_any(request.described or {}, fields):
        named = f", with {', '.join(map(repr, fields))}" if fields else ""
        raise InputError(
            f"this bandit was evaluated with each candidate's scores, so `among` must give their features{named}. "
            + _OVERRIDE_HINT.format(SCORES)
        )
    if NO_REPEATS not in requirements:
        return request
    if request.history:
        consumed = [item for item in request.history if item in on_offer]
        return request._replace(exclude=[*(request.exclude or ()), *consumed])
    if request.history is None and request.among is None and not has_exclude:
        raise InputError(
            "this bandit was evaluated on a site that never shows a visitor what they have already chosen, so pass "
            "those items in `history` or `exclude`, or leave them out of `among`. " + _OVERRIDE_HINT.format(NO_REPEATS)
        )
    return request


def _has_any(described: Columns, fields: Sequence[str]) -> bool:
    """Return whether the candidates have one of these fields in any spelling, or any feature if there are no fields."""
    if not fields or any(map(described.__contains__, fields)):
        return bool(described)
    return not set(map(plain, described)).isdisjoint(map(plain, fields))
