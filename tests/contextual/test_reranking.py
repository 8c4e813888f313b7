"""Runs on logs that have a ranker's candidates or returning users, and what their exports then earn."""

import json

import numpy as np
import pandas as pd
import pytest
from benchmarks.site_models import SITES

import replay
from bandits import Bandit, Contextual, InputError
from replay import RankerShop
from replay.experiment.plan import make_plan
from replay.logged.histories import Histories
from replay.models.analysis import LogAnalysis
from replay.settings import resolve

QUICK = {"policies": "contextual", "clusters": "none", "replicates": 10, "rounds": 3_000}


@pytest.fixture(scope="module")
def log():
    shop = RankerShop()
    for customer in shop.visits(15_000):
        shop.show(customer, shop.todays_page(shop.candidates(customer)))
    return shop.export()


def true_lift(bandit, with_history):
    shop, rates = RankerShop(), np.zeros(2)
    for customer in shop.visits(3_000):
        candidates = shop.candidates(customer)
        decisions = bandit.decide_many(3, candidates, history=shop.history(customer) if with_history else None)
        ids = {decision.item: decision.id for decision in decisions}
        for item in shop.show(customer, list(ids)):
            bandit.click(ids[item], item)
        for side, page in enumerate([ids, shop.todays_page(candidates)]):
            numbers = [shop._item_numbers[item] for item in page]
            rates[side] += shop._rates[shop._number_of(customer), numbers] @ 0.75 ** np.arange(3)
    return rates[0] / rates[1] - 1


def test_a_forecast_of_re_ranking_is_what_the_export_earns_and_a_history_adds_to_it(log, tmp_path):
    lifts = []
    for history in (None, RankerShop().purchases()):
        table = replay.run(log, history=history, out=tmp_path / str(len(lifts)), **QUICK)
        bandit = Bandit.load(saved(replay.export(tmp_path / str(len(lifts))), tmp_path), seed=0)
        lift, notes = table.attrs["launch"]["lift"], " ".join(table.attrs["notes"])
        lifts.append(true_lift(bandit, with_history=history is not None))
        assert table.attrs["decision"] == "launch" and lift["low"] < lifts[-1] < lift["high"]
        assert "without the candidates' scores" in notes
        assert bandit.requires == {"candidates", "scores"}
    assert lifts[1] > lifts[0] + 0.1 and "without the visitor's history" in notes
    assert "What each source adds" in (tmp_path / "1/report.html").read_text()
    with pytest.raises(InputError, match="evaluated on re-ranking"):
        bandit.decide()


def saved(bandit, folder):
    bandit.save(folder / "exported")
    return folder / "exported"


def test_estimate_gives_a_target_the_scores_that_it_goes_by(log, tmp_path):
    follower = Bandit(Contextual(), RankerShop()._ids)
    follower.requires = ["scores"]
    estimate = replay.estimate(log, target=saved(follower, tmp_path)).set_index("estimator").loc["dm"]
    shop = RankerShop()
    best_scored = np.argsort(-shop._scores, axis=1)[:, :3]
    truth = np.mean(np.take_along_axis(shop._rates, best_scored, axis=1) * 0.75 ** np.arange(3))
    assert estimate["ctr"] == pytest.approx(truth, rel=0.08)  # A uniform pick among the candidates earns a third less.
    with pytest.raises(InputError, match="has no `candidates`"):
        replay.estimate(log.drop(columns="candidates"), target=saved(follower, tmp_path))


def test_the_standard_comparison_has_contextual_and_other_exports_need_only_the_candidates(log, tmp_path):
    table = replay.run(log, replicates=3, rounds=500, out=tmp_path / "out")
    assert "contextual" in set(table["policy"]) and "Only contextual uses" in " ".join(table.attrs["notes"])
    assert replay.export(tmp_path / "out", policy="hierarchical").requires == {"candidates"}


def test_a_field_that_gives_the_click_away_is_left_out(log):
    clicked = log[log["click"] == 1].groupby("time")["item"].agg(set)
    leaking = [
        listed and [record | {"clicked": record["item"] in clicked.get(time, ())} for record in listed]
        for time, listed in zip(log["time"], log["candidates"], strict=True)
    ]
    honest, table = (replay.run(log.assign(candidates=lists), **QUICK) for lists in (log["candidates"], leaking))
    assert table["ctr"][0] == pytest.approx(honest["ctr"][0], rel=0.02)
    assert "known only after the pick: 'clicked'" in " ".join(table.attrs["notes"])


def test_a_log_with_only_the_shown_items_scores_is_told_what_to_log(log):
    shop = RankerShop()
    scores = [shop.candidates(user)[item] for user, item in zip(log["user"], log["item"], strict=True)]
    table = replay.run(log.drop(columns="candidates").assign(score=scores), policies="hierarchical", replicates=3)
    assert table.attrs["decision"] != "launch" and "log each page's `candidates`" in " ".join(table.attrs["notes"])


def returning_users(has_taste, rows=30_000):
    rng = np.random.default_rng(0)
    user, item = rng.integers(600, size=rows), rng.integers(30, size=rows)
    rate = np.where(user % 5 == item % 5, 0.4, 0.03) if has_taste else 0.1
    return pd.DataFrame(
        {"time": 1.7e9 + np.arange(rows), "user": user, "item": item, "click": (rng.random(rows) < rate) * 1}
    )


def test_a_logs_own_clicks_are_tried_as_histories(tmp_path):
    table = replay.run(returning_users(True), out=tmp_path / "out", **QUICK)
    bandit = replay.export(tmp_path / "out")
    assert table.attrs["decision"] == "launch" and 0.25 < table["ctr"][0] < 0.42
    assert [int(bandit.select(history=[str(group), str(group + 5)])) % 5 for group in range(5)] == list(range(5))
    table = replay.run(returning_users(False), **QUICK)
    assert table.attrs["decision"] != "launch" and "add nothing clear" in " ".join(table.attrs["notes"])


def test_a_rows_history_is_what_came_before_its_page():
    rows = [
        (1, "u", "a", 1, 1),
        (1, "u", "b", 2, 0),
        (2, "v", "a", 1, 0),
        (2, "v", "c", 2, 1),
        (3, "u", "c", 1, 1),
        (3, "u", "b", 2, 0),
    ]
    log = pd.DataFrame(rows, columns=["time", "user", "item", "position", "click"]).assign(
        time=lambda rows: 1.7e9 + rows["time"]
    )
    before = pd.DataFrame(
        {"user": ["v", "w", "u", "v"], "item": ["b", "a", "c", "gone"], "time": [1.6e9, 1.6e9, 1.8e9, 1.6e9]}
    )
    plan = make_plan(resolve({"data": log[::-1], "history": before, "policies": "contextual"}))
    data = LogAnalysis.of(plan.dataset).data
    histories = Histories.of(data)
    assert ["".join(data.item_ids[histories.of_row(row)]) for row in range(6)] == ["a", "a", "b", "b", "", ""]
    assert sorted("".join(data.item_ids[items]) for items in histories.to_learn_from(data, None)) == ["a", "ac", "bc"]
    assert ["".join(data.item_ids[items]) for items in histories.to_learn_from(data, data.fold[0])] == ["bc", "a"]
    assert "as not from before the log began: 1 choice" in plan.dataset.notes[-1]


def test_a_history_file_that_does_not_fit_is_refused(log):
    purchases = RankerShop().purchases()
    for settings, message in [
        ({"data": log, "history": purchases.assign(item="x" + purchases["item"])}, "has none of the items"),
        ({"data": log, "history": purchases, "policies": "thompson"}, "for the policy contextual"),
        ({"data": log, "history": purchases, "start": "cold"}, "gives a bandit a warm start"),
        ({"data": purchases, "history": purchases}, "goes with a click log"),
    ]:
        with pytest.raises(InputError, match=message):
            replay.run(**settings)


def test_a_bandits_own_log_has_its_scores_and_histories(tmp_path):
    shop = RankerShop()
    bandit = Bandit(Contextual(), shop._ids, seed=0).log_to(path := tmp_path / "log.jsonl")
    for customer in shop.visits(8_000):
        decisions = bandit.decide_many(
            3, shop.candidates(customer), visitor={"user": customer}, history=shop.history(customer)
        )
        ids = {decision.item: decision.id for decision in decisions}
        for item in shop.show(customer, list(ids)):
            bandit.click(ids[item], item)
    table = replay.run(path, out=tmp_path / "out", **QUICK)
    assert "each candidate's 'score' and the visitor's history" in " ".join(table.attrs["notes"])
    assert true_lift(replay.export(tmp_path / "out"), True) > true_lift(bandit, True) - 0.1 > 0.2


@pytest.mark.parametrize(("name", "decisions"), [("ranker-stale", {"launch"}), ("ranker-good", {"unsure", "keep"})])
def test_real_users_under_a_ranker(name, decisions, real_data, tmp_path):
    site = SITES[name]()
    table = replay.run(site.log(0), out=tmp_path / "out", **QUICK | {"rounds": 10_000})
    bandit = replay.export(tmp_path / "out")
    bandit._reseed(0)
    lift = site.served_value(bandit) / site.production_value() - 1
    assert table.attrs["decision"] in decisions and bandit.requires == {"candidates", "scores", "no repeats"}
    assert table.attrs["launch"]["lift"]["low"] < lift < table.attrs["launch"]["lift"]["high"]


def test_a_ranker_that_also_knows_what_its_scores_do_not_show_is_withheld():
    shop = RankerShop()
    for customer in shop.visits(15_000):
        rates = shop._rates[shop._number_of(customer)]
        known = {item: np.log(rates[shop._item_numbers[item]]) for item in shop.candidates(customer)}
        shop.show(customer, shop.todays_page(known))
    assert replay.run(shop.export(), **QUICK | {"replicates": 2, "rounds": 100})["ctr"].isna().all()


def test_an_export_takes_its_own_logs_requests_and_no_others(tmp_path):
    shop, rows = RankerShop(3), []
    for customer in shop.visits(500):
        listed = {item: {"relevance": score} for item, score in shop.candidates(customer).items()}
        page = shop.todays_page(shop.candidates(customer))[:1]
        rows.append({"item": page[0], "click": len(shop.show(customer, page)), "candidates": json.dumps(listed)})
    replay.run(pd.DataFrame(rows), out=tmp_path / "out", **QUICK | {"replicates": 2, "rounds": 100})
    bandit = Bandit.load(saved(replay.export(tmp_path / "out"), tmp_path))
    requests = [json.loads(row["candidates"]) for row in rows]
    assert {item for request in requests for item in request} - set(bandit.items)
    assert all(bandit.select(among=request) in request for request in requests)
    for among in (dict.fromkeys(bandit.items, 1.0), {item: {"other": 1} for item in bandit.items}):
        with pytest.raises(InputError, match="with 'relevance'"):
            bandit.select(among=among)
    with pytest.raises(KeyError, match="is not in this bandit"):
        bandit.select(among={"brand new": {"relevance": 1}})


@pytest.mark.parametrize("name", ["order_date", "Purchased at"])
def test_a_history_files_times_are_found_under_the_names_of_purchases(log, name):
    history = RankerShop().purchases().head(1_000)
    history[name] = np.where(history.index % 4, "2026-01-05", "2026-04-01")
    notes = " ".join(make_plan(resolve({"data": log.head(3_000), "history": history, **QUICK})).dataset.notes)
    assert "not from before the log began" in notes


def test_a_history_of_the_wrong_type_is_refused_and_a_series_of_scores_is_read_by_its_index():
    bandit = Bandit(Contextual(), ["0", "1", "2"], seed=0)
    with pytest.raises(KeyError, match="but the text '2' is"):
        bandit.decide(history=[0, 2])
    assert bandit.select_many(3, among=pd.Series({"0": 0.1, "1": 0.9, "2": 0.5})) == ["1", "2", "0"]
