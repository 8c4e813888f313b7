"""When each item was on offer, and whether the logger favoured different items at different times.

The two are found together, since an item that a learning logger has dropped looks much like one that has expired.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc

from tlbandit.errors import InputError, counted

from ..logged.clock import Clock
from ..schema.association import crossed, most_shown, p_of_fit

_CLEAR = 0.001
_DAY = 86_400


@dataclass(frozen=True)
class Lives:
    """By item, in ticks: it is on offer from its start, and no more from its end."""

    start: np.ndarray
    end: np.ndarray
    ticks: int
    is_stated: bool = False  # in the item file
    is_over: np.ndarray | None = None  # by item: the file says that it ended within the last tick

    @property
    def changes(self) -> np.ndarray:
        """The ticks at which the catalogue is another than before, starting with 0."""
        ever = self.start < self.end
        return np.setdiff1d(np.concatenate([[0], self.start[ever], self.end[ever]]), [self.ticks])

    def at(self, tick: int) -> np.ndarray:
        return (self.start <= tick) & (tick < self.end)

    @property
    def at_the_end(self) -> np.ndarray:
        """Which are still on offer when the log ends."""
        return self.at(self.ticks - 1) if self.is_over is None else self.at(self.ticks - 1) & ~self.is_over

    def total(self, values: np.ndarray) -> np.ndarray:
        """By tick, over the living."""
        steps = np.bincount(self.start, values, self.ticks + 1) - np.bincount(self.end, values, self.ticks + 1)
        return steps.cumsum()[:-1]

    def uniform_shares(self, weights: np.ndarray, among: np.ndarray) -> np.ndarray:
        """By item, what it gets of each tick's weight, if that is split evenly between the living ones `among`."""
        before = np.append(0, np.cumsum(weights / np.maximum(self.total(among), 1)))
        return (before[self.end] - before[self.start]) * among

    @property
    def is_fixed(self) -> bool:
        return not self.start.any() and bool(np.all(self.end == self.ticks))


class Sightings:
    """When the log showed each of the catalogue's `items`."""

    def __init__(self, clock: Clock, item: np.ndarray, click: np.ndarray, count: np.ndarray | None, items: int) -> None:
        self.clock, self.ticks = clock, len(clock)
        self.first, self.last = np.full(items, self.ticks, np.int16), np.full(items, -1, np.int16)
        np.minimum.at(self.first, item, clock.tick)
        np.maximum.at(self.last, item, clock.tick)
        self.first, self.last = self.first.astype(int), self.last.astype(int)
        earned = click if count is None else click * count
        self.shown, self.clicks = np.bincount(item, count, items), np.bincount(item, earned, items)
        self.logged = self.shown > 0
        self.begins, self.ends = clock.bounds[self.first], clock.bounds[self.last + 1]
        later = [np.append(np.bincount(clock.tick, own)[::-1].cumsum()[::-1], 0) for own in (count, earned)]
        self.rate_after = (later[1] / np.maximum(later[0], 1))[self.last + 1]
        # The chance of so long a silence at either end, for an item that is always on offer. Showings in one tick
        # may be one visitor's.
        occasions = np.minimum(self.shown, np.maximum(self.last - self.first + 1, self.shown * (self.ticks < 1_000)))
        span, others = np.maximum(self.ends - self.begins, 0), np.maximum(occasions - 1, 0)
        self.p_late, self.p_early = ((span / np.maximum(own, 1e-9)) ** others for own in (self.ends, 1 - self.begins))

    def clearly(self, p: np.ndarray) -> np.ndarray:
        return self.logged & (p < _CLEAR / self.logged.sum())

    def lives(self, begins: np.ndarray, ends: np.ndarray) -> Lives:
        """From shares of the log. An item is on offer at least for as long as it was shown."""
        middles = (self.clock.bounds[:-1] + self.clock.bounds[1:]) / 2
        start, end = np.searchsorted(middles, begins), np.searchsorted(middles, ends)
        start, end = np.minimum(start, self.first), np.maximum(end, self.last + 1)
        return Lives(start, np.maximum(start, end), self.ticks)

    def throughout(self) -> Lives:
        return self.lives(0 * self.begins, 1 + 0 * self.ends)


def under_steady_logger(seen: Sightings) -> Lives:
    """Its silences are evidence. A life reaches one usual gap beyond the first and the last showing."""
    late, early = seen.clearly(seen.p_late), seen.clearly(seen.p_early)
    gap, turnover = (seen.ends - seen.begins) / np.maximum(seen.shown - 1, 1), late | early
    if turnover.sum() < max(0.2 * np.sum(seen.shown >= 5), 3):
        return seen.lives(np.where(late, seen.begins - gap, 0), np.where(early, seen.ends + gap, 1))
    # Where many come and go, so do those that were seen too seldom to prove it.
    is_rare = seen.shown < 3
    usual = np.median((seen.ends - seen.begins + 2 * gap)[turnover])
    gap = np.where(is_rare, np.maximum(usual - (seen.ends - seen.begins), 0) / 2, gap)
    begins = np.where((seen.p_late < 0.02) | is_rare, seen.begins - gap, 0)
    ends = np.where((seen.p_early < 0.02) | is_rare, seen.ends + gap, 1)
    return seen.lives(np.where(seen.logged, begins, 1), np.where(seen.logged, ends, 0))


def under_adaptive_logger(seen: Sightings, eligible: np.ndarray | None) -> Lives:
    """It drops items of its own accord, but not those that do better than all it goes on with.

    A decision log also says how many items were `eligible`.
    """
    is_proven, span = seen.clicks >= 10, seen.ends - seen.begins
    has_left = is_proven & seen.clearly(seen.p_early) & (seen.ends < 0.97)
    # Against the proven items that outlasted it, since the logger's trials of others lower its CTR.
    order = np.argsort(-seen.last, kind="stable")
    later = np.searchsorted(-seen.last[order], -seen.last)
    clicks, shown = (np.append(0, np.cumsum((own * is_proven)[order]))[later] for own in (seen.clicks, seen.shown))
    gone = has_left & ((seen.clicks - 2 * np.sqrt(seen.clicks)) * shown > clicks * seen.shown)
    gone &= (seen.ends < 0.9) & (shown > (1 - seen.ends) * seen.shown.sum() / 2)  # else it may only be trying others
    nothing_lasts = span.max() < 0.5 and has_left.sum() >= 3
    is_widespread = nothing_lasts or gone.sum() >= max(3, 0.1 * is_proven.sum())
    if is_widespread or eligible is not None:
        gone = has_left & (seen.clicks > seen.rate_after * seen.shown)
        gone = gone if gone.any() or eligible is not None else has_left
    if eligible is not None:
        late = seen.first > np.sort(seen.first)[min(int(eligible[0]), len(seen.first)) - 1]
    elif not is_widespread:
        late = seen.clearly(seen.p_late) & (seen.begins > 10 * np.quantile(seen.begins[seen.logged], 0.75) + 0.01)
        return seen.lives(np.where(late, seen.begins, 0), np.where(gone, seen.ends, 1))
    else:
        late = seen.begins > 0.1 * np.median(span[gone])
    begins = np.where(late, seen.begins, 0)

    def ends(usual: float) -> np.ndarray:
        return np.where(gone | ~seen.logged, seen.ends, np.clip(begins + usual, seen.ends, 1))

    if eligible is None:
        return seen.lives(begins, ends(float(np.median((seen.ends - begins)[gone]))))
    # The usual life is the one that gives the right number of items on offer.
    lengths = np.linspace(0, 1, 501)
    on_offer = np.array([np.maximum(ends(usual) - begins, 0).sum() for usual in lengths])
    found = ends(lengths[min(np.searchsorted(on_offer, eligible.mean()), len(lengths) - 1)])
    # No more have left than that number shows; the rest were only out of favour.
    most = max(int(max(eligible.max(), seen.logged.sum()) - eligible[-1]), 0)
    left = np.flatnonzero(seen.logged & (found < 1))
    found[left[np.lexsort([found[left], ~gone[left]])][most:]] = 1
    return seen.lives(begins, np.where(seen.logged | (most > 0.2 * len(found)), found, 1))


def as_stated(seen: Sightings, stated: np.ndarray, shown: Lives, time: np.ndarray, item: np.ndarray) -> Lives:
    """`stated` is [start or end, item], and NaN where the item file leaves it to what the log has `shown`."""
    start, end = stated
    dated = np.isfinite(end)
    overdue = time - end[item]
    if not np.any(end[dated] % _DAY) and np.any((overdue >= 0) & (overdue < _DAY)):  # a last day is meant
        end = end + _DAY
    if (outside := np.sum((time < start[item]) | (time > end[item]))) > 0.2 * len(time):
        raise InputError(
            f"{outside:,} of the log's {counted(len(time), 'row')} show an item outside its start and end in the item "
            "file; write the times of both files in the same way"
        )
    clock = seen.clock
    begins = np.where(start > clock.last_time, 1, clock.bounds[np.searchsorted(clock.times, start)])
    ends = np.where(end > clock.last_time, 1, clock.bounds[np.searchsorted(clock.times, end)])
    lives = seen.lives(
        np.where(np.isnan(start), clock.bounds[shown.start], begins),
        np.where(np.isnan(end), clock.bounds[shown.end], ends),
    )
    is_over = end < clock.last_time
    return replace(lives, is_stated=True, is_over=is_over if np.any(lives.at_the_end & ~is_over) else None)


def dropped_the_worst(seen: Sightings, lives: Lives) -> bool:
    """Items left and none came, and what stayed did better: a test that ended, not a catalogue that shrank."""
    left = seen.logged & (lives.end < lives.ticks)
    expected = seen.shown[left] @ seen.rate_after[left]
    is_most = left.sum() >= seen.logged.sum() / 2 and np.mean(lives.start[seen.logged] > 0) < 0.1
    return bool(is_most and (seen.clicks[left].sum() < expected or np.sum(seen.logged & ~left) <= 2))


def is_steady(clock: Clock, lives: Lives, tick: np.ndarray, item: np.ndarray, count: np.ndarray | None) -> bool:
    """Whether these rows show the living items in the same proportions at all times."""
    kept, place = most_shown(item, count)
    rows = place >= 0
    observed = crossed(place[rows], clock.bins[tick[rows]], None if count is None else count[rows])
    own = Lives(lives.start[kept], lives.end[kept], lives.ticks)
    edges = np.searchsorted(clock.bins, np.arange(observed.shape[1] + 1))
    by_tick = np.bincount(tick[rows], None if count is None else count[rows], lives.ticks)
    appeal = np.ones(len(kept))
    for _ in range(1 if own.is_fixed else 30):
        before = np.append(0, np.cumsum(by_tick / np.maximum(own.total(appeal), 1e-12)))
        appeal = observed.sum(axis=1) / (before[own.end] - before[own.start])
    expected = np.diff(before[np.clip(edges, own.start[:, None], own.end[:, None])], axis=1)
    return p_of_fit(observed, expected) > _CLEAR


def is_even(clock: Clock, lives: Lives, shown: np.ndarray) -> bool:
    """Whether each item was `shown` about as often as a uniform pick among the living would have."""
    expected = lives.uniform_shares(np.diff(clock.bounds), shown > 0)[shown > 0] * shown.sum()
    return bool(chdtrc(max(len(expected) - 1, 1), np.sum((shown[shown > 0] - expected) ** 2 / expected)) > _CLEAR)
