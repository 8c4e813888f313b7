"""What each request to a bandit must bring, because the evaluation that it was exported from relied on it."""

from collections.abc import Container, Iterable

from tlbandit.errors import InputError

from .request import Request

CANDIDATES = "candidates"
SCORES = "scores"
NO_REPEATS = "no repeats"
_WAY_OUT = "To serve it otherwise, which was not evaluated, remove {!r} from the bandit's `requires`"


def as_requirements(names: Iterable[str]) -> frozenset[str]:
    """Return these requirements as a set. Raise `InputError` for one that does not exist."""
    requirements = frozenset([names] if isinstance(names, str) else names)
    if unknown := requirements - {CANDIDATES, SCORES, NO_REPEATS}:
        raise InputError(f"a bandit can require {CANDIDATES!r}, {SCORES!r} or {NO_REPEATS!r}, not {min(unknown)!r}")
    return requirements


def enforce(requirements: frozenset[str], request: Request, has_exclude: bool, on_offer: Container) -> Request:
    """Return the request as it is to be served, or raise `InputError` if it lacks something that is required.

    Without repeats, the items of its history are excluded. `has_exclude` says whether the caller passed `exclude` at
    all, since None is a way to say that this visitor has consumed nothing.
    """
    if CANDIDATES in requirements and request.among is None:
        raise InputError(
            "this bandit was evaluated on re-ranking each request's candidates, so pass them as among=. "
            + _WAY_OUT.format(CANDIDATES)
        )
    if SCORES in requirements and not request.described:
        raise InputError(
            "this bandit was evaluated with each candidate's scores, so pass among={item: features} as in the log. "
            + _WAY_OUT.format(SCORES)
        )
    if NO_REPEATS not in requirements:
        return request
    if request.history:
        consumed = [item for item in request.history if item in on_offer]
        return request._replace(exclude=[*(request.exclude or ()), *consumed])
    if request.history is None and request.among is None and not has_exclude:
        raise InputError(
            "this bandit was evaluated on a site that never shows a visitor what they have already chosen, so pass "
            "those items as history= or exclude=, or leave them out of among=. " + _WAY_OUT.format(NO_REPEATS)
        )
    return request
