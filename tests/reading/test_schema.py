"""The schema that a run shows, saves and takes back, and the questions that it asks in place of a guess."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import replay
from replay import InputError
from replay.experiment.folder import inputs_of

from .test_disguises import plain_log
from .test_shapes import QUICK, counts, load


def funnel(leak=0.0, name="opened", rows=20_000):
    """An email log. The subject line decides who opens, and `leak` of the others click all the same."""
    rng = np.random.default_rng(0)
    item = rng.integers(3, size=rows)
    opened = rng.random(rows) < np.array([0.6, 0.4, 0.2])[item]
    click = rng.random(rows) < np.array([0.2, 0.25, 0.3])[item] * np.where(opened, 1, leak)
    return pd.DataFrame(
        {"item": item, name: 1 * opened, "device": rng.choice(["phone", "desk"], rows), "click": 1 * click}
    )


@pytest.mark.parametrize("name", ["opened", "x7"])
@pytest.mark.parametrize("spell", [{}, {0: "no", 1: "yes"}, {0: "delivered", 1: "read"}, {0: None, 1: 3.5}])
def test_a_step_that_every_reward_takes_is_an_outcome_whatever_its_name(name, spell):
    log = funnel(name=name)
    log[name] = log[name].map(spell) if spell else log[name]
    assert load(log).schema.roles == {"item": "item", name: "outcome", "device": "context", "click": "click"}


@pytest.mark.parametrize(("rewarded_rows", "role"), [(1, "context"), (12, "outcome")])
def test_a_sparse_column_is_an_outcome_only_if_chance_cannot_explain_its_rewards(rewarded_rows, role):
    rng, rows = np.random.default_rng(0), 20_000
    log = pd.DataFrame({"item": rng.integers(5, size=rows), "click": rng.random(rows) < 0.03, "affinity": 0})
    log.loc[[*log.index[log["click"]][:rewarded_rows], *log.index[~log["click"]][:12]], "affinity"] = 1
    assert load(log).schema.roles["affinity"] == role


def test_a_rare_flag_of_the_visit_is_adjusted_for_and_a_rare_flag_of_the_item_is_not():
    """All items are equally good. One visit in 70 is keen, and production shows most of those item 0."""
    rng, rows = np.random.default_rng(0), 100_000
    is_keen = rng.random(rows) < 1 / 70
    item = np.where(is_keen & (rng.random(rows) < 0.8), 0, rng.choice(11, rows, p=[0.099] * 10 + [0.01]))
    click = rng.random(rows) < np.where(is_keen, 0.16, 0.02)
    log = pd.DataFrame({"item": item, "x1": 1 * is_keen, "x2": 1 * (item == 10), "click": click})
    roles = load(log).schema.roles
    assert (roles["x1"], roles["x2"]) == ("context", "item-attribute")
    settings = {"policies": "hierarchical", "clusters": "none", "assume_unconfounded": True, "replicates": 50}
    assert replay.run(log, **settings).attrs["decision"] == "unsure"
    assert replay.run(log.drop(columns="x1"), **settings).attrs["decision"] == "launch"


def test_a_step_is_found_in_a_tally_of_equal_rows():
    assert load(funnel().value_counts().reset_index()).schema.roles["opened"] == "outcome"


def test_the_export_of_a_funnel_picks_the_item_that_earns_the_most(tmp_path):
    # Adjusting for opens would favour item 2, which has the most clicks for an open and the fewest in all.
    replay.run(funnel(), **QUICK | {"policies": "hierarchical"}, out=tmp_path)
    assert replay.export(tmp_path).probabilities()["0"] > 0.9


@pytest.mark.parametrize("role", ["outcome", "context"])
def test_a_step_that_some_rewards_skip_is_asked_about_until_it_has_a_role(role):
    with pytest.raises(InputError, match=r"--column outcome=opened; if not, add --column context=opened"):
        load(funnel(leak=0.2))
    assert load(funnel(leak=0.2), columns={role: "opened"}).visits.roles["opened"] == role


@pytest.mark.parametrize("rewards_at_zero", [0, 2])
def test_a_measurement_that_is_rarely_zero_is_no_step_of_a_funnel(rewards_at_zero):
    rng = np.random.default_rng(0)
    height = rng.integers(1, 100, 10_000)
    height[:40] = 0
    click = rng.random(len(height)) < 0.8
    click[:40] = np.arange(40) < rewards_at_zero
    item = (height > 50) + rng.integers(2, size=len(height))
    log = pd.DataFrame({"item": item, "height": height, "click": 1 * click})
    assert load(log).schema.roles["height"] == "context"


def test_an_ordinary_confounder_needs_no_flag():
    assert load(funnel(leak=0.3, name="engagement_tier")).schema.roles["engagement_tier"] == "context"


def test_a_column_that_varies_within_a_page_is_not_the_visitors():
    log, rng = plain_log(), np.random.default_rng(1)
    log = log.assign(by_row=rng.choice(["x", "y"], len(log)), by_page=rng.choice(["x", "y"], len(log) // 3).repeat(3))
    for table in (log, log.drop(columns=["time", "user"]).assign(request_id=log.index // 3)):
        roles = load(table).schema.roles
        assert (roles["by_row"], roles["by_page"]) == ("item-attribute", "context")


def test_a_variant_of_the_item_is_not_the_visitors_but_a_postcode_that_picks_the_item_is():
    log = plain_log().drop(columns=["user", "position"])
    parts = log["item"] * 10 + np.random.default_rng(1).integers(3, size=len(log))
    assert load(log.assign(variant_id=parts)).schema.roles["variant_id"] == "item-attribute"
    assert load(log.assign(postcode=parts)).schema.roles["postcode"] == "context"


def test_one_refusal_lists_every_question_and_the_guesses():
    report = pd.DataFrame({"Campaign": list("abcd"), "Impr.": [900, 800, 950, 870], "Results": [40, 22, 61, 17]})
    with pytest.raises(InputError) as refusal:
        load(report.assign(sample_rate=10))
    message = str(refusal.value)
    assert "3 questions" in message and "impressions = 'Impr.'" in message
    assert all(flag in message for flag in ("--column item=", "--column click=", "--column weight=sample_rate"))


def test_a_schema_is_shown_saved_corrected_in_place_and_taken_back(cli):
    funnel().to_csv("log.csv", index=False)
    flags = [
        "run",
        "log.csv",
        "--policy",
        "ucb1",
        "--clusters",
        "none",
        "--rounds",
        50,
        "--replicates",
        2,
        "--out",
        "out",
    ]
    assert "'opened' outcome no reward comes without it" in " ".join(cli(*flags)[1].split())
    assert "no reward comes without it" in Path("out/report.html").read_text()

    schema = Path("out/schema.toml")
    corrected = schema.read_text().replace('device = "context"', 'device = "item-attribute"  # our own note')
    schema.write_text(corrected)
    assert "roles of columns" in cli(*flags, "--schema", schema)[2]
    out = " ".join(cli(*flags, "--schema", schema, "--overwrite")[1].split())
    assert "'device' item-attribute you named it" in out and schema.read_text() == corrected
    assert cli("run", "--experiment", "out/settings.toml", "--out", "again")[0] == 0
    assert 'device = "item-attribute"' in Path("again/schema.toml").read_text()
    assert "'device' item-attribute" in " ".join(cli("estimate", "log.csv", "--schema", schema)[1].split())


def test_flags_override_a_schema():
    log = funnel()
    roles = replay.run(log, **QUICK).attrs["schema"]
    found = load(log, schema=roles, columns={"click": "opened", "outcome": "click"}, ignore="device")
    assert found.schema.roles == {"item": "item", "opened": "click", "device": "unused", "click": "outcome"}
    assert found.events["click"].sum() == log["opened"].sum()


@pytest.mark.parametrize("column", ["position", "user", "time"])
@pytest.mark.parametrize("role", ["context", "outcome", "unused"])
def test_a_role_that_a_name_gave_can_be_taken_away(column, role):
    found = load(plain_log(), schema={column: role})
    assert found.schema.roles[column] == role and column not in found.schema.roles.values()
    assert counts(found) == counts(load(plain_log()))


def test_roles_that_only_values_give_can_be_set_by_hand():
    log = plain_log()
    disguised = pd.DataFrame(
        {
            "item": log["item"],
            "a": log["time"].dt.strftime("%Y-%m-%d"),
            "b": log["time"].dt.strftime("%H:%M:%S"),
            "c": log["user"].where(log["user"] < 40),
            "d": log["user"],
            "e": log["time"].where(log["click"] == 1),
            "f": np.where(log["user"] % 2, "control", "new"),
        }
    )
    roles = dict(zip("abcdef", ["time", "time-of-day", "user", "second-user", "click-time", "variant"], strict=True))
    found = load(disguised, schema=roles)
    assert found.schema.roles == {"item": "item", **roles} and counts(found) == counts(load(log))
    assert np.array_equal(found.visits.time, load(log).visits.time)
    assert len(found.user_ids) == log["user"].nunique() and found.visits.test.column == "f"


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"device": "contxt"}, "did you mean 'context'"),
        ({"devise": "context"}, "no table has a column called 'devise'"),
        ({"device": "user", "opened": "user"}, "only one column can have the role user"),
        ({"columns": {}, "event": {}}, r"only \[columns\]"),
        ("missing.toml", "no such file"),
    ],
)
def test_a_bad_schema_is_named(schema, message):
    with pytest.raises(InputError, match=message):
        load(funnel(rows=500), schema=schema)


@pytest.mark.parametrize(
    ("column", "values", "flag"),
    [
        ("rank", lambda log: log["user"] % 4, "--column context=rank"),
        ("rank", lambda log: log["item"] / 3, "--ignore rank"),
        ("impressions", lambda log: log["user"] + 2, "--ignore impressions"),
    ],
)
def test_a_name_that_the_values_do_not_bear_out_is_asked_about(column, values, flag):
    log = plain_log().drop(columns="position")
    with pytest.raises(InputError, match=flag):
        load(log.assign(**{column: values(log)}))


@pytest.mark.parametrize(
    ("events", "flags"),
    [
        (["impression", "click", "tile_open"], {"reward_event": "click"}),
        (["impression", "click", "unsubscribe_click"], {"reward_event": "click"}),
        (["impression", "click", "impression_failed"], {"impression_event": "impression"}),
        (["view", "purchase", "carousel_load"], {"protocol": "interactions"}),
    ],
)
def test_an_unknown_event_is_listed_and_asked_about(events, flags):
    log = plain_log().drop(columns="click")
    stream = pd.concat([log[::step].assign(event=name) for name, step in zip(events, (1, 7, 11), strict=True)])
    with pytest.raises(InputError, match=f"'{events[2]}'"):
        replay.run(stream, **QUICK)
    assert len(replay.run(stream, **QUICK, **flags)) == 1


def test_results_on_another_drive_than_the_data(tmp_path, monkeypatch):
    def relpath(path, start):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    plain_log().to_csv(tmp_path / "log.csv")
    monkeypatch.setattr("replay.experiment.folder.os.path.relpath", relpath)
    replay.run(tmp_path / "log.csv", out=tmp_path / "out", **QUICK)
    assert inputs_of(tmp_path / "out") == [(tmp_path / "log.csv").resolve()]
