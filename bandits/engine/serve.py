"""The kernels that a served bandit calls, each with the address of its engine. A pick is pending until its feedback."""

from array import array

import numpy as np

from ..kernels.jit import direct, entry_point, helper
from ..kernels.layout import EXCLUDED, NONE, OPEN, read_totals
from ..kernels.memory import column, float64s, int64_column, int64s
from ..policies.compiled import likely_propensity
from .candidates import fill_among
from .engine import Engine
from .steps import Core, core_at


@helper
def _hold_last_pick(core: Core) -> None:
    """Count the latest single pick as pending, since something else has come before its feedback."""
    if core.last_pick != NONE:
        slot, core.last_pick = core.last_pick, NONE
        core.hold(slot)


@helper
def _add_to_totals(core: Core, slot: int, shown: float, reward: float) -> None:
    totals = read_totals(core.totals, slot, core.slots)
    totals.shown += shown
    totals.reward += reward


@entry_point()
def select(address: int) -> int:
    """Pick one of all the items, and return its slot."""
    core = core_at(address)
    _hold_last_pick(core)
    slot = core.choose(0)[1]
    core.note(slot)
    core.last_pick = slot
    return slot


@entry_point()
def update(address: int, slot: int, shown: float, reward: float) -> None:
    """Count impressions of the slot and their reward, which settle its pending picks first."""
    core = core_at(address)
    if slot == core.last_pick and shown:
        core.last_pick = NONE
        core.learn(core.cluster(slot), slot, shown, 0.0, reward, core.noted(slot))
    else:
        core.settle(slot, shown, reward)
    _add_to_totals(core, slot, shown, reward)


@entry_point()
def _add_counts(
    address: int, slots: np.ndarray, counts: np.ndarray, evidence: np.ndarray, faded: np.ndarray, had: np.ndarray
) -> None:
    core = core_at(address)
    for row in range(len(slots)):
        core.clock += evidence[row, 0]
    for row in range(len(slots)):
        whole, recent = (evidence[row, 0], evidence[row, 1]), (faded[row, 0], faded[row, 1])
        core.learn_aged(slots[row], whole, recent, (had[row, 0], had[row, 1]))
        _add_to_totals(core, slots[row], counts[row, 0], counts[row, 1])


@entry_point()
def shift(address: int, slots: np.ndarray, shown: np.ndarray) -> None:
    """Add `shown` to the impressions that the policy uses for these slots, leaving the reported totals alone."""
    for row in range(len(slots)):
        core_at(address).shift(slots[row], shown[row], 0.0)


@entry_point()
def shift_reward(address: int, slot: int, shown: float, reward: float) -> None:
    """Add to the impressions and reward that the policy uses for one slot, leaving the reported totals alone."""
    core_at(address).shift(slot, shown, reward)


@entry_point()
def _known_propensities(address: int, slots: np.ndarray, had: np.ndarray) -> None:
    core = core_at(address)
    for row in range(len(slots)):
        noted = core.noted(slots[row])
        had[row, 0], had[row, 1] = noted if noted[1] else core.propensities_now(slots[row], False)


def merge(
    engine: Engine, slots: np.ndarray, counts: np.ndarray, faded: np.ndarray, had: np.ndarray | None = None
) -> None:
    """Add the (times shown, reward) `counts` of picks that this policy made at another worker.

    A level with a half-life learns `faded` in their place. `had` holds the picks' propensities at each level, if known.
    """
    if had is None:
        had = np.zeros((len(slots), 2))
        if engine.weighs_feedback:
            _known_propensities(engine.address, slots, had)
            had = _likely_propensities(engine, slots, counts[:, 0], had)
    _add_counts(engine.address, slots, counts, counts, faded, had)


def warm_start(engine: Engine, slots: np.ndarray, counts: np.ndarray, evidence: np.ndarray) -> None:
    """Add the `counts` of another policy's picks to the totals, while the policy learns `evidence` in their place."""
    had, sizes = np.zeros((len(slots), 2)), engine.bandits["count"]
    if engine.weighs_feedback:
        item_arms = sizes[engine.cluster_of[slots] + 1 if len(sizes) > 1 else 0 * slots]
        uniform = 1 / np.column_stack([np.full(len(slots), sizes[0]), item_arms])
        had = -_likely_propensities(engine, slots, evidence[:, 0], uniform)
    _add_counts(engine.address, slots, counts, evidence, evidence, had)


def _likely_propensities(engine: Engine, slots: np.ndarray, shown: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return a row for each slot: the estimated probability of picking its cluster, and of picking it within that.

    Each is the observed share of the impressions in `shown`, shrunk toward the same entry of `known`.
    """
    cluster = engine.cluster_of[slots] if len(engine.levels) == 2 else np.zeros(len(slots), int)
    in_cluster = np.bincount(cluster, shown)[cluster]
    totals = np.column_stack([np.full(len(slots), shown.sum()), in_cluster])
    return likely_propensity(np.column_stack([in_cluster, shown]), totals, known)


@entry_point()
def prepare(address: int, to_pick: bool) -> None:
    """Bring the policy's counts up to date. Call this before adding, removing or moving items.

    The last pick is recorded as awaiting its reward, and any half-life decay that is due is applied.

    With `to_pick`, also run a pooling policy's refit if it is due, as must be done before items are excluded.
    """
    core = core_at(address)
    _hold_last_pick(core)
    core.up_to_date(0)
    if to_pick:
        core.prepare()


@entry_point()
def pick_page(
    address: int,
    candidates: int,
    candidate_count: int,
    excluded: int,
    excluded_count: int,
    page: int,
    length: int,
    propensities: int,
    with_propensities: int,
) -> int:
    """Fill `page` with up to `length` distinct slots, and return the number of slots that were eligible.

    `candidates`, `excluded`, `page` and `propensities` are addresses of arrays. The candidates may repeat, and are
    overwritten. Without any, all open slots but the excluded ones are eligible.
    """
    core = core_at(address)
    _hold_last_pick(core)
    slots = int64_column(page, length, 8)
    probabilities = column(propensities, length, 8)
    if candidate_count:
        among = int64_column(candidates, candidate_count, 8)
        return fill_among(core, among, slots, probabilities, with_propensities != 0)
    core.prepare()
    for index in range(excluded_count):
        core.set_status(int64s(excluded, excluded_count)[index], EXCLUDED)
    eligible = core.eligible_items()
    core.fill(slots, min(length, eligible), probabilities, with_propensities != 0)
    for index in range(excluded_count):
        core.set_status(int64s(excluded, excluded_count)[index], OPEN)
    return eligible


def pick_slot(engine: Engine) -> int:
    """Return one of the engine's open slots, without counting the pick as pending."""
    page = array("q", [0])
    direct(pick_page)(engine.address, 0, 0, 0, 0, *page.buffer_info(), 0, False)
    return page[0]


@entry_point()
def hold_page(address: int, page: int, length: int) -> None:
    """Count the slots of a page as pending until their feedback comes."""
    for position in range(length):
        core_at(address).hold(int64s(page, length)[position])


@entry_point()
def show_page(address: int, page: int, length: int, factors: int, last_position: int) -> None:
    """Count an impression without a reward for each slot of a page.

    For the policy, an impression at position p, from 1, counts as `factors[min(p, last_position)]` impressions.
    """
    core = core_at(address)
    for index in range(length):
        slot = int64s(page, length)[index]
        core.learn(core.cluster(slot), slot, 1.0, 0.0, 0.0, core.noted(slot))
        _add_to_totals(core, slot, 1.0, 0.0)
        factor = float64s(factors, last_position + 1)[min(index + 1, last_position)]
        if factor != 1.0:
            core.shift(slot, factor - 1.0, 0.0)


@entry_point(releases_gil=True)
def sample_pages(address: int, draws: int, page: np.ndarray, picks: np.ndarray) -> None:
    """Draw `draws` pages as long as `page` without learning, and add each pick to `picks[position, slot]`."""
    for _ in range(draws):
        core_at(address).fill(page, len(page), float64s(0, 0), False)
        for position in range(len(page)):
            picks[position, page[position]] += 1
