"""`estimate`'s `dr` beside a plain cross-fitted one on classification logs, and on a catalogue of 1,000 items."""

import argparse
from collections.abc import Callable

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

import replay

from .common import print_table, real_data

FOLDS = 4
TRAINING_ROWS = 1_000
ITEMS, CATEGORIES, ROWS = 1_000, 20, 20_000


def plain_doubly_robust(context: np.ndarray, log: pd.DataFrame, target: np.ndarray) -> tuple[float, float]:
    """Return the textbook estimate and its half-width, from boosted trees. `target` has shape (rows, items)."""
    item, click = log["item"].to_numpy(), log["click"].to_numpy()
    predicted, fold = np.zeros(target.shape), np.arange(len(log)) % FOLDS
    for held_out in range(FOLDS):
        trees = HistGradientBoostingClassifier(categorical_features=[0], random_state=0)
        trees.fit(np.column_stack([item, context])[fold != held_out], click[fold != held_out])
        rows = context[fold == held_out]
        for other in range(target.shape[1]):
            features = np.column_stack([np.full(len(rows), other), rows])
            predicted[fold == held_out, other] = trees.predict_proba(features)[:, 1]
    logged = np.arange(len(log)), item
    values = (target * predicted).sum(axis=1) + target[logged] / log["propensity"] * (click - predicted[logged])
    return values.mean(), 1.96 * values.std() / np.sqrt(len(values))


def draw_items(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return one item for each row of a table of probabilities."""
    return np.argmax(probabilities.cumsum(axis=1) > rng.random((len(probabilities), 1)), axis=1)


def summary(table: pd.DataFrame, truth: float) -> dict[str, float]:
    row = table.set_index("estimator").loc["dr"]
    return {
        "error": row["ctr"] / truth - 1,
        "covers": float(row["ctr_low"] <= truth <= row["ctr_high"]),
        "half-width": (row["ctr_high"] - row["ctr_low"]) / 2 / truth,
    }


def classification(name: str, exploration: float, seed: int) -> dict[str, float]:
    """A weak classifier logs, with this share of uniform picks. The target is a better one, and the label pays 1."""
    rng = np.random.default_rng(seed)
    rows = pd.read_csv(real_data("uci") / f"{name}.csv").sample(frac=1, random_state=seed, ignore_index=True)
    label = pd.factorize(rows.pop("label"))[0]
    features, count = scale(rows), label.max() + 1

    def policy(training_rows: int, exploration: float) -> np.ndarray:
        model = LogisticRegression(max_iter=300).fit(features[:training_rows], label[:training_rows])
        return (1 - exploration) * np.eye(count)[model.predict(features[TRAINING_ROWS:])] + exploration / count

    logging, target = policy(TRAINING_ROWS // 5, exploration), policy(TRAINING_ROWS, 0.1)
    rows, label = rows[TRAINING_ROWS:].reset_index(drop=True), label[TRAINING_ROWS:]
    item = draw_items(logging, rng)
    log = rows.assign(item=item, click=1 * (item == label), propensity=logging[np.arange(len(item)), item])
    truth = target[np.arange(len(label)), label].mean()
    value, half_width = plain_doubly_robust(rows.to_numpy(), log, target)
    plain = {"plain error": value / truth - 1, "plain half-width": half_width / truth}
    return summary(replay.estimate(log, pd.DataFrame(target).rename(columns=str)), truth) | plain


def many_items(seed: int) -> dict[str, float]:
    """Each of five tastes likes some categories. The target shows it one item of the category that it likes best."""
    rng = np.random.default_rng(seed)
    category = np.arange(ITEMS) % CATEGORIES
    rates = rng.beta(1, 3, (5, CATEGORIES))[:, category] * rng.lognormal(0, 0.03, ITEMS)
    taste, item = rng.integers(5, size=ROWS), rng.integers(ITEMS, size=ROWS)
    log = pd.DataFrame({"taste": np.array(list("abcde"))[taste], "item": item, "propensity": 1 / ITEMS})
    log["click"] = 1 * (rng.random(ROWS) < rates[taste, item])
    pick = rates[:, :CATEGORIES].argmax(axis=1) + CATEGORIES * rng.integers(ITEMS // CATEGORIES, size=5)
    target = pd.get_dummies(pick[taste].astype(str), dtype=float)
    items = pd.DataFrame({"item": range(ITEMS), "category": [f"c{number}" for number in category]})
    return summary(replay.estimate(log, target, items=items), rates[taste, pick[taste]].mean())


CASES: dict[str, Callable[[int], dict[str, float]]] = {
    "pendigits, uniform logging": lambda seed: classification("pendigits", 1.0, seed),
    "pendigits, 30% uniform": lambda seed: classification("pendigits", 0.3, seed),
    "letter, uniform logging": lambda seed: classification("letter", 1.0, seed),
    "letter, 30% uniform": lambda seed: classification("letter", 0.3, seed),
    "1,000 items in 20 categories": many_items,
}


def study(name: str, seeds: range) -> list[str]:
    runs = pd.DataFrame(Parallel(-1)(delayed(CASES[name])(seed) for seed in seeds))
    means, rmse = runs.mean(), np.sqrt((runs**2).mean())
    row = [name, f"{means['covers']:.0%}", f"{rmse['error']:.1%}", f"{means['half-width']:.1%}"]
    if "plain error" not in runs:
        return [*row, "", ""]
    return [*row, f"{rmse['plain error']:.1%}", f"{means['half-width'] / means['plain half-width']:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=1_000, help="the constants were fixed on lower ones")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.data_sets)
    header = ["Log", "`dr` covers", "RMSE", "Half-width", "RMSE of plain DR", "Width over plain DR's"]
    print_table(header, (study(name, seeds) for name in CASES))


if __name__ == "__main__":
    main()
