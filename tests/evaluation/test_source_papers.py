"""`content`, predicted ratings, written rules, rules for every value, and a person's own bandit."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

import replay
from bandits.personal import Recommender

ITEMS = pd.DataFrame(
    {
        "item": list("abcde"),
        "text": [
            "rocket orbit comet",
            "detective alibi orbit",
            "detective alibi witness",
            "rocket comet witness",
            "rocket orbit comet",
        ],
    }
)
CHOSEN = pd.DataFrame({"user": [1, 2, 2, 3], "item": list("abcd")})


def test_content_ranks_by_cosine_and_offers_what_no_one_chose(cli):
    Recommender.fit("content", CHOSEN, ITEMS).save("model")
    found = Recommender.load("model").visit(["a"]).recommend()
    profiles = TfidfVectorizer().fit_transform(ITEMS["text"])
    assert [own.item for own in found] == ITEMS["item"][
        np.argsort(-(profiles @ profiles[0].T).toarray()[1:, 0]) + 1
    ].tolist()
    assert found[0] == ("e", "e", "resembles a")
    CHOSEN.to_csv("chosen.csv", index=False)
    ITEMS.to_csv("items.csv", index=False)
    output = cli("recommend", "chosen.csv", "--items=items.csv", "--user=1", "--policy=content", "--top=1")[1]
    assert ["1", "e", "e", "resembles", "a"] in [line.split() for line in output.splitlines()]


def test_knn_predicts_a_rating_as_by_hand(cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(np.where(rng.random((30, 12)) < 0.5, rng.integers(1, 6, (30, 12)), np.nan))
    rows = table.stack().dropna().rename_axis(["user", "item"]).reset_index(name="rating")
    mine, item = table.loc[0].dropna(), table.loc[0].isna().idxmax()
    weights = table.notna().T.corr()[0].drop(0)[table[item].notna()]
    expected = mine.mean() + weights @ (table[item] - table.mean(axis=1))[weights.index] / weights.abs().sum()
    assert Recommender.fit("knn", rows).visit(mine.to_dict()).predicted_rating(item) == pytest.approx(expected)
    assert Recommender.fit("knn", rows.drop(columns="rating")).visit(mine.index).predicted_rating(item) is None
    rows.to_csv("ratings.csv", index=False)
    output = cli("recommend", "ratings.csv", "--user=0", "--policy=knn")[1]
    assert [str(item), str(item), f"{expected:.1f}"] in [line.split()[1:4] for line in output.splitlines()]


def test_the_groups_and_rules_that_are_written_hold_in_the_data(cli):
    rng = np.random.default_rng(0)
    has = rng.random((200, 10)) < np.where(np.arange(200)[:, None] % 2 == np.arange(10) % 2, 0.85, 0.02)
    pd.DataFrame(np.argwhere(has), columns=["user", "item"]).to_csv("chosen.csv", index=False)
    assert (
        cli("recommend", "chosen.csv", "--user=0", "--policy=rules:2", "--rules=rules.csv", "--groups=groups.csv")[0]
        == 0
    )
    groups, rules = pd.read_csv("groups.csv"), pd.read_csv("rules.csv", dtype={"antecedent": str})
    assert len(set(zip(groups["group"], groups["user"] % 2, strict=True))) == 2 and set(rules["group"]) == {1, 2}
    for rule in rules.itertuples():
        own = has[groups["user"][groups["group"] == rule.group]]
        meets = own[:, list(map(int, rule.antecedent.split("|")))].all(axis=1)
        both = meets & own[:, rule.consequent]
        assert (rule.support, rule.confidence) == pytest.approx((both.mean(), both.sum() / meets.sum()))


def test_rules_for_every_value_of_a_target(cli):
    rng = np.random.default_rng(0)
    visits = pd.DataFrame(
        {"device": rng.choice(["phone", "tv", "desk"], 3_000), "noise": rng.choice(list("xy"), 3_000)}
    )
    liked = visits["device"].map({"phone": "News", "tv": "Film", "desk": "Mail"})
    visits["use"] = liked.where(rng.random(3_000) < 0.5, rng.choice(["News", "Film", "Mail", "Other"], 3_000))
    rules = replay.segments(visits, "use", evaluations=500)
    assert dict(rules[["target", "rule"]].to_numpy()) == {
        "use = News": "device = phone",
        "use = Film": "device = tv",
        "use = Mail": "device = desk",
    }
    assert "No rule held for use = Other." in rules.attrs["notes"]
    assert rules["lift"].tolist() == pytest.approx((rules["rate"] / rules["base_rate"]).tolist())
    visits.to_csv("visits.csv", index=False)
    assert "use = Film" in cli("segments", "visits.csv", "--target=use", "--evaluations=500", "--out=rules.csv")[1]


def test_a_persons_own_bandit_is_not_lost_among_many_categories(real_data):
    table = replay.run(real_data / "lastfm-2k", protocol="personal", policies=["popular", "thompson", "hierarchical"])
    rates = table.set_index("policy")["ctr"]
    assert min(rates["thompson"], rates["hierarchical"]) > 0.9 * rates["popular"] != 0.9 * rates["hierarchical"]
