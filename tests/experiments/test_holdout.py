"""`Bandit.hold_out`, from the assignment of users to the test that its log gives."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import replay
from bandits import Bandit, Contextual, InputError, Thompson

ITEMS = list("abcde")
RATES = dict(zip(ITEMS, [0.05, 0.05, 0.05, 0.05, 0.2], strict=True))


def variants(bandit, users):
    return [bandit.decide(among=ITEMS, visitor={"user": user}).variant for user in users]


def held_out_user(bandit):
    return variants(pickle.loads(pickle.dumps(bandit)), range(100)).index("control")


def test_users_keep_their_variants_in_any_process_and_as_the_share_falls(tmp_path):
    bandit = Bandit(Thompson(), ITEMS).hold_out(0.3)
    assigned = variants(bandit, range(3_000))
    assert assigned.count("control") == pytest.approx(900, abs=75) and set(assigned) == {"control", "bandit"}
    assert assigned == variants(bandit, map(str, range(3_000))) == variants(bandit, np.arange(3_000.0))
    bandit.save(tmp_path / "saved")
    assert variants(Bandit.load(tmp_path / "saved").with_policy(Contextual()), range(200)) == assigned[:200]
    code = "from bandits.holdout import Holdout; print(*map(Holdout(0.3, '').variant_of, range(200)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == assigned[:200]
    assert ("bandit", "control") not in zip(assigned, variants(bandit.hold_out(0.1), range(3_000)), strict=True)
    assert variants(bandit.hold_out(0.3, salt="second test"), range(200)) != assigned[:200]
    assert bandit.hold_out(0).decide().variant is None


def test_the_control_gets_the_callers_order_and_teaches_the_bandit_nothing():
    bandit = Bandit(Contextual(), ITEMS).hold_out(0.5)
    visitor = {"user": held_out_user(bandit)}
    bandit.remove("b")
    assert bandit.select_many(3, among=list("dbdcae"), exclude=["c"], visitor=visitor) == list("dae")
    assert bandit.select(among={"a": 0.1, "e": 0.9}, visitor=visitor) == "e"
    decisions = bandit.decide_many(4, among={"c": {"price": 1}, "a": {"price": 9}}, visitor=visitor)
    assert [decision[2:] for decision in decisions] == [("c", 1, 1.0, True, "control"), ("a", 2, 1.0, True, "control")]
    assert [bandit.click(decisions[0].id, "c") for _ in range(2)] == [True, False]
    with pytest.raises(InputError, match="not issued for item 'a'"):
        bandit.click(decisions[0].id, "a")
    assert bandit.counts("c") == (0, 0.0)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"among": ITEMS}, "needs the user's ID"),
        *(
            ({"among": ITEMS, "visitor": {"user": user}}, "needs the user's ID")
            for user in (None, "", np.nan, "guest", [1])
        ),
        *(({"visitor": {"user": user}}, "needs among=") for user in range(4)),
        ({"among": set(ITEMS), "visitor": {"user": 1}}, "a set has none"),
    ],
)
def test_a_request_that_cannot_be_served_in_both_variants_is_refused(request_, message):
    bandit = Bandit(Thompson(), ITEMS).hold_out(0.5)
    for pick in (bandit.decide, bandit.select):
        with pytest.raises(InputError, match=message):
            pick(**request_)
    assert not any(bandit.counts(item)[0] for item in ITEMS)


@pytest.mark.parametrize("share", [1, 10, -0.1, np.nan, "0.1", True])
def test_a_bad_share_is_refused(share):
    with pytest.raises((InputError, TypeError), match="the share to hold out"):
        Bandit(Thompson(), ITEMS).hold_out(share)


def serve(workers, visits, rng):
    """Serve pages of two at each worker in turn, and report their clicks to another."""
    for number in range(visits):
        visitor = {"user": int(rng.integers(3_000)), "variant": "their own"}
        for decision in workers[number % 2].decide_many(2, among=ITEMS, visitor=visitor):
            if rng.random() < RATES[decision.item]:
                workers[1 - number % 2].click(decision.id, decision.item)
        if number % 200 == 0 and workers[0].sync_status:
            workers[0].sync()
            workers[1].sync()


def test_a_fleets_log_measures_the_bandit_against_production_with_no_other_setting(tmp_path):
    log = tmp_path / "decisions.jsonl"
    workers = [Bandit(Thompson(), ITEMS, seed=seed).hold_out(0.2).log_to(log) for seed in range(2)]
    for worker in workers:
        worker.share(tmp_path / "store.sqlite", every=None)
    serve(workers, 8_000, np.random.default_rng(0))
    for worker in workers * 2:
        worker.sync()
    result = replay.abtest(log)
    assert (result.attrs["decision"], result.attrs["winner"]) == ("ship", "bandit")
    assert result["lift_low"][1] < 1.4 < result["lift_high"][1] and "fits the intended 20/80" in str(result.attrs)
    counted = np.sum([workers[0].counts(item) for item in ITEMS], axis=0)
    assert counted.tolist() == result.loc[1, ["impressions", "clicks"]].tolist()
    assert result["clicks"].sum() == sum("exact" not in json.loads(line) for line in log.read_text().splitlines())

    table = replay.run(log, policies="thompson", clusters="none", replicates=10, rounds=1_000, out=tmp_path / "out")
    assert table.attrs["decision"] == "launch" and table.attrs["launch"]["headline"].startswith("Ship: 'bandit'")
    assert np.sum([replay.export(tmp_path / "out").counts(item)[0] for item in ITEMS]) == counted[0]
    assert replay.estimate(log).set_index("estimator")["ctr"]["dm"] == pytest.approx(0.08, rel=0.25)
    for worker in workers:
        worker.close()


def test_a_holdout_that_is_switched_on_and_then_shrunk_is_a_ramp(tmp_path):
    bandit = Bandit(Thompson(), ITEMS, seed=0).log_to(tmp_path / "log.jsonl")
    rng = np.random.default_rng(0)
    for share in (0, 0.5, 0.1):
        serve([bandit.hold_out(share)] * 2, 3_000, rng)
    result = replay.abtest(tmp_path / "log.jsonl")
    assert result["variant"].tolist() == ["control", "bandit"] and result["impressions"].sum() == 12_000
    assert result.attrs["decision"] == "ship"
