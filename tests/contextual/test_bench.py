"""`--label`, and the baselines `linucb` and `lints` against plain NumPy versions."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import replay
from replay import InputError, Shop, World
from replay.simulate.linear_bandits import CONTEXT, LinTS, LinUCB

ROOT = Path(__file__).parents[2]


def table(rows=1_500):
    """Three classes that follow two numbers and a name, with some noise."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(50, 10, rows), "y": rng.random(rows), "kind": rng.choice(list("uvw"), rows)})
    scores = [(frame["x"] - 50) / 10, 3 * frame["y"] - 1.5, 2.0 * (frame["kind"] == "u") - 0.7]
    return frame.assign(
        species=np.array(["ash", "elm", "oak"])[np.argmax(scores + 0.2 * rng.normal(size=(3, rows)), 0)]
    )


def plain_accuracy(frame, label, alpha, samples, seed, rounds=None):
    """One pass by the papers' own equations, with whole matrices and whole draws."""
    rng = np.random.default_rng(seed)
    numbers = frame.drop(columns=label).select_dtypes("number")
    names = frame.drop(columns=[label, *numbers])
    parts = [np.ones((len(frame), 1)), (numbers - numbers.mean()) / numbers.std()]
    contexts = np.hstack([*parts, *([pd.get_dummies(names)] if names.shape[1] else [])]).astype(float)
    right, classes = pd.factorize(frame[label])
    inverses = np.tile(np.eye(contexts.shape[1]), (len(classes), 1, 1))
    grams, sums, hits = inverses.copy(), np.zeros((len(classes), contexts.shape[1])), []
    for row in rng.permutation(len(frame))[:rounds]:
        x, weights = contexts[row], np.einsum("aij,aj->ai", inverses, sums)
        if samples:
            draws = np.einsum("aij,aj->ai", np.linalg.cholesky(inverses), rng.normal(size=weights.shape))
            scores = (weights + alpha * draws) @ x
        else:
            scores = weights @ x + alpha * np.sqrt(inverses @ x @ x) + 1e-9 * rng.random(len(classes))
        pick = scores.argmax()
        hits.append(pick == right[row])
        grams[pick] += np.outer(x, x)
        sums[pick] += hits[-1] * x
        inverses[pick] = np.linalg.inv(grams[pick])
    return np.mean(hits)


def test_linucb_makes_the_picks_of_a_ridge_regression_solved_anew_each_round():
    rng = np.random.default_rng(0)
    contexts = np.column_stack([np.ones(300), rng.normal(size=(300, 3)) * (rng.random((300, 3)) < 0.7)])
    policy, picks, rewards = LinUCB(4, rng, alpha=0.7, ridge=5), np.full(300, -1), rng.random(300)
    for turn, x in enumerate(contexts):
        scores = []
        for arm in range(4):
            rows = contexts[picks == arm]
            gram = np.diag([1, 5, 5, 5]) + rows.T @ rows
            weights = np.linalg.solve(gram, rows.T @ rewards[picks == arm])
            scores.append(x @ weights + 0.7 * np.sqrt(x @ np.linalg.solve(gram, x)))
        among = np.array([1, 3]) if turn % 5 == 0 else None
        picks[turn] = policy.select({CONTEXT: x}, among)
        assert scores[picks[turn]] == pytest.approx(max(np.array(scores)[among if turn % 5 == 0 else slice(None)]))
        policy.update(picks[turn], rewards[turn], {CONTEXT: x})


def test_a_labelled_table_gives_the_baselines_what_plain_numpy_earns():
    frame = table()
    policies = ["contextual", "linucb:0.5", "lints:alpha=0.3", "random", "first"]
    result = replay.run(frame, label="species", policies=policies, replicates=12, jobs=1).set_index("policy")
    for name, alpha, samples in (("linucb:0.5", 0.5, False), ("lints:alpha=0.3", 0.3, True)):
        plain = np.mean([plain_accuracy(frame, "species", alpha, samples, seed) for seed in range(6)])
        assert result["ctr"][name] == pytest.approx(plain, abs=0.012)
    assert result["ctr"]["contextual"] > 0.8 and result["ctr"]["random"] == pytest.approx(1 / 3, abs=0.01)
    assert result["ctr"]["first"] == pytest.approx(np.mean(frame["species"] == "ash"), rel=1e-4)
    assert (result["rounds"] == 1_500).all() and (result["regret"] + result["clicks"]).round().eq(1_500).all()


def test_each_row_comes_once_and_a_results_folder_repeats_and_exports(cli):
    table().to_csv("trees.csv", index=False)
    options = ["--policy", "contextual", "--policy", "linucb:alpha=0.1,1", "--replicates", 3, "--trace", 0]
    status, out, errors = cli("run", "trees.csv", "--label", "Species", *options, "--out", "out")
    assert status == 0 and "1,500 rows, 3 labels" in out, errors
    assert Path("out/figures/sweep.svg").exists()
    picks = pd.read_csv("out/picks.csv")
    hits = picks[picks["reward"] > 0].groupby(["policy", "item"]).size().unstack()
    assert (hits <= table()["species"].value_counts()[hits.columns]).all(axis=None)
    assert cli("run", "--experiment", "out/settings.toml", "--out", "again")[0] == 0
    assert Path("again/results.csv").read_text() == Path("out/results.csv").read_text()
    assert sorted(replay.export("out", policy="contextual").items) == ["ash", "elm", "oak"]


@pytest.mark.parametrize("name", ["letter", "pendigits", "mushroom"])
def test_the_experiment_file_on_the_uci_sets(name, real_data):
    path, experiment = real_data / f"uci/{name}.csv", ROOT / "scripts/uci.toml"
    assert {policy.partition(":")[0] for policy in tomllib.loads(experiment.read_text())["policies"]} > {"lints"}
    policies = ["contextual", "linucb:0.25"]
    result = replay.run(path, experiment=experiment, policies=policies, rounds=2_000, replicates=4, jobs=1)
    plain = np.mean([plain_accuracy(pd.read_csv(path), "label", 0.25, False, seed, 2_000) for seed in range(2)])
    assert result.set_index("policy")["ctr"]["linucb:0.25"] == pytest.approx(plain, abs=0.04)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"label": "genus"}, "no 'genus' column"),
        ({"label": "x"}, "a column of classes"),
        ({"label": "species", "rounds": 2_000}, "more than one pass"),
        ({"label": "species", "slate": 2}, "--slate does not apply"),
        ({"label": "species", "policies": "linucb:beta=1"}, "policy 'linucb:beta=1' has no setting 'beta'"),
        ({"label": "species", "policies": "lints:ridge=0"}, "ridge one above 0"),
    ],
)
def test_what_cannot_be_run_is_named(settings, words):
    with pytest.raises(InputError, match=words):
        replay.run(table(), **settings)


class OwnLinUCB(LinTS):
    """A policy of one's own that uses the visitor."""

    def select(self, visitor, among=None):
        return super().select({CONTEXT: np.array([1.0, visitor["y"], visitor["kind"] == "u"])}, among)

    def update(self, arm, reward, visitor):
        super().update(arm, reward, {CONTEXT: np.array([1.0, visitor["y"], visitor["kind"] == "u"])})


def test_ones_own_contextual_policy_is_never_the_baseline_without_context():
    result = replay.run(table(), label="species", policies=["contextual", OwnLinUCB, "thompson"], replicates=3, jobs=1)
    [sentence] = [sentence for sentence in result.attrs["verdict"] if "without context" in sentence]
    assert "thompson" in sentence and "OwnLinUCB" not in sentence


def test_the_baselines_run_wherever_there_is_context():
    quick = {"policies": ["linucb:0.2", "lints:0.1", "random"], "clusters": "none", "replicates": 3, "jobs": 1}
    users = pd.DataFrame({"user": range(400), "device": ["phone", "tv"] * 200})
    ratings = pd.DataFrame({"user": range(400), "item": ["a", "b"] * 200})
    on_ratings = replay.run(ratings, users=users, rounds=300, **quick).set_index("policy")["ctr"]
    assert on_ratings["linucb:0.2"] > 0.9 and on_ratings["lints:0.1"] > 0.9
    log = Shop(items=8, production="uniform").history(6_000)
    for data in (log, World(items=8, ctr=0.2, attributes=2)):
        earned = replay.run(data, rounds=1_500, **quick).set_index("policy")["ctr"]
        assert earned["random"] < min(earned["linucb:0.2"], earned["lints:0.1"])


def test_top_n_has_no_regret(tmp_path):
    ratings = pd.DataFrame({"user": np.arange(300) // 3, "item": np.random.default_rng(0).integers(30, size=300)})
    result = replay.run(ratings, protocol="top-n", policies="popular", out=tmp_path)
    columns = [*result, *pd.read_csv(tmp_path / "curves.csv"), *pd.read_csv(tmp_path / "replicates.csv")]
    assert not [name for name in columns if "regret" in name]


@pytest.mark.parametrize("cell", ["n/a", "#DIV/0!", "inf"])
def test_a_stray_word_among_numbers_is_a_missing_number(cell):
    def accuracy(first_cell):
        frame = table(400).astype({"x": str})
        frame.loc[0, "x"] = first_cell
        return replay.run(frame, label="species", policies="linucb", replicates=2, jobs=1)["ctr"][0]

    assert accuracy(cell) == accuracy("") > 0.7


def test_the_baselines_are_not_said_to_use_item_features_or_to_be_servable(cli):
    _, out, _ = cli("run", "--policy", "linucb", "--policy", "contextual", "--rounds", 200, "--replicates", 2)
    assert "linucb uses the visitor's 'age', 'device'." in out
    assert "contextual uses the visitor's 'age', 'device' and the item's" in out
    rng = np.random.default_rng(0)
    pd.DataFrame({"user": range(3_000), "item": rng.zipf(2, 3_000) % 8}).to_csv("choices.csv", index=False)
    _, out, _ = cli("run", "choices.csv", "--policy", "linucb", "--rounds", 1_000, "--replicates", 10, "--out", "out")
    assert "linucb uses no context" in out and "features" not in out and "cannot be served" in out
    with pytest.raises(InputError, match="export contextual instead"):
        replay.export("out")


def test_a_table_without_an_item_column_points_to_label():
    with pytest.raises(InputError, match="--label NAME"):
        replay.run(table(50))


def test_few_replicates_give_no_percentile_and_no_negative_regret(cli):
    table(300).to_csv("trees.csv", index=False)
    arguments = "--label", "species", "--policy", "lints", "--rounds", 60, "--replicates", 2, "--out", "out"
    _, out, _ = cli("run", "trees.csv", *arguments)
    assert "worst run" in out and "99%" not in out
    assert pd.read_csv("out/results.csv")["regret_low"].tolist() == [0]
    assert '% "worst run" is' in Path("out/results.tex").read_text()
