"""The tables of docs/recommenders.md. Name parts to run only those: ranking, ghobar, thinning, cost."""

import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from bandits.personal.model import Training
from bandits.personal.registry import MODELS, parse_model
from replay.datasets.loading import Loader
from replay.experiment.plan import make_plan
from replay.settings import resolve
from replay.simulate.per_user import Histories

from .common import measure, print_table, real_data

DATA = ("ml-1m", "ml-100k", "lastfm-2k")


def evaluate(data: object, protocol: str, policies: list[str], **settings: object) -> pd.DataFrame:
    """The run's own split, without the verdict's second one."""
    plan = make_plan(resolve({"data": data, "protocol": protocol, "policies": policies, **settings}))
    rows = {}
    for cell in plan.cells:
        scores = plan.protocol.play(
            cell, None if cell.is_flat else plan.clusterings[cell.method].labels, range(1)
        ).scores
        rows[cell.policy_name] = scores.mean(), 1.96 * scores.std(ddof=1) / np.sqrt(len(scores))
    return pd.DataFrame(rows, index=["mean", "margin"]).T


def ranking_column(name: str, protocol: str) -> pd.Series:
    films = name.startswith("ml")
    policies = [policy for policy, kind in MODELS.items() if films or not kind.needs_attributes] + ["thompson"]
    with threadpool_limits(1):
        table = evaluate(
            real_data(name),
            protocol,
            policies,
            clusters="category",
            text=real_data(name) / "synopses.csv" if films else None,
        )
    form, scale = ("{:.2f} ± {:.2f}", 20) if protocol == "personal" else ("{:.3f} ± {:.3f}", 1)
    return (table * scale).apply(lambda row: form.format(*row), axis=1)


def ranking() -> None:
    cases = [(name, protocol) for protocol in ("personal", "top-n") for name in DATA]
    table = pd.concat(Parallel(-1)(delayed(ranking_column)(*case) for case in cases), axis=1).fillna("-")
    print_table(
        ["Model", *(f"{name}, {protocol}" for name, protocol in cases)],
        ([f"`{name}`", *row] for name, row in table.iterrows()),
    )


def ghobar() -> None:
    histories, rows = Histories(Loader().load(real_data("lastfm-2k")), None), []
    for seed in range(5):
        users = np.random.default_rng(seed).permutation(histories.hits.shape[0])
        tested, fitted = users[:568], users[568:]
        model = parse_model("rules:6:5:8").fit(Training(histories.hits[fitted], histories.items, None, seed))
        recovered, novel, answered = [], [], []
        for user in tested:
            own = histories.of(user)
            # A rule never has its consequent in its antecedent, so one that fires would recover that item if omitted.
            is_own = np.isin(model.parts["consequents"][model.fired(own)], own)
            visitor = model.meet({})
            visitor.recall(own.tolist())
            recovered.append(is_own.any())
            novel.append(not is_own.all())
            answered.append(visitor.scores()[visitor.top(1)[0]] > 0)
        rows.append([np.mean(recovered), np.mean(novel), np.mean(answered)])
    names = ["Rules recover an omitted item", "Rules offer a new item", "Rules or the category fallback answer"]
    print_table(
        ["", "Here"],
        (
            [name, f"{shares.mean():.1%} ({shares.min():.1%} to {shares.max():.1%})"]
            for name, shares in zip(names, np.transpose(rows), strict=True)
        ),
    )


def thinning() -> None:
    data = Loader().load(real_data("ml-100k"))
    ratings = pd.DataFrame(data.events)
    liked, rows = ratings[ratings["rating"] >= 4], []
    cells = len(data.user_ids) * len(data.items)
    for density in (len(liked) / cells, 0.02, 0.01, 0.005):
        samples = [liked.sample(round(density * cells), random_state=seed) for seed in range(5)]
        tables = [
            evaluate(sample, "top-n", ["knn", "svd", "popular"], seed=seed) for seed, sample in enumerate(samples)
        ]
        rows.append([f"{density:.1%}", *(sum(tables)["mean"] / len(tables)).map("{:.3f}".format)])
    print_table(["Filled", "`knn`", "`svd`", "`popular`"], rows)


FIT_AND_SERVE = """
import sys, numpy as np, pandas as pd
from bandits.personal import Recommender
with np.load(sys.argv[2]) as stored:
    data = pd.DataFrame(dict(stored))
items = pd.DataFrame({"item": data["item"].unique()}).assign(category=lambda items: (items["item"] % 20).astype(str))
users = pd.DataFrame({"user": data["user"].unique()}).assign(age=lambda users: users["user"] % 50)
Recommender.fit(sys.argv[1], data, items, users).visit(data["item"][:30], {"age": 3}).recommend()
"""


def write_pairs(path: Path, rows: int, users: int, items: int) -> None:
    rng, popularity = np.random.default_rng(0), 1 / (np.arange(items) + 100)
    np.savez(
        path,
        user=rng.integers(users, size=rows, dtype=np.int32),
        item=rng.choice(items, rows, p=popularity / popularity.sum()).astype(np.int32),
    )


def cost() -> None:
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1) as writer:
        writer.submit(write_pairs, path := Path(scratch) / "pairs.npz", 25_000_000, 160_000, 60_000).result()

        def peak(name: str) -> str:
            if MODELS[name].refusal(160_000, 60_000):
                return "refuses"
            return f"{measure([sys.executable, '-c', FIT_AND_SERVE, name, path])[1]:,.0f}"

        print_table(
            ["Model", "Peak MB with 25 million interactions over 60,000 items"],
            ([f"`{name}`", peak(name)] for name in MODELS),
        )
    plan = make_plan(resolve({"data": real_data("ml-1m"), "protocol": "personal", "policies": "taste"}))
    model, rng = plan.cells[0].policy.fit(plan.protocol.split(0)[0]), np.random.default_rng(0)
    shapes, times = 1.0 + rng.integers(5, size=(2, len(plan.dataset.items))), np.zeros(2)
    with threadpool_limits(1):
        for _ in range(100):
            start, visitor = time.perf_counter(), model.meet({})
            for turn in range(20):
                visitor.observe(int(visitor.top(1)[0]), turn % 2 == 0)
            middle = time.perf_counter()
            for _ in range(20):
                rng.beta(*shapes).argmax()
            times += middle - start, time.perf_counter() - middle
    print(
        f"\nA taste decision takes {times[0] / 2e-3:.0f} µs: {times[0] / times[1]:.1f} times a Thompson pass in NumPy."
    )


if __name__ == "__main__":
    for part in (cost, ranking, ghobar, thinning):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
