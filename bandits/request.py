"""The records that serving, learning, logging and sharing pass to each other."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

Visitor = Mapping[str, Any]
Columns = dict[Any, list]  # By the name of a feature, each candidate's raw value, or None if it has none.

LONGEST_HISTORY = 200  # Only this many of a history's last items count.
# The candidate feature with this name sets the caller's ranking. A bare number is read as this feature.
SCORE_NAME = "score"
NO_PAGE = 0  # This is the position of an item that was picked alone.
EXCESS = -1  # This pseudo-position marks the part of a reward above the cap, which is counted but not learnt from.


class Request(NamedTuple):
    """A caller's request for one page of items, after its arguments have been checked."""

    k: int = 1
    """How many distinct items the page should have."""
    among: list | None = None
    """The only items that the page may have, or None for the whole catalogue."""
    exclude: list | None = None
    """Items that the page must not have."""
    visitor: Visitor | None = None
    """The attributes of the visitor who will see the page."""
    described: Columns | None = None
    """The scores or features of the items in `among`, if the caller gave any."""
    history: list | None = None
    """The items that the visitor chose before, oldest first."""

    def only_among(self, places: Sequence[int]) -> "Request":
        """Return this request with only the candidates at these places in `among`."""
        assert self.among is not None
        columns = (self.described or {}).items()
        described = {name: [values[place] for place in places] for name, values in columns}
        return self._replace(among=[self.among[place] for place in places], described=described or None)


class Page(NamedTuple):
    """A learner's answer to a request. The three sequences have an entry for each position."""

    items: list
    propensities: Sequence[float]
    """Each item's probability of being picked, given the items above it."""
    contexts: Sequence[bytes]
    """Each pick's context token, which holds whatever the learner will need to learn from a later reward."""
    eligible: int
    """How many items the page was picked from."""
    exact: bool
    """False if the propensities were estimated by sampling."""


class Event(NamedTuple):
    """Feedback about one item: an impression, a reward for an earlier impression, or a sum of many of either."""

    item: Hashable
    position: int
    """The item's place on its page, from 1, or else `NO_PAGE` or `EXCESS`."""
    shown: float
    """The number of impressions, which is 0 for a reward that follows its impression."""
    reward: float
    """The total reward, in the caller's units."""
    context: bytes = b""
    """The context token of a single impression, if it is known."""
    fresh: tuple[float, float] | None = None
    """The parts of `shown` and `reward` to learn from, if some has decayed or has been learnt already."""


class Decision(NamedTuple):
    """One item that `Bandit.decide` picked, and counted as shown.

    Example:
        >>> from bandits import Bandit, Random
        >>> bandit = Bandit(Random(), ["a", "b"])
        >>> decision = bandit.decide()
        >>> decision.position, decision.propensity, bandit.click(decision.id, decision.item)
        (1, 0.5, True)
    """

    id: str
    """An opaque, URL-safe text to pass to `Bandit.click` together with the item."""
    time: str
    """When the decision was made, in ISO 8601 and UTC."""
    item: Hashable
    """The item to show."""
    position: int
    """The item's place on its page, from 1."""
    propensity: float
    """The item's probability of being picked, given the items above it."""
    exact: bool
    """False if the propensity was estimated by sampling."""
    variant: str | None = None
    """After `Bandit.hold_out`, "control" if the user got the caller's own order, and "bandit" if not."""
