"""Visitors' histories in a served bandit."""

import pickle
from array import array

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from bandits import Bandit, Contextual, InputError
from bandits.catalogue import Catalogue
from bandits.features.low_rank import leading_directions
from bandits.learners.contextual.history import svd
from bandits.learners.contextual.history.model import HistoryModel

GROUPS = 6
ITEMS = list(range(90))


def people(count, seed=0, length=4, shift=0):
    """Yield a group, which likes the items of that remainder, and a history from the group `shift` before."""
    rng = np.random.default_rng(seed)
    for group in rng.integers(GROUPS, size=count).tolist():
        yield group, rng.choice(ITEMS[(group - shift) % GROUPS :: GROUPS], length, replace=False).tolist(), rng.random()


def serve(workers, rounds, amount=None, slate=1, **more):
    for turn, (group, history, luck) in enumerate(people(rounds, **more)):
        for position, decision in enumerate(
            workers[turn % len(workers)].decide_many(slate, exclude=history, history=history)
        ):
            if (luck + position / 3) % 1 < (0.3 if decision.item % GROUPS == group else 0.02):
                workers[(turn + 1) % len(workers)].click(decision.id, decision.item, amount)
        for worker in workers if workers[0].sync_status and turn % 200 == 199 else ():
            worker.sync()


def share_in_group(bandit, **more):
    """Return how often a copy of the bandit picks an item of the visitor's own group. By chance it is a seventh."""
    bandit = pickle.loads(pickle.dumps(bandit))
    return np.mean(
        [
            bandit.select(exclude=history, history=history) % GROUPS == group
            for group, history, _ in people(150, 9, **more)
        ]
    )


def features(model, history, count):
    table = np.zeros((5, count), np.float32)
    targets = array("q", [row.ctypes.data for row in table])
    model.describe(model.slots_of(history), array("q"), count, targets.buffer_info()[0])
    return table


def test_the_affinity_is_that_of_an_exact_decomposition():
    rng = np.random.default_rng(0)
    choices = rng.random((400, 90)) < np.where(rng.integers(GROUPS, size=(400, 1)) == np.arange(90) % GROUPS, 0.4, 0.03)
    histories = [np.flatnonzero(row).tolist() for row in choices if row.any()]
    model = HistoryModel(Catalogue.of(ITEMS, None, {}), 90, 0.0, False)
    model.start_from(histories, histories)

    weights = np.maximum(choices.sum(axis=1), 1) ** -0.5
    counts = weights @ choices
    scale = (counts + 0.5) ** 0.25
    values, vectors = np.linalg.eigh((choices / scale).T @ (weights[:, None] * choices / scale))
    values, vectors = values[-svd.RANK :], vectors[:, -svd.RANK :]
    similarity = (
        (vectors * (values - values[0]) / (values - values[0] + svd._RIDGE * values[-1]))
        @ vectors.T
        * scale
        / scale[:, None]
    )
    np.fill_diagonal(similarity, 0)
    scores = similarity[[3, 9, 20]].sum(axis=0)
    lift = np.maximum(scores, 0) / scores.sum() / ((counts + 0.5) / counts.sum())
    affinity, _, _, repeat, length = features(model, [3, 9, "unknown", 20, 9], 90)
    assert affinity == pytest.approx(np.log(0.05 + 0.95 * lift), abs=0.01)
    assert np.flatnonzero(repeat).tolist() == [3, 9, 20] and length == pytest.approx(np.log(4))
    choosers = choices.sum(axis=0) + 1
    assert model.popularity == pytest.approx(np.log(choosers / choosers.mean()), abs=1e-5)


def test_histories_that_come_one_by_one_teach_what_a_fit_to_all_of_them_does():
    histories = [history for _, history, _ in people(3_000)]
    fitted, streamed = (HistoryModel(Catalogue.of(ITEMS, None, {}), 90, 0.0, False) for _ in range(2))
    fitted.start_from(histories, [])
    for history in histories:
        streamed.observe(streamed.slots_of(history), 0.0)
    for model in (fitted, streamed):
        best = np.argsort(-features(model, [0, 6, 12], 90)[0])[:12]
        assert np.mean(best % GROUPS == 0) > 0.9


@pytest.mark.parametrize(
    "form",
    [
        list,
        lambda lists: dict(enumerate(lists)),
        lambda lists: pd.Series(lists).explode().rename_axis("user").reset_index(name="item"),
    ],
)
def test_starting_histories_personalise_the_first_pick(form):
    bandit = Bandit(Contextual(), ITEMS, seed=0, histories=form([history for _, history, _ in people(500)]))
    assert share_in_group(bandit) > 0.9


def test_starting_histories_put_the_popular_first_for_a_visitor_without_one():
    bandit = Bandit(Contextual(), list("abc"), seed=0, histories=[["b", "c"], ["b"], ["b"], ["c"]])
    assert bandit.select() == "b" == bandit.beliefs()[0].id and bandit.probabilities()["b"] > 0.9
    assert bandit.select_many(3, history=[]) == ["b", "c", "a"]


@pytest.mark.parametrize(
    ("settings", "serving"), [({}, {}), ({}, {"slate": 3}), ({"reward_scale": 30}, {"amount": 25})]
)
def test_it_learns_what_goes_with_what_as_it_serves(settings, serving):
    serve([bandit := Bandit(Contextual(), ITEMS, seed=0, **settings)], 1_500, **serving)
    assert share_in_group(bandit) > 0.85


def test_it_learns_from_rewards_what_no_history_shows():
    serve([bandit := Bandit(Contextual(), ITEMS, seed=0)], 12_000, shift=1)
    assert share_in_group(bandit, shift=1) > 0.7


def test_with_a_half_life_it_follows_a_change_sooner():
    shares = []
    for half_life in (None, 2_000):
        serve([bandit := Bandit(Contextual(half_life=half_life), ITEMS, seed=0)], 30_000)
        serve([bandit], 25_000, shift=1)
        shares.append(share_in_group(bandit, shift=1))
    assert shares[1] > max(shares[0] + 0.15, 0.6)


@pytest.mark.parametrize("rounds", [1_000, 9_000], ids=["from entries", "from the stored model"])
def test_a_worker_that_never_saw_a_history_learns_from_the_others(rounds, store):
    workers = [Bandit(Contextual(), ITEMS, seed=seed).share(store, every=None) for seed in range(2)]
    serve(workers, rounds)
    for worker in workers:
        worker.close()
    with Bandit(Contextual(), ITEMS[::-1], seed=3).share(store, every=None) as late:
        assert share_in_group(late) > 0.8


def test_a_saved_bandit_goes_on_exactly_and_does_not_grow_with_its_visitors(tmp_path):
    serve([bandit := Bandit(Contextual(), ITEMS, seed=0)], 1_000)
    bandit.save(tmp_path / "early")
    loaded = Bandit.load(tmp_path / "early")
    for each in (bandit, loaded):
        serve([each], 4_000, seed=1)
    assert bandit.beliefs() == loaded.beliefs()
    shapes = [
        {name: rows.shape for name, rows in each._learner.state().arrays.items()}
        for each in (bandit, Bandit.load(tmp_path / "early"))
    ]
    assert shapes[0] == shapes[1]


def test_unknown_items_are_passed_over_and_a_long_history_is_cut():
    bandit = Bandit(Contextual(), ITEMS, seed=0, histories=[history for _, history, _ in people(500)])

    def page(history):
        return [decision[2:] for decision in pickle.loads(pickle.dumps(bandit)).decide_many(5, history=history)]

    assert page([1, "gone", 7, None]) == page([1, 7]) != page([2, 8])
    assert page([2, 8, 14] + [1, 7] * 100) == page([1, 7])
    assert len(bandit.decide(history=ITEMS * 1_000).id) < 250
    with pytest.raises(TypeError, match="history must be a collection"):
        bandit.decide(history="alien")
    with pytest.raises(InputError, match="none of the bandit's items"):
        Bandit(Contextual(), ITEMS, histories=[["1", "2"]])


def test_the_catalogue_may_change_under_it():
    # Once a bandit shows only items that match the history, its data has no contrast, and the history's coefficient can
    # shrink for a while. About 2 seeds in 100 are affected at round 1,000, and which ones depends on the processor's
    # rounding. So the test takes the median of three seeds.
    shares_of_old_items = []
    shares_of_new_items = []
    for seed in range(3):
        serve([bandit := Bandit(Contextual(), ITEMS, seed=seed)], 1_000)
        for item in range(90, 400):
            bandit.add(item)
        for item in range(96, 400):
            bandit.remove(item)
        shares_of_old_items.append(share_in_group(bandit))
        for group, history, _ in people(3_000, 2):
            bandit.select(history=[*history, 90 + group])
        picks = [bandit.select(among=ITEMS, history=[90 + group]) for group in range(GROUPS)]
        shares_of_new_items.append(np.mean(np.array(picks) % GROUPS == np.arange(GROUPS)))
    assert np.median(shares_of_old_items) > 0.8
    assert np.median(shares_of_new_items) > 0.8


@pytest.mark.parametrize("shape", [(2_000, 60), (4, 60), (4, 600), (300, 600)])
def test_each_way_to_the_leading_directions_spans_those_of_numpys_svd(shape):
    hits = (np.random.default_rng(0).random(shape) < 0.2).astype(float)
    expected = np.linalg.svd(hits, full_matrices=False)[2][:8].T
    found = leading_directions(sparse.csr_array(hits), 8, 0)
    assert found.shape == expected.shape
    assert found @ found.T == pytest.approx(expected @ expected.T, abs=1e-6)
