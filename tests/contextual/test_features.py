"""Raw attributes and features, as services and tables have them."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bandits import Bandit, Contextual, InputError, Thompson, TwoLevel
from bandits.features import tokens
from bandits.features.encoder import FeatureEncoder
from bandits.features.statistics import ColumnStatistics
from bandits.features.values import read
from replay.io.table import Ids
from replay.models.linear import dense
from replay.schema.features import as_served, encode

from .shops import DEVICES, Shop

NAMES = st.sampled_from(["a", "A", "b", "b#1", "zip", "user", 7])
SCALARS = (
    st.none() | st.booleans() | st.floats() | st.integers(-3, 3) | st.sampled_from(["x", "X ", "y", "", "x|y", "1.5"])
)
VALUES = SCALARS | st.lists(SCALARS, max_size=3) | st.dictionaries(NAMES, SCALARS, max_size=2)
VISITORS = st.lists(st.dictionaries(NAMES, VALUES), min_size=1, max_size=12)


def encoder_of(visitors):
    statistics = ColumnStatistics()
    for visitor in visitors:
        statistics.observe(read(visitor, statistics.names))
    return statistics.encoder(FeatureEncoder(), 128)


@given(VISITORS)
def test_the_quick_encoding_is_the_plain_one_and_survives_a_token(visitors):
    encoder = encoder_of(visitors * 6)
    for visitor in visitors * 2:
        row = encoder.encode(visitor)
        assert row == pytest.approx(encoder.row(encoder.rounded(read(visitor)))) and np.abs(row[2::2]).max() <= 4
        assert len(set(row[1::2])) == row[0] == len(row) // 2
        assert encoder.row(tokens.unpack(encoder.pack(visitor))) == pytest.approx(row)
        assert row == pytest.approx(encoder.row(read(visitor)), abs=1 / 30) or len(row) != len(
            encoder.row(read(visitor))
        )


@given(VISITORS)
def test_no_visitor_breaks_it(visitors):
    bandit = Bandit(Contextual(), range(3), features=dict(enumerate(visitors)), seed=0)
    for visitor in visitors * 5:
        decision = bandit.decide(visitor=visitor)
        bandit.click(decision.id, decision.item)
    bandit.add(3, features=visitors[-1])
    assert all(0 < belief.mean < 1 for belief in bandit.beliefs(visitors[0]))


def test_a_tables_text_is_encoded_as_the_served_values_are():
    rng = np.random.default_rng(0)
    visitors = [
        {"Device": rng.choice(DEVICES), "basket": float(rng.lognormal(4, 1)) if n % 5 else None, "new": bool(n % 2)}
        | {"likes": ["a", "b", "c"][n % 3 :], "store_id": n % 4}
        for n in range(3_000)
    ]
    encoder, table = encoder_of(visitors), pd.DataFrame(visitors).assign(likes=lambda own: own["likes"].map("|".join))
    text = {name.lower(): Ids.of(pa.array(table[name].map(str).str.upper(), pa.string())) for name in table}
    served = [dense(np.array([encoder.encode(own)]), len(encoder.features))[0] for own in visitors]
    assert len(encoder.features) == 16
    assert dense(encode(encoder, text, len(table)), 16) == pytest.approx(np.array(served), abs=0.1)


RNG = np.random.default_rng(1)
DISGUISES = {
    "any scale": lambda own: own | {"age": 1e12 + own["age"] / 1e3 + 0.0001},
    "skewed": lambda own: own | {"age": float(np.exp(own["age"] / 4))},
    "outliers": lambda own: own | {"age": own["age"] if RNG.random() > 0.03 else RNG.choice([-1e9, 1e15, np.inf])},
    "missing": lambda own: own | {"age": own["age"] if RNG.random() > 0.05 else RNG.choice([None, np.nan, "n/a"])},
    "codes": lambda own: own | {"device": [5, 1, 9][DEVICES.index(own["device"])]},
    "text": lambda own: {"DEVICE": own["device"].title(), "age": str(own["age"])},
    "pandas": pd.Series,
    "nested": lambda own: {"about": own},
    "IDs": lambda own: own | {"who": f"u{RNG.integers(10**9)}", "card": int(RNG.integers(4e9, 5e9)), "user_id": 1},
    "useless": lambda own: (
        own | {f"n{at}": RNG.normal() for at in range(4)} | {f"w{at}": f"v{RNG.integers(5)}" for at in range(4)}
    ),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_it_learns_tastes_from_raw_values(disguise):
    shop = Shop()
    shop.serve(bandit := shop.bandit(), 5_000, DISGUISES[disguise])
    assert shop.serve(bandit, 2_000, DISGUISES[disguise]) > 0.85 * shop.best()
    assert not {"who", "card", "user_id"} & set(bandit._learner.attributes)


def test_without_the_visitor_the_same_shop_earns_far_less():
    shop = Shop()
    shop.serve(bandit := shop.bandit(), 5_000, lambda visitor: None)
    assert shop.serve(bandit, 2_000, lambda visitor: None) < 0.6 * shop.best()


def test_a_name_that_comes_late_gets_a_feature_and_numbers_that_move_new_knots():
    bandit = Bandit(Contextual(), ["day", "night"], seed=0)
    for turn in range(30_000):
        hour = 9 if turn < 3_000 else turn * 7 % 24 + 0.5
        visitor = {"hour": hour, "country": "fr" if turn > 8_000 and turn % 5 == 0 else ["de", "it"][turn % 2]}
        item = bandit.select(visitor=visitor)
        bandit.update(item, (item == "night") == (hour > 16 or visitor["country"] == "fr"), visitor)
    asked = [{"hour": 3, "country": "de"}, {"hour": 21, "country": "it"}, {"hour": 3, "country": "fr"}]
    assert [bandit.beliefs(own)[0].id for own in asked] == ["day", "night", "night"]


WORDS = ["rocket orbit comet galaxy planet pilot", "detective alibi witness heist verdict motive"]
KINDS = {
    "names": lambda kind: {"genre": ["space", "crime"][kind]},
    "lists": lambda kind: {"tags": [["space", "crime"][kind], f"t{RNG.integers(4)}"]},
    "numbers": lambda kind: {"year": 1960 + 40 * kind + RNG.normal(0, 5)},
    "text": lambda kind: {"plot": " ".join(["the", *RNG.choice(WORDS[kind].split(), 5), f"x{RNG.integers(99)}"])},
    "chinese": lambda kind: {
        "plot": "".join(RNG.choice([["火箭", "轨道", "彗星", "银河"], ["侦探", "证人", "判决", "动机"]][kind], 6))
    },
    "vectors": lambda kind: {"vector": RNG.normal(kind, 0.5, 40)},
    "clusters": lambda kind: {},
}


@pytest.mark.parametrize("how", KINDS)
def test_a_new_item_starts_from_its_features_even_when_the_old_have_gone(how):
    features, clusters = {item: KINDS[how](item % 2) for item in range(40)}, {item: item % 2 for item in range(42)}
    clusters = clusters if how == "clusters" else dict.fromkeys(clusters)
    bandit = Bandit(Contextual(), features, clusters if how == "clusters" else None, 0, features=features)
    for turn in range(1_500):
        item = bandit.select(visitor=(visitor := {"kind": "ab"[turn % 2]}))
        bandit.update(item, RNG.random() < (0.5 if item % 2 == turn % 2 else 0.05), visitor)
    for item in features:
        bandit.remove(item)
    for item in (40, 41):
        bandit.add(item, clusters[item], KINDS[how](item % 2))
    for kind, item in (("a", 40), ("b", 41)):
        best, other = (own for own in bandit.beliefs({"kind": kind}) if own.kind == "item")
        assert best.id == item and best.mean > 1.5 * other.mean


def test_it_keeps_no_name_and_no_id_of_a_visitor(tmp_path):
    shop = Shop()
    with shop.bandit().share(tmp_path / "store.db", every=None) as bandit:
        for turn, visitor in enumerate(shop.visitors(3_000)):
            secrets = {"email": "ann@example.com", "token": f"secret-{turn}", "customer": 987_654_321}
            decision = bandit.decide(visitor=visitor | secrets)
            if turn % 200 == 0:
                bandit.sync()
        stored = json.dumps(bandit._learner.state().values) + (tmp_path / "store.db").read_text("latin-1")
    assert not any(word in stored for word in ("example.com", "secret-", "987654321", "phone"))
    assert len(tokens.unpack(tokens.split(bandit._keys.verify(decision.id, decision.item).context)[2])) == 2


def test_mistakes_are_named():
    with pytest.raises(InputError, match="IDs like '1', not 1"):
        Bandit(Contextual(), [1, 2], features={"1": {"year": 1}})
    with pytest.raises(TypeError, match="features of item 'a' must be a dict"):
        Bandit(Contextual(), ["a"], features={"a": [1, 2]})
    with pytest.raises(InputError, match="cannot be one of two levels"):
        TwoLevel(Contextual(), Thompson())


def test_names_that_have_gone_make_room_for_those_that_follow():
    rng, statistics, encoder = np.random.default_rng(0), ColumnStatistics(), FeatureEncoder()
    for season in range(8):
        for row, number in enumerate(rng.integers(50, size=2_500)):
            statistics.observe(read({"campaign": f"{season} c{number}"}))
            encoder = encoder if row % 64 else statistics.encoder(encoder, 128)
        assert all(encoder.used(read({"campaign": f"{season} c{number}"})) for number in range(50))
        assert len(encoder.features) <= 1 + 50 + 12


def test_numbers_that_stop_coming_lose_their_features():
    rng, statistics, encoder = np.random.default_rng(0), ColumnStatistics(), FeatureEncoder()
    for row in range(12_000):
        statistics.observe(read({"age": rng.normal(), f"trial {row // 400}": rng.normal()}))
        encoder = encoder if row % 64 else statistics.encoder(encoder, 128)
    assert len(encoder.rules) == 2 + 12 and encoder.used(read({"age": 0.5, "trial 29": 0.5, "trial 0": 0.5}))[1:]


def test_names_that_come_back_keep_their_features_however_many_they_are():
    statistics, encoder = ColumnStatistics(), FeatureEncoder()
    for row in range(24 * 100 * 2):
        statistics.observe(read({"shift": f"hour {row // 100 % 24}"}))
        encoder = encoder if row % 64 else statistics.encoder(encoder, 128)
    assert len(encoder.features) == 1 + 24


def test_a_name_that_pauses_keeps_its_feature_while_there_is_room():
    statistics, encoder = ColumnStatistics(), FeatureEncoder()
    for row in range(7_000):
        statistics.observe(read({"weekday": "mtwhfsu"[row // 1_000]}))
        encoder = encoder if row % 64 else statistics.encoder(encoder, 128)
    assert len(encoder.features) == 1 + 7


def test_separators_in_a_numbers_text():
    texts = ["1,234", "1,234,567.5", "1.234,5", "12,5", "0,125", "-1,000"]
    assert [read({"spend": text})[0][1] for text in texts] == [1_234, 1_234_567.5, 1_234.5, 12.5, 0.125, -1_000]
    for column, numbers in ((["1,234", "0,5"], [1.234, 0.5]), (["1,234", "5"], [1_234, 5])):
        assert [read({"spend": own})[0][1] for own in as_served(Ids(np.arange(2), np.array(column))).names] == numbers


def test_two_spellings_of_a_column_are_one_attribute_in_a_table_too():
    spelt = {"device_type": ["phone", "tv", "", "tv"], "deviceType": ["phone", "tv", "tv", "phone"]}
    encoder = encoder_of((visitors := pd.DataFrame(spelt).to_dict("records")) * 5)
    rows = encode(encoder, {name: Ids.of(np.array(own)) for name, own in spelt.items()}, 4)
    assert [own[: 1 + 2 * int(own[0])].tolist() for own in rows] == [encoder.encode(own).tolist() for own in visitors]


def test_numbers_next_to_nothing_leave_a_file_that_loads(tmp_path):
    bandit = Bandit(Contextual(), range(6), seed=0, features={item: {"size": item % 2 * 1e-320} for item in range(6)})
    for turn in range(200):
        bandit.decide(visitor={"size": turn % 2 * 1e-320})
    bandit.save(tmp_path / "b")
    assert Bandit.load(tmp_path / "b").beliefs() == bandit.beliefs()
