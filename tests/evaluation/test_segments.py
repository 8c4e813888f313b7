import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import replay
from bandits import Bandit
from replay.experiment.plan import make_plan
from replay.settings import resolve
from tlbandit import InputError

QUICK = {"policies": "thompson", "clusters": "none", "rounds": 3_000, "replicates": 12}


def population(kind, differ, seed=0):
    """If they differ, mobile visitors from search like item 1 where the rest like item 0."""
    rng, count = np.random.default_rng(seed), 30_000 if kind == "log" else 1_500
    people = pd.DataFrame(
        {
            "device": rng.choice(["mobile", "desktop"], count),
            "source": rng.choice(["search", "mail"], count),
            "age": rng.integers(18, 80, count),
        }
    )
    special = ((people["device"] == "mobile") & (people["source"] == "search") & differ).to_numpy()
    rates = np.where(np.arange(8) == special[:, None], 0.5, 0.08)
    if kind == "log":
        item = rng.integers(8, size=count)
        return {
            "data": people.assign(item=item, click=rng.random(count) < rates[np.arange(count), item], brand=item % 2)
        }
    user, item = np.nonzero(rng.random(rates.shape) < rates)
    return {"data": pd.DataFrame({"user": user, "item": item}), "users": people.rename_axis("user").reset_index()}


@pytest.mark.parametrize("kind", ["log", "interactions"])
@pytest.mark.parametrize("differ", [True, False])
def test_segments_win_only_where_visitors_differ(kind, differ):
    table = replay.run(**population(kind, differ), segments="auto", **QUICK)
    assert ("serving segments separately pays" in " ".join(table.attrs["verdict"])) == differ
    assert ("device = mobile AND source = search" in table.attrs["notes"][-1]) == differ
    assert table.attrs["verdict"][0].startswith("The winner is thompson per segment") == differ
    shared = table[table["segments"] == "none"]["ctr"].item()
    assert shared == replay.run(population(kind, differ)["data"], **QUICK)["ctr"].item()


def test_a_columns_segments_earn_what_their_own_best_items_would():
    log = population("log", True)["data"].assign(kind=lambda log: log["device"] + log["source"])
    settings = QUICK | {"segments": "KIND", "rounds": 40_000}
    table = replay.run(log, jobs=2, **settings)
    assert table["ctr_low"][0] < 0.5 < table["ctr_high"][0] < 0.53 and table["ctr"][1] < 0.42
    assert table.equals(replay.run(log, jobs=1, **settings))


def test_segments_are_found_without_the_users_left_out():
    protocol = make_plan(resolve(population("interactions", False) | QUICK | {"segments": "auto"})).protocol
    segmentation, rng = protocol.segmentation, np.random.default_rng
    is_drawn = protocol.windows[0].resample(rng(0)) > 0
    age, hits = segmentation._variables[2], segmentation._choices.toarray()
    planted = np.arange(8) == (age.numbers[age.codes] > 50)[:, None]
    for is_changed, segments in ((~is_drawn, 1), (is_drawn, 2)):
        segmentation._choices = sparse.csr_array(np.where(is_changed[:, None], planted, hits).astype(np.float32))
        assert min(len(np.unique(segmentation.labels_from(np.flatnonzero(is_drawn), rng(1)))), 2) == segments


def test_it_exports_and_serves(tmp_path):
    log = population("log", True)["data"]
    replay.run(log, segments="auto", out=tmp_path / "out", **QUICK)
    replay.export(tmp_path / "out").save(tmp_path / "b")
    special, other = {"Device": "Mobile", "source": "search"}, {"device": "mobile"}
    with (
        pickle.loads(pickle.dumps(Bandit.load(tmp_path / "b")))
        .log_to(tmp_path / "log.jsonl")
        .share(tmp_path / "c.db") as bandit
    ):
        assert (bandit.select(visitor=special), bandit.select(visitor=other), bandit.select()) == ("1", "0", "0")
        assert bandit.counts("1") == ((log["item"] == 1).sum(), log[log["item"] == 1]["click"].sum())
        before, decision = bandit.for_visitor(special).counts("1"), bandit.decide(visitor=special)
        assert bandit.click(decision.id, decision.item)
    assert bandit.for_visitor(special).counts("1") == (before[0] + 1, before[1] + 1)
    assert isinstance(replay.export(tmp_path / "out", segments="none"), Bandit)


@pytest.mark.parametrize(
    ("settings", "message"), [({"segments": "colour"}, "no such column"), ({"segments": "brand"}, "given by the item")]
)
def test_refusals(settings, message):
    with pytest.raises(InputError, match=message):
        replay.run(**population("log", False), **QUICK, **settings)
