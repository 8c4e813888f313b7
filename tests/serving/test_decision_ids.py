"""Decision IDs pass through browsers, and come back altered, repeated or made up."""

import base64
import copy
import re
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bandits import Bandit, Contextual, Exp3, InputError, Segment, SegmentedBandit, Thompson


def alterations(decision_id):
    last = "A" if decision_id[-1] != "A" else "B"
    return [
        *(decision_id[:length] for length in (4, 5, 20, 32, -4, -1)),
        *(decision_id + suffix for suffix in ("A", "=", "-0", ".1", " ", "\n", "é")),
        *(decision_id.upper(), decision_id.lower(), decision_id.swapcase(), f" {decision_id}", decision_id[1:]),
        decision_id[:-1] + last,
        "0123456789abcdef" * 2,
    ]


def counts_as_click(bandit, decision_id, item):
    try:
        return bandit.click(decision_id, item)
    except InputError:
        return False


@pytest.mark.parametrize("policy", [Thompson(), Exp3(), Contextual()], ids=str)
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_decision_earns_once_and_only_for_its_item(policy, is_shared, tmp_path):
    with Bandit(policy, ["a", "b"], seed=0) as bandit:
        bandit.warm_start({"a": (100, 1), "b": (100, 1)})
        if is_shared:
            bandit.share(tmp_path / "store.db", every=None)
        for turn in range(50):
            first, second = bandit.decide_many(2, visitor={"age": 20 + turn})
        assert not any(counts_as_click(bandit, altered, first.item) for altered in alterations(first.id))
        with pytest.raises(InputError, match="was not issued for item"):
            bandit.click(first.id, second.item)
        assert [bandit.click(first.id, first.item) for _ in range(2)] == [True, False]
    assert (bandit.counts(first.item), bandit.counts(second.item)) == ((150, 2), (150, 1))


@settings(max_examples=300)
@given(st.data())
def test_no_edit_of_an_id_counts(data):
    bandit = Bandit(Thompson(), ["a"])
    bandit.update("a", 1)
    decision_id = bandit.decide().id
    start = data.draw(st.integers(0, len(decision_id)))
    insert = data.draw(st.text(max_size=3) | st.text("Aa09-_+/=\n\ud83d", max_size=3))
    edited = decision_id[:start] + insert + decision_id[start + data.draw(st.integers(0, 3)) :]
    assert counts_as_click(bandit, edited, "a") == (edited == decision_id)
    assert bandit.counts("a") == (2, 1 + (edited == decision_id))


def test_an_id_is_safe_in_a_url_and_shows_nothing_of_its_visitor():
    bandit = Bandit(Contextual(), ["a"], seed=0)
    for turn in range(200):
        bandit.decide(visitor={"rooms": turn % 4 + 2, "device": "phone"})
    ids = [bandit.decide(visitor={"rooms": 3, "device": "phone"}).id for _ in range(50)]
    assert all(re.fullmatch(r"[\w-]+", decision_id, re.ASCII) for decision_id in ids)
    packed = [base64.urlsafe_b64decode(decision_id[5:] + "==") for decision_id in ids]
    assert struct.pack("<d", 3.0) in bandit._keys.verify(ids[0], "a").context
    assert not any(struct.pack("<d", 3.0) in content for content in packed)
    assert all(len(set(column)) > 25 for column in list(zip(*packed, strict=True))[3:])


def test_the_id_of_a_visitor_with_very_many_attributes_is_short_enough():
    bandit = Bandit(Contextual(), ["a"], seed=0)
    for turn in range(10):
        decision = bandit.decide(visitor={f"x{number}": turn % 2 + 0.5 for number in range(120)})
    assert 1_750 < len(decision.id) <= 2_000 and bandit.click(decision.id, "a")


def test_an_id_of_ones_own_needs_an_impression_from_update():
    bandit = Bandit(Thompson(), ["a"])
    decisions = [bandit.decide() for _ in range(20)]
    bandit.update("a", 0)
    assert not counts_as_click(bandit, decisions[0].id.upper(), "a")
    copied = copy.deepcopy(bandit)
    for each in (bandit, copied):
        assert each.click("order-1", "a", 0.25) and each.click("order-1", "a") and not each.click("order-1", "a")
        with pytest.raises(InputError, match=r"update\(item, 0\)"):
            each.click("order-2", "a")
        assert each.counts("a") == (21, 1)


def test_an_id_of_ones_own_counts_once_at_another_worker(store):
    one, other = (Bandit(Thompson(), ["a"]).share(store, every=None) for _ in range(2))
    with one, other:
        for _ in range(20):
            one.decide()
        one.update("a", 0)
        other.click("order-1", "a")
        for worker in (other, one, other):
            worker.sync()
        assert not other.click("order-2", "a")
    assert one.counts("a") == other.counts("a") == (21, 1)


def test_ids_outlive_a_file_and_a_change_of_policy_but_not_a_stranger(tmp_path):
    bandit = Bandit(Thompson(), ["a"], seed=0)
    decision = bandit.decide()
    bandit.save(tmp_path / "b")
    assert Bandit.load(tmp_path / "b").click(decision.id, "a")
    assert bandit.with_policy(Contextual()).click(decision.id, "a")
    stranger = Bandit(Thompson(), ["a"], seed=0)
    stranger.decide()
    with pytest.raises(InputError, match="was not issued by this bandit"):
        stranger.click(decision.id, "a")


def test_ids_work_at_any_worker_and_after_a_redeploy_with_no_set_up(store):
    one, other = (Bandit(Thompson(), ["a"]).share(store, every=None) for _ in range(2))
    with one, other:
        decisions = [other.decide(), one.decide(), one.decide()]
        assert one.click(decisions[0].id, "a")
    with Bandit(Contextual(), ["a"]).share(store, every=None) as redeployed:
        assert redeployed.click(decisions[1].id, "a")
    assert redeployed.counts("a") == (3, 2)


def test_an_id_finds_its_segment_after_the_segments_have_changed(tmp_path):
    def start(*devices):
        segments = [Segment(name, [{"column": "device", "equals": name}]) for name in devices] + [Segment("rest", [])]
        bandits = [Bandit(Thompson(), ["a"])] * len(segments)
        return SegmentedBandit(segments, bandits).share(tmp_path / "store.db", every=None)

    with start("phone") as old:
        decision = old.decide(visitor={"device": "phone"})
    with start("tv", "phone") as new:
        assert new.click(decision.id, "a")
    assert [new.for_visitor({"device": name}).counts("a") for name in ("tv", "phone")] == [(0, 0), (1, 1)]


def test_clicks_between_workers_that_start_while_the_store_is_down_count_later(redis_server):
    redis_server.kill()
    one, other = (Bandit(Thompson(), ["a"]).share(redis_server.url, every=None) for _ in range(2))
    assert not one.click(other.decide().id, "a") and not other.click(one.decide().id, "a")
    redis_server.start()
    for worker in (one, other, one, other):
        worker.sync()
    with one, other:
        assert one.counts("a") == other.counts("a") == (2, 2)


def test_a_made_up_id_earns_nothing_by_raising_its_amount(tmp_path):
    with Bandit(Thompson(), ["a", "b"], reward_scale=100).share(tmp_path / "s.sqlite", every=None) as bandit:
        bandit.update("a", 0)
        assert bandit.click("genuine", "a", 5)
        for item, amount in [("a", 1), ("a", 400), ("b", 1), ("unknown", 1)]:
            bandit.sync()
            assert not bandit.click("made up", item, amount)
    assert bandit.counts("a") == (1, 5.0)


def test_a_click_after_its_purchase_does_not_erase_it_at_a_worker_that_lacks_the_impression(tmp_path):
    one, other = (Bandit(Thompson(), ["a"], reward_scale=100).share(tmp_path / "s.sqlite", every=None) for _ in "12")
    one.update("a", 0)
    other.click("own", "a", 249)
    other.click("own", "a")
    for bandit in (one, other, one):
        bandit.sync()
    assert one.counts("a") == (1, 249.0)


def test_an_id_of_ones_own_counts_after_the_bandit_has_left_its_store(tmp_path):
    with Bandit(Thompson(), ["a"]).share(tmp_path / "s.sqlite", every=None) as bandit:
        bandit.update("a", 0)
        saved = copy.deepcopy(bandit)
    assert bandit.click("own", "a") and saved.click("own", "a")


def test_each_of_many_segments_gets_its_own_clicks():
    shops = [f"s{number}" for number in range(170)]  # Tags of two bytes would confuse s17 with s166.
    segments = [Segment(shop, [{"column": "store", "equals": shop}]) for shop in shops] + [Segment("rest", [])]
    bandit = SegmentedBandit(segments, [Bandit(Thompson(), ["a"])] * len(segments))
    for shop in shops:
        assert bandit.click(bandit.decide(visitor={"store": shop}).id, "a")


def test_a_contextual_model_learns_a_click_once_across_a_save_and_a_restart(tmp_path, monkeypatch):
    store = tmp_path / "s.sqlite"
    with Bandit(Contextual(), ["a"], seed=1).share(store, every=None) as first:
        clicked = [first.decide() for _ in range(1_000)][::5]
        first.sync()
        for decision in clicked:
            first.click(decision.id, "a")
        saved = copy.deepcopy(first)
    with monkeypatch.context() as patch:  # The store's log is cut, so that a new worker does not see the clicks' IDs.
        patch.setattr("bandits.sharing.follower.Follower.compactable_from", lambda self: self.cursor.number + 1)
        saved.share(store, every=None).close()
    with Bandit(Contextual(), ["a"], seed=1).share(store, every=None) as restarted:
        for decision in clicked:
            restarted.click(decision.id, "a")
    for bandit in (first, saved, restarted):
        assert bandit.beliefs()[0].mean == pytest.approx(0.2, abs=0.02)
