"""The contextual kernels against dense algebra, quadrature and another library."""

import copy
from types import SimpleNamespace

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import linalg
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from bandits import Bandit, Contextual
from bandits.engine.simulate import Schedule
from bandits.kernels.rng import random_streams, to_unit
from bandits.learners.contextual.layout import call_fill, read_core
from bandits.learners.contextual.learning import factor_of
from bandits.request import Request
from replay.models.linear import dense
from replay.protocols import make_protocol
from replay.schema.needs import Needs
from replay.settings import resolve
from replay.simulate.cells import make_cells
from replay.simulate.contextual import ModelSimulator

from .shops import Shop


@numba.njit
def fill_page(address, count, length):
    core = read_core(address, 0, 1)
    call_fill(core.fill_kernel, (core, count, count, length))


@pytest.mark.parametrize("amounts", [0, 1])
@pytest.mark.parametrize(
    ("mean", "variance", "shown", "reward"),
    [(-4, 1, 1, 0), (-4, 1, 1, 1), (0, 3, 1, 0.3), (-1, 0.01, 1, 1), (-3, 2, 5_000, 400), (-8, 1, 40, 30)],
)
def test_a_factor_gives_the_moments_of_the_exact_posterior(mean, variance, shown, reward, amounts):
    scores = np.linspace(-20, 12, 400_001)
    logs = reward * scores - shown * (np.exp(scores) if amounts else np.logaddexp(0, scores))
    logs -= (scores - mean) ** 2 / (2 * variance)
    weights = np.exp(logs - logs.max())
    exact = np.average(scores, weights=weights)
    spread = np.average((scores - exact) ** 2, weights=weights)
    precision, shift = factor_of(mean, variance, shown, reward, amounts)
    assert 1 / (precision + 1 / variance) == pytest.approx(spread, rel=0.06)
    assert (shift + mean / variance) / (precision + 1 / variance) == pytest.approx(exact, abs=0.04 * spread**0.5)


def unpacked(packed, width):
    square = np.zeros((width, width))
    square[np.tril_indices(width)] = packed
    return square + np.tril(square, -1).T


def test_a_refit_is_the_posterior_of_the_whole_model():
    shop = Shop(items=14)
    shop.serve(bandit := shop.bandit(), 3_000)
    model, items = bandit._learner.model, 14
    arrays, priors, width = model.arrays, model.arrays["priors"].copy(), len(model.encoder.features)
    for _ in range(3):
        arrays["priors"][:] = priors
        model.refit()
    features, uncentre = dense(arrays["item_features"][:items], len(model.item_groups)), np.eye(width)
    uncentre[0] -= arrays["centre"]
    prior = np.einsum("kj,ij,lj,im->kilm", features, priors[:, :-1], features, np.eye(width)).reshape(items * width, -1)
    turn = np.kron(np.eye(items), uncentre)
    prior = turn @ (prior + np.diag(np.tile(priors[:, -1], items))) @ turn.T
    precision = linalg.block_diag(*(unpacked(own, width) for own in arrays["precisions"][:items]))
    covariance = np.linalg.inv(np.linalg.inv(prior) + precision)
    start = np.tile(-2.0 * np.eye(width)[0], items)
    means = (start + covariance @ (arrays["shifts"][:items].ravel() - precision @ start)).reshape(items, width)
    visitors = dense(np.array([model.encoder.encode(own) for own in shop.visitors(50)]), width)
    for item in range(items):
        block = covariance[item * width :, item * width :][:width, :width]
        exact, ours = (
            np.sqrt(np.einsum("vi,ij,vj->v", visitors, own, visitors))
            for own in (block, unpacked(arrays["covariances"][:, item], width))
        )
        assert np.abs(visitors @ (arrays["means"][:, item] - means[item]) / exact).max() < 0.4
        assert np.mean(ours / exact) == pytest.approx(1.1, abs=0.3)  # the shared part's variance is approximate


def test_with_plenty_of_rows_it_agrees_with_logistic_regression():
    rng, bandit = np.random.default_rng(0), Bandit(Contextual(), ["only"], seed=0)
    rows = pd.DataFrame({"price": rng.uniform(1e6, 2e6, 30_000), "device": rng.choice(list("abc"), 30_000)})
    design = np.column_stack([rows["price"] / 1e6, pd.get_dummies(rows["device"])])
    clicks = rng.random(len(rows)) < expit(design @ [2.0, -5.0, -4.0, -5.5])
    for visitor, click in zip(rows.to_dict("records"), clicks, strict=True):
        bandit.update("only", click, visitor)
    theirs = LogisticRegression(C=1e4).fit(design, clicks).predict_proba(design[:40])[:, 1]
    assert [bandit.beliefs(own)[0].mean for own in rows[:40].to_dict("records")] == pytest.approx(theirs, rel=0.1)


def test_it_picks_by_its_formula_with_the_propensities_that_it_states():
    shop = Shop(items=40)
    shop.serve(bandit := shop.bandit(), 400)
    model, visitors = bandit._learner.model, list(shop.visitors(30))
    rate = (model.core["earned"] + 1) / (400 + 10)
    for visitor in visitors:
        beliefs, chances = {own.id: own for own in bandit.beliefs(visitor)}, bandit.probabilities(visitor)
        low, high = np.array([[np.log(p / (1 - p)) for p in beliefs[item][-2:]] for item in chances]).T
        variance = ((high - low) / 3.92) ** 2
        future = np.log1p(0.55 * 8_400 * rate * (1 - rate) * variance)
        index = (low + high) / 2 + future * np.sqrt(2 * variance / (future + 10))
        assert index.max() - index[np.argmax(list(chances.values()))] < 0.03
        assert min(chances.values()) == pytest.approx(0.01 / 40) and sum(chances.values()) == pytest.approx(1)
    bandit.select_many(2)  # gives the second position its feature
    visitor = min(visitors, key=lambda own: max(bandit.probabilities(own).values()))
    chances, learner, request, pages = bandit.probabilities(visitor), bandit._learner, Request(2, visitor=visitor), []
    for _ in range(20_000):  # without learning from them
        items = learner.select_page(request)
        propensities = learner.model.scratch["propensities"]
        pages.append([SimpleNamespace(item=item, propensity=propensities[at]) for at, item in enumerate(items)])
    assert all(first.propensity == pytest.approx(chances[first.item]) for first, _ in pages)
    for key in (lambda page: page[0].item, lambda page: (page[0].item, page[1].item)):
        stated = {
            key(page): page[0].propensity * (1 if key(page) == page[0].item else page[1].propensity) for page in pages
        }
        shares = pd.Series(list(map(key, pages))).value_counts(normalize=True)[:3]
        assert max(stated.values()) < 0.8 and shares.tolist() == pytest.approx(
            [stated[own] for own in shares.index], abs=0.012
        )


@pytest.mark.parametrize("count", [1, 127, 128, 129, 700])
def test_a_page_is_drawn_with_the_weights_of_all_items_whichever_blocks_they_are_in(count):
    rng = np.random.default_rng(count)
    model = Bandit(Contextual(), range(count), seed=0)._learner.model
    model.core["usual_deviation"] = 2.0
    length = min(count, 6)
    for _ in range(200):
        scores = rng.normal(64, 1, count).astype(np.float32)
        model.scratch["scores"][:count] = scores
        fill_page(model.address, count, length)
        is_left = np.ones(count, bool)
        for place, propensity in zip(model.scratch["page"][:length], model.scratch["propensities"], strict=False):
            nearness = np.maximum(32 - (scores[is_left].max() - scores) * 32 / 0.5001, 0)
            weights = np.floor(nearness**2) * is_left
            assert is_left[place]
            assert propensity == pytest.approx(0.99 * weights[place] / weights.sum() + 0.01 / is_left.sum(), abs=1e-3)
            is_left[place] = False


def test_a_visitor_without_attributes_is_ranked_alike_with_and_without_a_list_of_candidates():
    shop = Shop(items=300)
    bandit = shop.bandit()
    rng = np.random.default_rng(0)
    for _ in range(500):
        bandit.update(bandit.select(), rng.random() < 0.2)
    twin = copy.deepcopy(bandit)
    items = list(bandit.probabilities())
    assert [bandit.select() for _ in range(50)] == [twin.select(among=items) for _ in range(50)]


def test_an_item_that_is_added_to_a_copy_gets_the_same_belief_as_in_the_original():
    prices = {item: {"price": item % 7, "colour": "abc"[item % 3]} for item in range(60)}
    bandit = Bandit(Contextual(), range(60), features=prices, seed=0)
    for item in range(60):
        bandit.update(item, item % 3 == 0)
    twin = copy.deepcopy(bandit)
    for each in (bandit, twin):
        each.add(60, features={"price": 3, "colour": "a"})
    assert twin.beliefs() == bandit.beliefs()


def test_a_refit_is_spread_over_many_updates_and_survives_a_copy():
    shop = Shop(items=3_000)
    bandit, stages = shop.bandit(), []
    while not (len(stages) > 1_100 and stages[-1] and stages[-2]):
        shop.serve(bandit, 1)
        stages.append(int(bandit._learner.model.core["stage"]))
    twin = copy.deepcopy(bandit)
    assert np.count_nonzero(stages) > 30 and Shop(3_000).serve(twin, 600) == Shop(3_000).serve(bandit, 600)


@pytest.mark.parametrize("slate", [1, 3])
def test_the_simulator_makes_a_served_bandits_choices(slate):
    settings = resolve({"data": "world:items=30,features=2", "slate": slate})
    dataset = settings.loader(Needs()).load(settings.data)
    protocol, cell = make_protocol(dataset, settings), make_cells(["contextual"], ["none"])[0]
    learner, rates = protocol.trial(cell, None).learner, dataset.world.rates(1)[0].astype(np.float32) * 3
    simulator = ModelSimulator(cell, learner.model, 30, protocol.horizon, protocol.inputs.pool(np.zeros(1, int)))
    assert protocol.horizon.schedule == Schedule(slate)
    simulator.restart(random_streams(7), None)
    simulator.set_rates(np.array([rates, rates]))
    learner.reseed(7)
    world = np.random.SFC64(np.random.SeedSequence(7).spawn(2)[1])
    for _ in range(500):
        page = learner.select_page(Request(slate))
        chances = rates[list(map(int, page))] * protocol.horizon.factors
        assert simulator.advance(np.array([1]))[0] == pytest.approx(np.minimum(chances, 1).sum())
        for position, (item, chance) in enumerate(zip(page, chances, strict=True), 1):
            learner.update(item, position, to_unit(np.uint64(world.random_raw())) < chance, None)


def test_items_without_rows_are_scored_as_if_they_had_them(monkeypatch):
    def served(most_dense_entries):
        monkeypatch.setattr("bandits.learners.contextual.model._MOST_DENSE_ENTRIES", most_dense_entries)
        shop = Shop(items=400)
        bandit = shop.bandit()
        for turn, visitor in enumerate(shop.visitors(3_000)):
            item = f"f{turn % 150}"
            bandit.update(item, shop.rng.random() < shop.chance(visitor, item), visitor)
        bandit.add("new", features={"genre": "crime", "year": 1960})
        bandit._learner.model.refit(8)
        bandit = copy.deepcopy(bandit)
        beliefs = sorted(bandit.beliefs(visitor), key=lambda belief: belief.id)
        return bandit._learner.model, np.array([belief[5:] for belief in beliefs])

    (dense_model, expected), (sparse_model, found) = served(10**9), served(0)
    assert dense_model.is_dense and sparse_model.core["rows_used"] == 150 and sparse_model.row_capacity < 220
    assert found == pytest.approx(expected, rel=0.05)


def test_a_model_without_spare_rows_serves_as_well_and_resumes_exactly(monkeypatch):
    monkeypatch.setattr("bandits.learners.contextual.model._MOST_DENSE_ENTRIES", 0)
    shop = Shop(items=300)
    shop.serve(bandit := shop.bandit(), 6_000)
    twin = copy.deepcopy(bandit)
    earned = Shop(items=300).serve(bandit, 2_000)
    assert earned == Shop(items=300).serve(twin, 2_000) and earned > 0.7 * shop.best()
    assert not bandit._learner.model.is_dense
