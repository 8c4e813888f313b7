"""The rivals of `contextual`. Unlike it, they are handed standardised numbers."""

import inspect
import subprocess
import sys
import time
from functools import lru_cache

import numpy as np
from joblib import Memory, Parallel, delayed

from replay.simulate.linear_bandits import CONTEXT, LinTS, LinUCB

from . import contextual_tasks
from .common import ROOT
from .contextual_tasks import TASKS, Task, standardised

RIVALS, TUNING_SEEDS = ROOT / ".venv" / "rivals", 4
VW_DEFAULTS = ["--epsilon 0.05", "--squarecb"]
VW_GRID = [
    *VW_DEFAULTS,
    *(f"--epsilon 0.02 -l {rate}" for rate in (0.02, 0.2)),
    *(f"--squarecb --gamma_scale {scale} -l {rate}" for scale in (100, 1000) for rate in (0.005, 0.05, 0.5)),
]
LINEAR_GRID = [(bonus, ridge) for bonus in (0.03, 0.1, 0.25, 0.5, 1.0) for ridge in (1.0, 10.0, 100.0)]


def lines_of(namespace: str, values: np.ndarray) -> list[str]:
    return [f"|{namespace} " + " ".join(f"{at}:{row[at]:.4f}" for at in np.flatnonzero(row)) for row in values]


def vowpal_wabbit(task: Task, options: str, rounds: int | None = None) -> tuple[float, float]:
    """Its mean reward, and its steps a second. Each action is parsed once, which is the fastest way from Python."""
    import_vowpal_wabbit()
    from vowpalwabbit import LabelType, Workspace

    learner, kind = Workspace(f"--cb_explore_adf -q UA --quiet -b 22 {options}"), LabelType.CONTEXTUAL_BANDIT
    items = [f"{line} item{number}" for number, line in enumerate(lines_of("A", standardised(task.items)))]
    visitors = [f"shared {line} bias" for line in lines_of("U", standardised(task.visitors)[:rounds])]
    actions, picks = [learner.example(line, kind) for line in items], []
    draws, start = np.random.default_rng(0).random(len(visitors)), time.perf_counter()
    for turn, line in enumerate(visitors):
        examples = [learner.example(line, kind), *actions]
        chances = np.array(learner.predict(examples))
        ends = chances.cumsum()
        picks.append(pick := int(ends.searchsorted(draws[turn] * ends[-1])))
        cost = -float(task.chances[turn, pick] > task.luck[turn])
        examples[1 + pick] = learner.example(f"0:{cost}:{chances[pick]} {items[pick]}", kind)
        learner.learn(examples)
    return task.earned(picks), len(picks) / (time.perf_counter() - start)


def linear(task: Task, bonus: float, ridge: float, draws: bool) -> float:
    """The mean reward of `linucb`, or if it `draws`, of `lints`."""
    contexts = np.column_stack([np.ones(len(task.luck)), standardised(task.visitors)])
    policy = (LinTS if draws else LinUCB)(task.chances.shape[1], np.random.default_rng(0), bonus, ridge)
    picks = []
    for turn, context in enumerate(contexts):
        picks.append(pick := policy.select({CONTEXT: context}))
        policy.update(pick, float(task.chances[turn, pick] > task.luck[turn]), {CONTEXT: context})
    return task.earned(picks)


def import_vowpal_wabbit() -> None:
    """It is no dependency, so it gets a folder of its own."""
    folder = RIVALS / "vowpalwabbit"
    if not folder.exists():
        install = ["install", "--quiet", "--no-deps", "--target", folder, "vowpalwabbit==9.11.9"]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    sys.path += [str(folder)] * (str(folder) not in sys.path)


@Memory(RIVALS / "rewards", verbose=0).cache
def _reward(name: str, seed: int, setting: str | tuple, sources: str) -> float:
    task = _last_task(name, seed)
    return vowpal_wabbit(task, setting)[0] if isinstance(setting, str) else linear(task, *setting)


@lru_cache(1)
def _last_task(name: str, seed: int) -> Task:
    return TASKS[name](seed)


def rewards(name: str, seed: int, settings: list) -> list[float]:
    """They are seeded and slow, so they are kept until the tasks' code changes."""
    return [_reward(name, seed, setting, inspect.getsource(contextual_tasks)) for setting in settings]


def best_of(name: str, seeds: range) -> list[float]:
    """VW's defaults, then VW, LinUCB and linear Thompson, each with the setting that did best on the first seeds."""

    def means(settings: list, seeds: range) -> np.ndarray:
        return np.mean(Parallel(-1)(delayed(rewards)(name, seed, settings) for seed in seeds), axis=0)

    grids = [VW_GRID, *([(*setting, draws) for setting in LINEAR_GRID] for draws in (False, True))]
    if is_large := "2,000" in name:  # one run of VW takes up to ten minutes there: one setting, and two seeds
        grids[0] = VW_GRID[-3:-2]
    best = [grid[int(means(grid, seeds[:TUNING_SEEDS]).argmax())] for grid in grids]
    return [*means([*VW_DEFAULTS, best[0]], seeds[: 2 if is_large else None]), *means(best[1:], seeds)]
