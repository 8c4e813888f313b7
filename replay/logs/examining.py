"""Puts the tests of how a log was made together into a diagnosis."""

from dataclasses import replace

import numpy as np

from ..identify import availability as lifetimes
from ..identify.availability import Lives, Sightings
from ..logged.clock import BINS, Clock
from ..resampling.bootstrap import renumber
from ..resampling.impressions import Impressions
from ..resampling.rows import Events, counts_of
from ..schema.association import crossed, p_of_independence
from ..schema.circumstances import CANDIDATES, Circumstances
from ..schema.dataset import Dataset
from . import propensities, visitors
from .diagnosis import MOST_TESTED, Diagnosis, Propensities
from .drift import Periods, find_periods

_CLEAR = 0.001


def examine(
    dataset: Dataset, rows: np.ndarray | None = None, logged_only: bool = False, keep_rows: bool = False
) -> Diagnosis:
    """Of a log, or of some of its `rows`. With `keep_rows`, a large one is not summed."""
    given, log, catalogue = dataset.events, dataset.circumstances, np.arange(len(dataset.items))
    if rows is not None:
        given, log = {name: values[rows] for name, values in given.items()}, log.at(rows)
    if logged_only:
        catalogue, renumbered = renumber(given["item"])
        given = given | {"item": renumbered}
    items = len(catalogue)
    events: Events = {name: given[name] for name in ("item", "click", "count", "position") if name in given}
    item, click, count = events["item"], events["click"], events.get("count")
    tested = np.arange(len(item))
    if len(item) > MOST_TESTED:
        tested = np.sort(np.random.default_rng(0).choice(len(item), MOST_TESTED, replace=False, shuffle=False))
    clock = lives = None
    if log.time is not None and log.time.min() < log.time.max():
        tested, clock = tested[np.argsort(log.time[tested], kind="stable")], Clock.of(log.time, count)
    sample = {name: values[tested] for name, values in given.items()}
    sample |= {} if log.visitor is None else {"visitor": log.visitor[tested]}
    if clock:
        stated = None if dataset.lives is None else dataset.lives[:, catalogue]
        lives, adapted = _find_lives(
            clock,
            Sightings(clock, item, click > 0 if dataset.units.name else click, count, items),
            stated,
            log,
            item,
            tested,
            sample,
        )
    else:
        adapted = _order_shows_adapting(sample, items)
    strata = visitors.find_strata(log, events, tested)
    shown = np.bincount(item, count, items)
    on_offer = lives.total(shown > 0)[clock.tick[tested]] if clock and lives else int(np.count_nonzero(shown))
    logged = _examine_propensities(given, sample, log, on_offer, [level[tested] for level in strata.margins])
    if logged and logged.weigh:
        events["weight"] = 1 / logged.values
    elif strata.names:
        events["weight"] = strata.weights(item, counts_of(events))
    if len(strata.margins) == 1:
        events["stratum"] = strata.margins[0]
    if (visitor := visitors.returning(log.visitor, count)) is not None:
        events["visitor"] = visitor
    periods = Periods()
    if clock:
        bins = clock.bins[clock.tick[tested]]
        part = Impressions(
            {name: values[tested] for name, values in events.items()}, np.arange(items), None, bool(dataset.units.name)
        )
        if logged and logged.weigh:
            periods = find_periods(part.weighted_evidence(bins[part.origin], BINS, log.saw_visitors))
        else:
            periods = find_periods(part.evidence(bins[part.origin], BINS))
        if len(periods) > 1:
            events["period"] = periods.of(clock.bins)[clock.tick]
    if log.test:
        events["today"] = log.attributes[log.test.column].rows_with([log.test.control]).astype(np.int8)
        if clock and p_of_independence(events["today"], clock.bins[clock.tick], count) < _CLEAR:
            events["balance"] = _balance(events["today"], clock.bins[clock.tick], count)
    elif adapted and not clock:  # the file may have its newest rows first, but a logger that learns ends the better
        ends = np.arange(len(item)) * 4 // len(item) == np.array([[3], [0]])
        events["today"] = max(ends, key=lambda rows: click[rows].mean()).astype(np.int8)
    elif clock and lives and lives.is_fixed and (adapted or periods.last_upheaval):
        since = max(0.75, periods.edges[periods.last_upheaval] / BINS)
        events["today"] = (clock.bounds[1:] > since).astype(np.int8)[clock.tick]
    favour = None if adapted else shown
    if adapted and (lives is None or lives.is_fixed):
        opening = tested[: max(len(tested) // 50, int(np.searchsorted(np.cumsum(sample["click"] > 0), 10)))]
        favour = np.bincount(item[opening], None if count is None else count[opening], items)
    position = sample.get("position", np.zeros(len(tested), int))
    is_uniform = not (adapted or strata.names or "weight" in events) and (
        lifetimes.is_even(clock, lives, shown)
        if clock and lives and not lives.is_fixed
        else propensities.is_uniform(sample["item"], position, sample.get("count"))
    )
    ids = dataset.items["item"].to_numpy()[catalogue]
    return Diagnosis(
        events,
        log,
        catalogue,
        ids,
        shown,
        clock,
        lives,
        adapted,
        is_uniform,
        strata,
        logged,
        periods,
        None if is_uniform else favour,
        dataset.units,
        keep_rows,
    )


def _balance(arm: np.ndarray, moment: np.ndarray, count: np.ndarray | None) -> np.ndarray:
    """By row, Mantel and Haenszel's weights: both arms of a test get one mix of times, though its split changed."""
    sizes = crossed(arm, moment, count)
    return np.maximum(sizes[1 - arm, moment] / sizes.sum(axis=0)[moment], 1e-9)


def _find_lives(
    clock: Clock,
    seen: Sightings,
    stated: np.ndarray | None,
    log: Circumstances,
    item: np.ndarray,
    tested: np.ndarray,
    sample: Events,
) -> tuple[Lives, bool]:
    """And whether the logger adapted."""

    def settled(shown: Lives) -> Lives:
        return shown if stated is None or log.time is None else lifetimes.as_stated(seen, stated, shown, log.time, item)

    eligible = None if log.eligible is None else log.eligible[tested][~np.isnan(log.eligible[tested])]
    eligible = eligible if eligible is not None and len(eligible) else None
    never_changed = eligible is not None and eligible.min() == eligible.max() >= seen.logged.sum()
    lives = settled(seen.throughout() if never_changed else lifetimes.under_steady_logger(seen))
    if lifetimes.is_steady(clock, lives, clock.tick[tested], sample["item"], sample.get("count")) and (
        lives.is_stated or not lifetimes.dropped_the_worst(seen, lives)
    ):
        return lives, False
    return (lives if never_changed else settled(lifetimes.under_adaptive_logger(seen, eligible))), True


def _order_shows_adapting(sample: Events, items: int) -> bool:
    """Without times the rows may still be in their order, unless they are sorted by item."""
    item = sample["item"]
    if "count" in sample or np.count_nonzero(np.diff(item)) < 2 * len(np.unique(item)):
        return False
    clock = Clock.of(np.arange(len(item), dtype=float), None)
    lives = Lives(np.zeros(items, int), np.full(items, len(clock)), len(clock))
    return not lifetimes.is_steady(clock, lives, clock.tick, item, None)


def _examine_propensities(
    events: Events, sample: Events, log: Circumstances, on_offer: np.ndarray | int, strata: list[np.ndarray]
) -> Propensities | None:
    if "propensity" not in events:
        return None
    is_own, count = log.decision_ids is not None, counts_of(sample)
    are_real, implied = propensities.can_be_real(sample["propensity"], on_offer, count)
    found = Propensities(events["propensity"], implied, are_real, is_own and len(log.positions) > 1, False, False)
    known = [sample[name] for name in ("item", "position") if name in sample]
    kind = visitors.combine(known + strata if len(strata) == 1 else known)
    rows = np.argsort(sample.get("position", 0 * kind), kind="stable")  # so that one page's row is beside the next's
    visitor = sample["visitor"][rows] if "visitor" in sample else None
    follow, foresee = propensities.follow_the_visitor(
        sample["propensity"][rows], kind[rows], sample["click"][rows], count[rows], visitor, log.time is not None
    )
    if log.saw_visitors:
        follow = foresee = bool(log.attributes)
    elif (
        is_own
    ):  # any other bandit sees a visitor only through its segments, or through the candidates that it is given
        follow = foresee = foresee and CANDIDATES in log.attributes
    return replace(found, follow_the_visitor=follow, foresee_clicks=foresee)
