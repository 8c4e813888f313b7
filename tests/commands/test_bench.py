"""What a researcher needs: stated worlds, sweeps, single runs, figures, and their own policies and clusterings."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.cluster import AgglomerativeClustering, KMeans

import replay
from bandits import UCB1, Bandit, InputError, Thompson, TwoLevel

from ..contextual.shops import Shop
from ..contextual.test_runs import ratings
from ..samples import catalogue, click_log, interactions, spread_rates

QUICK = {"rounds": 500, "replicates": 6}


def test_stated_means_give_the_regret_of_plain_loops(cli):
    status, _, _ = cli(
        "run", "world:means=0.9/0.8", "--policy=thompson", "--policy=ucb1", "--rounds=20000", "--out=out"
    )
    table, runs = pd.read_csv("out/results.csv"), pd.read_csv("out/replicates.csv")
    assert status == 0 and runs.columns.tolist() == ["policy", "clusters", "replicate", "ctr", "regret"]
    for row, expected in zip(table.itertuples(), (11.0, 110), strict=True):
        own = runs[runs["policy"] == row.policy]
        assert own["regret"].to_numpy() == pytest.approx((0.9 - own["ctr"]).to_numpy() * 20_000, abs=0.01)
        interval = stats.ttest_1samp(own["regret"], 0).confidence_interval()
        assert (row.regret_low, row.regret_high) == pytest.approx(interval, rel=1e-4) and row.regret == pytest.approx(
            expected, rel=0.2
        )
        assert row.regret_max == pytest.approx(own["regret"].max()) and row.regret < row.regret_p99 <= row.regret_max
    page = Path("out/report.html").read_text()
    assert "resample" not in page and "cluster" not in page.partition("<h2>Method")[2]
    assert {path.stem for path in Path("out/figures").iterdir()} >= {"log-regret", "final-regret"}


def test_worlds_by_name_and_their_mistakes():
    assert replay.World.parse("world:auer-14") == replay.World(means=[0.55] + [0.45] * 9)
    for name in ("world:chapelle-li-100-0.02,delay=5", "world:means=0/1/0.5x3", "world:items=9,redraw=true"):
        assert replay.World.parse(str(world := replay.World.parse(name))) == world
    for name, message in {
        "means=0.9/1.1": "from 0 to 1",
        "means=0.5,drift=9": "nothing for drift",
        "auer-4": "unknown problem",
        "means=a": "write means=0.9/0.8",
    }.items():
        with pytest.raises(InputError, match=message):
            replay.World.parse(f"world:{name}")


def test_each_replicate_can_have_a_world_of_its_own():
    world = replay.World(items=5, redraw=True)
    runs = replay.study(world, policies="first", clusters="none", **QUICK).replicates
    rates = np.array([world.rates(500, replicate)[0] for replicate in range(6)])
    assert len(set(rates[:, 0])) == 6 and runs["ctr"].to_numpy() == pytest.approx(rates[:, 0])
    assert runs["regret"].to_numpy() == pytest.approx(500 * (rates.max(axis=1) - rates[:, 0]), abs=1e-3)


def test_the_lai_robbins_line_and_chosen_cells_as_pdf(tmp_path):
    results = replay.study("world:auer-2", policies=["thompson", "ucb1", "random"], **QUICK)
    lines = {
        line.get_label(): line for line in results.plot("log-regret", ["ucb1", 0], tmp_path / "a.pdf").axes[0].lines
    }
    assert set(lines) == {"ucb1", "thompson", "Lai-Robbins"}
    assert lines["Lai-Robbins"].get_ydata()[-1] == pytest.approx(
        0.1 / stats.entropy([0.8, 0.2], [0.9, 0.1]) * np.log(500)
    )
    assert lines["ucb1"].get_ydata()[-1] == results.curves.query("policy == 'ucb1'")["regret"].iloc[-1]
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF") and b"Type3" not in (tmp_path / "a.pdf").read_bytes()
    for given, message in (
        (("regrets",), "did you mean 'regret'"),
        (("regret", ["moss"]), "no row 'moss'"),
        (("sweep",), "nothing for"),
    ):
        with pytest.raises(InputError, match=message):
            results.plot(*given)


def test_curves_follow_each_leading_policy_and_not_only_variants_of_one():
    results = replay.study("world:items=40,clusters=4", policies=["ucb1:c=0.01,0.02,0.03,0.04", "random"], **QUICK)
    assert any(line.get_label().startswith("random") for line in results.plot("regret").axes[0].lines)


class Greedy:
    def __init__(self, arms, rng, share=0.1):
        self.rng, self.share, self.sums = rng, share, np.ones((2, arms))

    def select(self):
        return (
            self.rng.integers(self.sums.shape[1])
            if self.rng.random() < self.share
            else np.argmax(self.sums[0] / self.sums[1])
        )

    def update(self, arm, reward):
        self.sums[:, arm] += reward, 1


def test_sweeps_and_labels_repeat_and_export(tmp_path):
    policies = ["bayes-ucb:beta=1,5,20", f"Mine={__name__}.Greedy:share=0.1,1", {"Fast one": Thompson(beta=3)}]
    results = replay.study("world:items=20", policies=policies, clusters="none", out=tmp_path / "out", jobs=1, **QUICK)
    table = results.table.set_index("policy")["ctr"]
    assert set(table.index) == {*(f"bayes-ucb:beta={own}" for own in (1, 5, 20)), "Mine 0.1", "Mine 1", "Fast one"}
    assert (
        table["bayes-ucb:beta=5"]
        == replay.run("world:items=20", policies="bayes-ucb:beta=5", clusters="none", **QUICK)["ctr"][0]
    )
    assert table["Mine 1"] == pytest.approx(0.05, rel=0.1) and table["Mine 0.1"] > 0.07
    line = next(own for own in results.plot("sweep").axes[0].lines if own.get_label().startswith("bayes-ucb"))
    assert dict(zip(*line.get_data(), strict=True)) == {own: table[f"bayes-ucb:beta={own}"] for own in (1, 5, 20)}
    pd.testing.assert_frame_equal(replay.run(experiment=tmp_path / "out/settings.toml", jobs=1), results.table)
    assert replay.export(tmp_path / "out", "fast one").policy == Thompson(beta=3)
    with pytest.raises(InputError, match=r"write 0\.1 with a point"):
        replay.run(policies="epsilon-greedy:0,1")


@pytest.mark.parametrize(
    ("data", "more"),
    [
        ("world:items=9,attributes=1", {"slate": 2, "delay": 3}),
        (interactions(spread_rates(9), users=50), {}),
        (click_log(spread_rates(9), 3_000), {}),
    ],
    ids=["world", "ratings", "log"],
)
def test_traced_picks_are_those_that_the_replicate_made(data, more):
    results = replay.study(
        data, policies=["random", "thompson", "contextual"], clusters="none", trace=[1, 4], **QUICK, **more
    )
    picks = results.picks.groupby(["policy", "replicate"])
    expected = results.replicates.query("replicate in (1, 4)").set_index(["policy", "replicate"])["ctr"].sort_index()
    assert picks["score"].mean().to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-5)
    assert set(picks.size()) == {500 * more.get("slate", 1)} and set(results.picks["reward"]) == {0, 1}


def test_a_trace_shows_the_policy_at_work():
    picks = replay.study("world:means=0.3/0.5/0.4", policies=UCB1(), trace=0, **QUICK).picks
    shown, earned = np.zeros((2, 3))
    for item, reward in zip(picks["item"].astype(int), picks["reward"], strict=True):
        indexes = np.where(
            shown, earned / np.maximum(shown, 1) + np.sqrt(2 * np.log(max(shown.sum(), 1)) / np.maximum(shown, 1)), 9
        )
        assert indexes[item] == pytest.approx(indexes.max())
        shown[item], earned[item] = shown[item] + 1, earned[item] + reward


class Suits:
    """Knows the shop's tastes, and checks that each reward comes with the visitor that its pick had."""

    def __init__(self, arms, rng, items, clusters, features):
        self.genres = [own.get("genre") or own["category"][0] for own in features]
        assert len(items) == arms and len(set(zip(self.genres, clusters or self.genres, strict=True))) == 3
        assert all(
            ["crime", "comedy", "sci-fi"][int(item[1:]) % 3] == own
            for item, own in zip(items, self.genres, strict=True)
        )

    def wanted(self, visitor):
        return {"phone": "crime", "tablet": "comedy", "tv": "sci-fi"}[visitor["device"]]

    def select(self, visitor, among=None):
        assert 18 <= visitor["age"] <= 70
        return max(
            range(len(self.genres)) if among is None else among,
            key=lambda arm: self.genres[arm] == self.wanted(visitor),
        )

    def update(self, arm, reward, visitor):
        assert self.genres[arm] == self.wanted(visitor) or self.is_lenient

    is_lenient = False


class LenientSuits(Suits):
    is_lenient = True


@pytest.mark.parametrize("data", ["log", "ratings", "personal", "top-n"])
def test_ones_own_policy_gets_the_items_and_the_visitor(data):
    shop = Shop(items=12, level=-2.0)
    given = {"data": shop.log(10_000)} if data == "log" else ratings(shop, 400)
    more = {"slate": 2, "delay": 7} | QUICK if data in ("log", "ratings") else {"protocol": data, "rounds": 2}
    own = LenientSuits if data == "top-n" else Suits  # there it is first told the user's history
    table = replay.run(
        **given, items=shop.items, policies=[own, "random"], clusters=["none", "category"], jobs=1, **more
    )
    assert table["policy"].tolist()[:2] == [own.__name__] * 2 and table["ctr"][1] > 1.4 * table["ctr"][2]


def test_ones_own_policy_is_served_with_them_too():
    shop = Shop(items=6)
    bandit = Bandit(
        Suits, shop.features, {item: own["genre"] for item, own in shop.features.items()}, features=shop.features
    )
    bandit.update(item := bandit.select(visitor=(visitor := {"device": "tv", "age": 30})), 1, visitor)
    assert shop.features[item]["genre"] == "sci-fi"
    with pytest.raises(InputError, match="cannot be one of two levels"):
        TwoLevel(Suits, Thompson())


def test_a_class_of_arms_and_rng_picks_clusters_for_one_person():
    data = {
        "data": interactions(spread_rates(60), users=50),
        "items": catalogue(60),
        "protocol": "personal",
        "rounds": 4,
        "jobs": 1,
    }
    assert replay.run(**data, policies=Greedy)[["clusters", "replicates"]].to_numpy().tolist() == [["category", 10]]
    assert replay.run(**data, policies=Greedy, clusters="none")["coverage"][0] >= 4 / 60  # no item came twice


def test_ones_own_clusterings_run_repeat_and_export(tmp_path):
    items, vectors = (
        catalogue(60),
        pd.DataFrame({"item": range(60), "x": np.arange(60) % 3 * 10.0, "y": np.arange(60) / 100}),
    )
    data, out = (
        {"data": interactions(spread_rates(60), users=100), "items": items, "vectors": vectors},
        tmp_path / "out",
    )
    by_category = dict(zip(items["item"], items["category"].str.partition("|")[0], strict=True))
    clusters = ["category", by_category, AgglomerativeClustering(3), {"k": KMeans(2)}, "shuffled:own:k"]
    table = replay.run(**data, policies="thompson", clusters=clusters, out=out, **QUICK)
    by_name = table.set_index("clusters")["ctr"]
    assert by_name["own:mapping"] == by_name["category"] and len(by_name) == 5
    beliefs = [
        own for own in replay.export(out, clusters="own:AgglomerativeClustering").beliefs() if own.kind == "item"
    ]
    assert len({(own.cluster, int(own.id) % 3) for own in beliefs}) == 3
    pd.testing.assert_frame_equal(replay.run(**data, experiment=out / "settings.toml"), table)
    assert (
        len(replay.run(data["data"], items=items, policies="thompson", clusters=KMeans(3), **QUICK)) == 1
    )  # on the text
    with pytest.raises(InputError, match="has only 0 of the 60 items"):
        replay.run(**data, clusters={"a": 1})


@pytest.mark.parametrize("protocol", ["top-n", "personal"])
def test_a_report_on_people_speaks_of_hits(protocol, cli, shop):
    policies = ["--policy=popular", "--policy=hierarchical", "--clusters=none", "--clusters=category"]
    _, output, _ = cli("run", *shop, "--protocol", protocol, *policies, "--rounds=5", "--out=out")
    shown = pd.Series([output + Path("out/report.html").read_text()]).str.replace(r'base64,[^"]*', "", regex=True)[0]
    assert not any(word in shown for word in ("CTR", "regret", "80% of runs", "replicates'")) and "hit rat" in shown
    assert pd.read_csv("out/results.csv")["policy"].tolist().count("popular") == 1
    assert "hierarchical can learn nothing about one person" in output
