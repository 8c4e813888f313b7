"""What the experiment, the statistics and the report ask of a protocol."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bandits.engine.simulate import Schedule
from bandits.position_effects import usual_factors
from tlbandit.errors import InputError

from ..schema.dataset import Dataset
from ..settings import Settings
from .cells import Cell
from .outcome import Outcome

# The first number of a seed after the user's own, so that no two purposes share a stream.
RESAMPLING, PLAYING, SHUFFLING, SEGMENTING = range(4)


SCHEDULE, CONTEXT = ("slate", "batch", "delay", "trace"), ("attributes", "features")  # as options
_making_trial = threading.Lock()


class Rival(NamedTuple):
    """What runs today, paired with a cell."""

    scores: np.ndarray  # by replicate
    influence: np.ndarray
    error: float  # the standard error that it shares with no cell


class Protocol(ABC):
    """A way to judge a policy on data. Each is listed in `protocols`, and nothing else goes by its name."""

    # What it needs of a run.
    name: ClassVar[str]
    reads: ClassVar[str]  # the kind of data
    options: ClassVar[tuple[str, ...]] = ()  # the settings that it takes, of those that only some protocols do
    default_rounds: ClassVar[int] = 10_000
    rows_are_choices: ClassVar[bool] = False  # to ask for it is to say so, whatever other columns there are
    reads_visitors: ClassVar[bool] = False
    exports: ClassVar[bool] = True  # its cells can be served by a `Bandit`

    # What it knows once it has the data.
    summary: str  # one line on the data
    method: str  # a paragraph on how it is judged
    baseline: float  # the CTR of a uniform pick
    best_curve: np.ndarray  # what regret is measured against, at each stop
    best_name = "the single item that is best in hindsight"
    fixed_replicates: int | None = None  # where the protocol, not the user, decides their number
    fresh: tuple[str, ...] = ("fresh replicate",)  # and its plural, unless that adds an s
    step = "Round"
    caveat = ""  # what to read before the verdict
    origins: Sequence[str] = ()  # sentences on how the data was made
    obstacle = ""  # why the figures are withheld, if they are
    production: Any = None  # a `logs.production.Production`, if the data is a log of what runs today
    assumptions: Sequence[str] = ()  # of a comparison with that
    rewards = 0.0  # how many that log has
    inputs: Any = None  # a `contextual.inputs.Inputs`, if it can judge a contextual cell
    knows_the_truth = False  # so that regret is true regret
    least_regret = 0.0  # Lai and Robbins's constant, where it applies
    has_runs = True  # its replicates are runs of a bandit, and not users
    worlds = 0  # if the replicates take turns with so many draws of what the truth may be
    unit = "replicate"
    sample_size: float = np.inf  # independent units of data

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        self.rounds = rounds = settings.rounds or self.default_rounds
        self.seed = settings.seed
        self.stop = np.zeros(1, np.uint8)  # set from another thread, it ends the replicates that are under way
        # Even steps for plots over time, and doubling ones for plots over the horizon.
        even, doubling = np.arange(1, 41) * rounds // 40, rounds >> np.arange(1, 11)
        self.stops = np.setdiff1d(np.union1d(even, doubling), [0])
        self.notes: list[str] = []
        self.played_items = np.arange(len(dataset.items))  # as its simulators number them
        self._trials: dict[str, Any] = {}
        self.units, self.conditions = dataset.units, dict[str, Any]()  # settings that the data decided
        self.schedule = Schedule(settings.slate or 1, settings.batch, settings.delay or 0)
        self.factors = usual_factors(self.schedule.slate)  # by position

    def best_curves(self, count: int) -> np.ndarray:
        """[replicate, stop], of the first so many; or one row for all."""
        return self.best_curve[None]

    def check_slate(self, items: int) -> None:
        """So many `items` are always on offer."""
        if self.schedule.slate > items:
            raise InputError(
                f"--slate {self.schedule.slate} needs that many items on offer, and there are only {items:,}"
            )

    def best_page(self, rates: np.ndarray) -> np.ndarray:
        """What it earns, of the items along the last axis."""
        best = np.partition(rates, -self.schedule.slate)[..., -self.schedule.slate :]
        return np.minimum(np.sort(best) * np.sort(self.factors), 1).sum(axis=-1)

    @classmethod
    def create(cls, dataset: Dataset, settings: Settings) -> "Protocol":
        """It may be of a subclass, where the data calls for another method."""
        return cls(dataset, settings)

    @classmethod
    def reads_time(cls, cells: Sequence[Cell]) -> bool:
        """Whether the rows' times are worth parsing."""
        return False

    @classmethod
    def default_policies(cls, dataset: Dataset) -> list[str]:
        return ["random", "epsilon-greedy:0.1", "ucb1", "bayes-ucb", "thompson", "hierarchical"]

    @classmethod
    def default_clusterings(cls, dataset: Dataset) -> list[str] | None:
        """None for those that the catalogue can support."""
        return None

    def trial(self, cell: Cell, labels: np.ndarray | None) -> Any:
        """A contextual cell's `contextual.trials.Trial`. It is slow to make, so it is kept."""
        with _making_trial:
            if cell.identity not in self._trials:
                self._trials[cell.identity] = self.make_trial(cell, labels)
            return self._trials[cell.identity]

    def make_trial(self, cell: Cell, labels: np.ndarray | None) -> Any:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_trials": {}}

    def check(self, cell: Cell) -> None:
        """Raise if this protocol cannot judge the cell."""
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
    def play(self, cell: Cell, labels: np.ndarray | None, replicates: range) -> Outcome:
        """A replicate's result follows from its number, the cell and the seed, and from nothing else."""

    def influence(self, outcome: Outcome) -> np.ndarray:
        """How far each independent piece of the data moves the CTR. The squares add up to its variance."""
        return np.zeros(1)

    def shortfall(self, outcome: Outcome) -> float:
        """How much too low the method may make this CTR."""
        return 0.0

    def objection(self, shows_gain: bool) -> str:
        """Why the data cannot rank the cells, if it cannot. `shows_gain`: some cell clearly beats random."""
        return ""

    def rival(self, outcome: Outcome, is_today: bool) -> Rival:
        """With a `production`: the whole log, or the part that stands for today."""
        raise NotImplementedError

    def columns(self, outcome: Outcome) -> dict[str, float]:
        """The protocol's own columns of the results."""
        return {}

    def handover(self) -> dict[str, Any]:
        """What an exported bandit starts with.

        `history` has `counts` and `corrected`, each item's (times shown, total reward); `off_offer` the items to leave
        out; and `clicks` the tokens of the last clicks that it has learnt from.
        """
        return {"history": None}

    def segments(self) -> list[dict[str, Any]]:
        """For an exported cell with segments: each one's `name`, `conditions` and `history`."""
        return []

    def exposure(self, outcome: Outcome) -> np.ndarray:
        """Each item's share of the picks."""
        return outcome.picks.sum(axis=0) / outcome.picks.sum()
