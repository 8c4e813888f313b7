"""`contextual` beside Vowpal Wabbit, LinUCB and linear Thompson sampling; and what it costs to serve."""

import gc
import mmap
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

import replay
from bandits import Bandit, Contextual, Hierarchical

from . import contextual_rivals as rivals
from .common import print_table, real_data, run_seeded_parts
from .contextual_tasks import TASKS, Task, shop


def start(task: Task, seed: int) -> Bandit:
    return Bandit(Contextual(), range(len(task.items)), features=task.items, seed=seed)


def serve(task: Task, bandit: Bandit) -> tuple[float, float]:
    """Its mean reward from raw values, and its steps a second."""
    visitors, picks = task.visitors.to_dict("records"), []
    began = time.perf_counter()
    for turn, (visitor, luck) in enumerate(zip(visitors, task.luck.tolist(), strict=True)):
        picks.append(item := bandit.select(visitor=visitor))
        bandit.update(item, task.chances.item(turn, item) > luck, visitor)
    return task.earned(picks), len(picks) / (time.perf_counter() - began)


def ours(name: str, seed: int) -> list[float]:
    task = TASKS[name](seed)
    first = task.items.iloc[:, 0].explode().groupby(level=0).first().to_dict() if task.items.size else None
    plain = Bandit(Hierarchical(), range(len(task.items)), first, seed)
    return [task.chances.max(axis=1).mean(), serve(task, plain)[0], serve(task, start(task, seed))[0]]


def rewards(seeds: range) -> None:
    def rows() -> Iterator[list[str]]:
        for name in TASKS:
            best, plain, own = np.transpose(Parallel(-1)(delayed(ours)(name, seed) for seed in seeds))
            others = rivals.best_of(name, seeds)
            figures = [f"{figure:.3f}" for figure in (best.mean(), plain.mean(), *others)]
            yield [
                name,
                *figures,
                f"**{own.mean():.3f}**",
                f"{own.mean() / max(others):.2f}",
                f"{own.mean() / plain.mean():.2f}",
            ]

    names = ["VW epsilon", "VW SquareCB", "VW tuned", "LinUCB tuned", "Linear Thompson tuned"]
    print_table(
        [
            "Task",
            "Best possible",
            "`hierarchical`",
            *names,
            "`contextual`",
            "Over the best rival",
            "Over `hierarchical`",
        ],
        rows(),
    )


def movielens(seeds: range) -> None:
    table = replay.run(real_data("ml-1m"), policies=["contextual", "hierarchical"], replicates=200, seed=seeds[0])
    print_table(
        ["ML-1M without visitors", "Clusters", "Times uniform"],
        table[["policy", "clusters", "relative_ctr"]].round(2).to_numpy(),
    )


def speed(seeds: range) -> None:
    def rows() -> Iterator[list[str]]:
        for name in TASKS:
            task = TASKS[name](seeds[0])
            rounds = min(300_000 // len(task.items), len(task.luck))
            own, theirs = np.max(
                [(serve(task, start(task, 0))[1], rivals.vowpal_wabbit(task, "", rounds)[1]) for _ in range(3)], axis=0
            )
            yield [name, f"{1e6 / own:.1f}", f"{1e6 / theirs:,.0f}", f"{own / theirs:.1f}"]

    print_table(["Task", "µs a step", "VW", "Times as fast"], rows())


def costs(seeds: range) -> None:
    def row(items: int, attributes: int, among: int) -> list[str]:
        rng = np.random.default_rng(seeds[0])
        features = {item: {"genre": f"g{rng.integers(10)}", "price": rng.random()} for item in range(items)}
        bandit, seconds = Bandit(Contextual(), features, features=features, seed=0), np.zeros((6_000, 2))
        for turn in range(len(seconds)):
            visitor = {f"a{at}": rng.random() if at % 2 else f"v{rng.integers(5)}" for at in range(attributes)}
            candidates, times = rng.integers(items, size=among).tolist() or None, [time.perf_counter()]
            item = bandit.select(candidates, visitor=visitor)
            times.append(time.perf_counter())
            bandit.update(item, rng.random() < 0.05, visitor)
            seconds[turn] = np.diff([*times, time.perf_counter()])
        with tempfile.TemporaryDirectory() as folder:
            bandit.save(path := Path(folder) / "bandit")
            size = path.stat().st_size / 1e6
        pick, update = 1e6 * np.median(seconds[1_500:], axis=0)
        return [
            f"{items:,}",
            str(attributes),
            str(among or "all"),
            f"{pick:.0f}",
            f"{update:.0f}",
            f"{1e3 * seconds[1_500:].max():.1f}",
            f"{size:.1f}",
        ]

    cases = [
        (200, 5, 0),
        (200, 20, 0),
        (2_000, 5, 0),
        (2_000, 20, 0),
        (20_000, 5, 0),
        (100_000, 5, 0),
        (100_000, 5, 100),
    ]
    print_table(
        ["Items", "Attributes", "Among", "µs a pick", "µs an update", "Slowest call, ms", "File, MB"],
        (row(*own) for own in cases),
    )


def resident_bytes() -> int:
    """Return this process's resident memory, on Linux."""
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def memory(seeds: range) -> None:
    """Print the size of a bandit of 100,000 items, of which 5,000 were shown, in memory and in its file."""
    rng = np.random.default_rng(seeds[0])
    features = {item: {"genre": f"g{rng.integers(10)}", "price": rng.random()} for item in range(100_000)}
    serve(task := shop(0, rounds=100), start(task, 0))  # This loads the kernels, which are not the bandit's memory.
    before = resident_bytes()
    bandit = Bandit(Contextual(), features, features=features, seed=0)
    for turn in range(10_000):
        visitor = {f"a{at}": rng.random() if at % 2 else f"v{rng.integers(5)}" for at in range(5)}
        bandit.update(turn % 5_000 * 20, rng.random() < 0.05, visitor)
    held = resident_bytes() - before
    with tempfile.TemporaryDirectory() as folder:
        bandit.save(path := Path(folder) / "bandit")
        print_table(["Memory, MB", "File, MB"], [[f"{held / 1e6:.0f}", f"{path.stat().st_size / 1e6:.0f}"]])


def in_a_fleet(seed: int, count: int, picks_between_syncs: int = 0, syncs_early: bool = False) -> float:
    """Return what `count` workers earn, when each click goes to the next worker by its decision's ID alone.

    With `syncs_early`, a worker is also checked 20 times between syncs for being far behind, as its thread would do.
    """
    task, picks = shop(seed), []
    with tempfile.TemporaryDirectory() as folder:
        workers = [start(task, seed * count + number) for number in range(count)]
        for worker in workers if count > 1 else ():
            worker.share(Path(folder) / "store.db", every=None)
        for turn, visitor in enumerate(task.visitors.to_dict("records")):
            worker = workers[turn % count]
            picks.append((decision := worker.decide(visitor=visitor)).item)
            if task.chances[turn, decision.item] > task.luck[turn]:
                workers[(turn + 1) % count].click(decision.id, decision.item)
            worker_picks = turn // count + 1
            is_checked = syncs_early and worker_picks % (picks_between_syncs // 20) == 0
            is_behind = is_checked and worker._links[worker._account].ledger.is_behind
            if count > 1 and (is_behind or worker_picks % picks_between_syncs == 0):
                worker.sync()
        for worker in workers:
            worker.close()
    return task.earned(picks)


def fleet(seeds: range) -> None:
    def earned(*settings: int) -> np.ndarray:
        return np.array(Parallel(-1)(delayed(in_a_fleet)(seed, *settings) for seed in seeds))

    alone = earned(1)

    def row(name: str, *settings: int) -> list[str]:
        four = earned(4, *settings)
        error = np.std(four - alone, ddof=1) / np.sqrt(len(alone)) / alone.mean()
        return [name, f"{four.mean() / alone.mean():.3f} ± {error:.3f}"]

    cases = [("100", 100), ("1,000, with early syncs (the default)", 1_000, True), ("1,000, `every=None`", 1_000)]
    print_table(["A worker's picks between syncs", "Four workers earn, over one"], (row(*case) for case in cases))


def main() -> None:
    run_seeded_parts(__doc__, [rewards, movielens, speed, costs, memory, fleet], seed_count=20)


if __name__ == "__main__":
    main()
