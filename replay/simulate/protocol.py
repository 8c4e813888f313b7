"""Defines the interface through which a run, its statistics and its report use an evaluation protocol."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bandits.engine.simulate import Schedule
from bandits.learners.contextual.model import Model
from bandits.positions import usual_factors
from tlbandit.arrays import Floats, Ints
from tlbandit.errors import InputError

from ..models.analysis import LogAnalysis
from ..schema.dataset import Dataset
from ..schema.features import Inputs
from ..settings import Settings
from .cells import Cell
from .horizon import Horizon
from .outcome import Outcome
from .segments import Segmentation
from .trials import Trial

# Groups of the settings that only some protocols take.
SCHEDULE = ("slate", "batch", "delay", "trace")
CONTEXT = ("attributes", "features")
DEFAULT_POLICIES = ("random", "epsilon-greedy:0.1", "ucb1", "bayes-ucb", "thompson", "hierarchical")
_making_trial = threading.Lock()


class Bias(NamedTuple):
    """How far an estimate may be too high and too low, beyond its sampling error."""

    too_high: float = 0.0
    too_low: float = 0.0


class Protocol(ABC):
    """A way to evaluate a policy on data. Each is listed in `protocols`, and no other code tests for its name."""

    # These attributes say what the protocol needs from a run.
    name: ClassVar[str]
    reads: ClassVar[str]  # the kind of data
    options: ClassVar[tuple[str, ...]] = ()  # which of the protocol-specific settings it accepts
    default_rounds: ClassVar[int] = 10_000
    rows_are_choices: ClassVar[bool] = False  # naming this protocol makes every row a choice, whatever the columns
    reads_visitors: ClassVar[bool] = False
    exports: ClassVar[bool] = True  # its cells can be served by a `Bandit`

    # These attributes are set once the protocol has the data.
    baseline: float  # the CTR of a uniform pick
    best_curve: Floats  # the cumulative reward that regret is measured against, at each of `Horizon.stops`
    fixed_replicates: int | None = None  # the number of replicates, if the protocol and not the user decides it
    production_mean = 0.0  # the logging policy's mean reward per impression
    draw_count = 0  # the number of posterior draws that the replicates cycle through, or 0 without a reward model
    sample_size: float = np.inf  # the number of independent units of data that the replicates share
    log: LogAnalysis | None = None  # None unless the data is a click log
    inputs: Inputs | None = None  # None unless the protocol can evaluate a contextual cell
    segmentation: Segmentation | None = None
    knows_the_truth = False  # the true click rates are known, so regret is exact
    least_regret = 0.0  # Lai and Robbins's constant, where it applies
    has_regret = True  # the policy picks in rounds, whose reward can be compared with that of the best picks
    can_rank = True  # False if there is so little data that every ranking of policies would be withheld
    has_runs = True  # its replicates are runs of a bandit, and not users

    # These attributes supply the wording of a report.
    summary = ""  # one line on the data, unless that is a log
    method: str  # a paragraph on how it evaluates
    caveat = ""  # what to read before the verdict
    best_name = "the single item that is best in hindsight"
    fresh: tuple[str, ...] = ("fresh replicate",)  # the name of one unit of fresh data, and its plural if irregular
    step = "Round"
    unit = "replicate"

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        schedule = Schedule(settings.slate or 1, settings.batch, settings.delay or 0)
        rounds = settings.rounds or self.default_rounds
        self.horizon = Horizon(rounds, schedule, usual_factors(schedule.slate), settings.seed)
        self.units = dataset.units
        self.notes: list[str] = []
        self.conditions: dict[str, int | str] = {}  # settings that the data decided
        self.played_items = np.arange(len(dataset.items))  # the catalogue's rows, as its simulators number them
        self._trials: dict[str, Trial] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_trials": {}}

    @property
    def can_stop_early(self) -> bool:
        """Whether a cell's first replicates alone estimate the same quantities as all of them do."""
        return not self.fixed_replicates

    @classmethod
    def reads_time(cls, cells: Sequence[Cell]) -> bool:
        """Return whether the rows' times are worth parsing for these cells."""
        return False

    @classmethod
    def default_policies(cls, dataset: Dataset) -> list[str]:
        return list(DEFAULT_POLICIES)

    @classmethod
    def default_clusterings(cls, dataset: Dataset) -> list[str] | None:
        """Return the clusterings of a standard comparison, or None for all those that the catalogue can support."""
        return None

    def check_slate(self, items: int) -> None:
        """Raise an `InputError` if a page is longer than `items`, the fewest items that are ever available."""
        if (slate := self.horizon.schedule.slate) > items:
            raise InputError(f"--slate {slate} needs that many available items, and there are only {items:,}")

    def check(self, cell: Cell) -> None:
        """Raise an `InputError` if this protocol cannot evaluate the cell."""
        if (cell.asks and self.inputs is None) or (
            cell.meets_visitors and (self.inputs is None or cell.method.shuffled)
        ):
            raise InputError(
                f"{cell.policy_name} runs under --protocol interactions or log, or in a world, without --windows or a "
                "shuffled control"
            )
        if cell.is_recommender:
            raise InputError(
                f"{cell.policy_name} recommends to one person at a time, so it needs --protocol personal or top-n"
            )

    @abstractmethod
    def play(self, cell: Cell, labels: Ints | None, replicates: range) -> Outcome:
        """Simulate these replicates of a cell whose items have the cluster `labels`.

        A replicate's result follows from its number, the cell and the seed, and from nothing else.
        """

    def trial(self, cell: Cell, labels: Ints | None) -> Trial:
        """Return the starting state of a cell that uses the visitor's context. It is slow to make, so it is kept."""
        with _making_trial:
            if cell.identity not in self._trials:
                self._trials[cell.identity] = self.make_trial(cell, labels)
            return self._trials[cell.identity]

    def make_trial(self, cell: Cell, labels: Ints | None) -> Trial:
        assert self.inputs is not None
        return Trial(self.inputs, cell, labels, self.horizon, self.units)

    def trained(self, trial: Trial) -> Model:
        """Return a contextual cell's model once it has learnt: from the log, or else from one replicate."""
        return (trial.from_log or trial.learner).model

    def best_curves(self, count: int) -> Floats:
        """Return the cumulative reward that regret is measured against, in each of the first `count` replicates.

        The shape is (count, stops), or (1, stops) if the replicates share one curve.
        """
        return self.best_curve[None]

    def influence(self, outcome: Outcome) -> Floats:
        """Return each independent unit's influence on the CTR. The squares add up to the CTR's sampling variance."""
        return np.zeros(1)

    def bias(self, outcome: Outcome) -> Bias:
        """Return how far the method may make this outcome's CTR too high and too low."""
        return Bias()

    def columns(self, outcome: Outcome) -> dict[str, float]:
        """Return the extra values that this protocol adds to a cell's row of the results table, by column name."""
        return {}

    def exposure(self, outcome: Outcome) -> Floats:
        """Return each item's share of the outcome's picks."""
        return outcome.picks.sum(axis=0) / max(outcome.picks.sum(), 1)
