"""The simulator makes the choices that a served bandit would, on any schedule."""

import threading
from collections import deque

import numpy as np
import pytest

from bandits.engine import serve
from bandits.engine.simulate import Schedule, Stopped
from bandits.kernels.rng import random_streams, to_unit
from replay.simulate.cells import make_cells
from replay.simulate.simulator import Simulator

from ..serving.test_bandit import every_counting_policy, make


@every_counting_policy
@pytest.mark.parametrize("schedule", [Schedule(), Schedule(delay=5)], ids=str)
def test_it_makes_a_served_bandits_choices(name, clustered, schedule):
    rates, factors = np.linspace(0.05, 0.6, 300, dtype=np.float32), [1]
    cell, labels = make_cells([name], ["category"])[0], np.arange(300) % 3 if clustered else None
    simulator = Simulator(cell, labels, 300, None, schedule, factors)
    simulator.engine.restart(random_streams(7))
    simulator.set_rates(np.array([rates, rates]))
    world = np.random.SFC64(np.random.SeedSequence(7).spawn(2)[1])
    bandit, under_way = make(name, clustered, 300, seed=7), deque()
    for _ in range(700):
        page = [bandit.select()]
        assert simulator.advance(np.array([1]))[0] == pytest.approx(rates[page] @ factors)
        assert sorted(page) == np.flatnonzero(simulator.take_picks()).tolist()
        clicks = [to_unit(np.uint64(world.random_raw())) < rate for rate in rates[page] * factors]
        if schedule != Schedule():
            serve.prepare(bandit._learner.layout.address, False)  # else a single pick is held a little later
        under_way.append(zip(page, clicks, strict=True))
        while len(under_way) > schedule.delay:
            bandit.update_many(under_way.popleft())


@every_counting_policy
@pytest.mark.parametrize(
    "schedule", [Schedule(slate=3), Schedule(batch=7), Schedule(2, 4, 3), Schedule(1, 3, 8)], ids=str
)
def test_a_policy_knows_just_what_has_reached_it(name, clustered, schedule):
    """Against plain bookkeeping. Every other item is always clicked, so the picks say what the feedback was."""
    rates, cell = np.float32(np.arange(30) % 2 * 2), make_cells([name], ["category"])[0]
    simulator = Simulator(cell, np.arange(30) % 3 if clustered else None, 30, None, schedule)
    simulator.start(7, 0)
    simulator.set_rates(np.array([rates, rates]))
    engine, picks = simulator.engine, []
    policy = engine.levels[-1].policy
    for played in range(1, 120):
        simulator.advance(np.array([1]))
        picks.append(simulator.take_picks()[simulator.order])
        assert sorted(picks[-1])[-schedule.slate - 1 :] == [0] + [1] * schedule.slate and not engine.statuses.any()
        heard = sum(picks[: max(played - played % schedule.batch - schedule.delay, 0)], np.zeros(30))
        if policy._learns and not engine.half_life:
            assert engine.item_arms["shown"].tolist() == (sum(picks) if policy.counts_pending else heard).tolist()
            assert engine.item_arms["reward"].tolist() == (heard * (simulator.order % 2)).tolist()


def test_a_page_is_the_top_by_the_policys_own_formula_with_impressions_counted_by_position():
    rates, factors = np.linspace(0.05, 0.6, 12, dtype=np.float32), np.array([1, 0.5, 0.3])
    simulator = Simulator(make_cells(["ucb1"], ["none"])[0], None, 12, None, Schedule(slate=3), factors)
    simulator.start(0, 0, counts=np.column_stack([np.full(12, 50.0), 50 * rates + np.arange(12) % 3]))
    simulator.set_rates(np.array([rates, rates]))
    for _ in range(300):
        shown, reward = (simulator.engine.arms[name].copy() for name in ("shown", "reward"))
        page = np.argsort(-reward / shown - np.sqrt(2 * np.log(shown.sum()) / shown))[:3]
        assert simulator.advance(np.array([1]))[0] == pytest.approx(rates[page] @ factors)
        assert (simulator.engine.arms["shown"] - shown)[page] == pytest.approx(factors / factors.mean())


@pytest.mark.parametrize("name", ["random", "thompson"])
def test_another_thread_can_stop_it(name):
    stop = np.zeros(1, np.uint8)
    simulator = Simulator(make_cells([name], ["none"])[0], None, 5, stop)
    simulator.start(0, 0)
    threading.Timer(0.1, stop.fill, [1]).start()
    with pytest.raises(Stopped):
        simulator.advance(np.array([10**12]))
