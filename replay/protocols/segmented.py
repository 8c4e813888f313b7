"""Bootstrapped replay with one bandit for each segment of visitors, beside the shared bandit."""

import math
from collections import Counter
from typing import Any

import numpy as np

from clustering.subgroups import Variable, describe_columns
from tlbandit.errors import InputError

from ..io.columns import plain
from ..logs.visitors import follows_the_reward
from ..resampling.bootstrap import Bootstrap, sensitivity_of
from ..resampling.partitions import Partition, by_column, by_taste
from ..schema.dataset import LOG, Dataset
from ..settings import Settings
from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from ..simulate.protocol import SEGMENTING, Protocol, Rival
from ..simulate.simulator import Simulator

_TRACE_SCALE = 2.0**40  # traces are whole numbers, so that their sum does not depend on how the work was split
_CACHE_BYTES = 400 * 2**20
_SHARED = (
    "name",
    "stop",
    "summary",
    "baseline",
    "best_curve",
    "best_name",
    "sample_size",
    "notes",
    "origins",
    "obstacle",
    "worlds",
    "production",
    "assumptions",
    "rewards",
    "conditions",
    "schedule",
    "factors",
    "inputs",
)


class Segmented(Protocol):
    def __init__(self, shared: Protocol, dataset: Dataset, settings: Settings) -> None:
        assert isinstance(shared, Bootstrap)
        if settings.windows > 1:
            raise InputError("--segments needs all the data in one window, so leave out --windows")
        super().__init__(dataset, settings)
        how = settings.segments or "auto"
        for name in _SHARED:
            setattr(self, name, getattr(shared, name))
        self.method = (
            f"{shared.method} In a cell with segments, each segment has its own bandit, which meets its share of "
            "the visitors. Segments that are searched for are found anew in each replicate, from its resample alone."
        )
        self._shared, (self._window,) = shared, shared.windows
        self._variables = [variable.at(self._window.origin) for variable in self._usable(dataset, how)]
        self._fixed = None if how == "auto" else by_column(self._variables[0])
        self._worlds: dict[tuple, tuple[np.ndarray, np.ndarray, list]] = {}
        # What an export serves: found on all the data, and so never used in a figure.
        self.final = self._partition(
            np.arange(len(self._window.origin)), np.random.default_rng([self.seed, SEGMENTING])
        )
        sizes = Counter(self.final.labels(self._variables).tolist())
        listed = "; ".join(
            f"{segment.name} ({sizes[number] / sizes.total():.0%})"
            for number, segment in enumerate(self.final.segments)
            if sizes[number]
        )
        self.notes.append(
            f"Segments{'' if self._fixed else ' found on all the data'}, the first that fits deciding: {listed}."
        )

    def _usable(self, dataset: Dataset, how: str) -> list[Variable]:
        if dataset.visitors is None or not len(dataset.visitors.columns):
            raise InputError(
                "--segments needs something known about the visitors: a --users file, or further columns in a log"
            )
        columns = [name for name in dataset.visitors if how == "auto" or plain(name) == plain(how)]
        if not columns:
            raise InputError(
                f"--segments {how}: the visitors have no such column; they have {', '.join(dataset.visitors)}"
            )
        variables, left_out = describe_columns(dataset.visitors[columns])
        if dataset.kind == LOG:
            of_items = [
                variable.name
                for variable in variables
                if _follows_from(variable, dataset.events["item"])
                or follows_the_reward(variable.codes, dataset.events["click"])
            ]
            variables, left_out = (
                [variable for variable in variables if variable.name not in of_items],
                left_out + of_items,
            )
        if not variables:
            raise InputError(
                f"--segments {how}: no column divides the visitors; each is constant, an ID, or given by the "
                "item or the reward"
            )
        if left_out:
            self.notes.append(
                f"Not used for segments, as IDs or as given by the item or the reward: {', '.join(left_out)}."
            )
        return variables

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_worlds": {}}

    def trial(self, cell: Cell, labels: np.ndarray | None) -> Any:
        return self._shared.trial(cell, labels)

    def _partition(self, inside: np.ndarray, rng: np.random.Generator) -> Partition:
        if self._fixed:
            return self._fixed
        return by_taste([variable.at(inside) for variable in self._variables], self._window.choices[inside], rng)

    def _world(self, replicate: int, clusters: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, list]:
        """Each visitor's segment, and each segment's rates and start. The resample is the one that shared cells get."""
        replicate = replicate % self.worlds if self.worlds else replicate
        key = replicate, clusters.tobytes() if self.worlds and clusters is not None else None
        if (world := self._worlds.get(key)) is None:
            partition, drawn = self._fixed, None
            if partition is None:
                drawn, rng = (
                    self._shared.resample(replicate),
                    np.random.default_rng([self.seed, SEGMENTING, replicate + 1]),
                )
                partition = self._partition(self._window.inside(drawn), rng)
            labels = partition.labels(self._variables)
            labels = (np.cumsum(np.bincount(labels) > 0, dtype=np.int8) - 1)[labels]
            starts: list = [None] * (labels.max() + 1)
            if self._shared.start_from() is not None:
                starts = [self._shared.start_from(self._shared.history(labels == own)) for own in range(len(starts))]
            world = labels, self._shared.segment_rates(replicate, labels, drawn, clusters), starts
            if len(self._worlds) * (labels.nbytes + world[1].nbytes) < _CACHE_BYTES:
                self._worlds[key] = world
        return world

    def play(self, cell: Cell, labels: np.ndarray | None, replicates: range) -> Outcome:
        if not cell.segments:
            return self._shared.play(cell, labels, replicates)
        simulator = Simulator(cell, labels, len(self._window.items), self.stop, self.schedule, self.factors)
        clusters = None if cell.method.shuffled else labels
        return Outcome.join([self._play_replicate(simulator, replicate, clusters) for replicate in replicates])

    def _play_replicate(self, simulator: Simulator, replicate: int, clusters: np.ndarray | None) -> Outcome:
        segment_of, rates, starts = self._world(replicate, clusters)
        shares = np.bincount(segment_of) / len(segment_of)
        arrivals = np.random.default_rng([self.seed, SEGMENTING, replicate + 1, 1]).multinomial(
            np.diff(self.stops, prepend=0), shares
        )
        played = []
        for segment in range(len(shares)):
            simulator.start(self.seed, replicate, segment, counts=starts[segment])
            played.append(self._shared.play_started(simulator, rates[segment], arrivals[:, segment], 0))
        earned, picks, totals = (np.array(part) for part in zip(*played, strict=True))
        trace = np.zeros(0)
        if not self.worlds:
            trace = self._window.segment_influence(segment_of, np.array([sensitivity_of(own) for own in picks]))
        outcome = self._shared.outcome(
            earned.sum(axis=0, keepdims=True),
            picks.sum(axis=0),
            totals.sum(axis=0, keepdims=True),
            [self._shared.beside(replicate, clusters)],
        )
        return Outcome(
            outcome.curves,
            outcome.scores,
            outcome.picks,
            outcome.measures,
            np.rint(trace * _TRACE_SCALE).astype(np.int64),
        )

    def influence(self, outcome: Outcome) -> np.ndarray:
        if self.worlds:
            return self._shared.influence(outcome)
        sensitivity = sensitivity_of(outcome.picks)
        if len(outcome.traces) == 2 * len(self._window.origin) and not self.production:  # a contextual cell's
            return self._shared.influence(outcome)
        if len(outcome.traces):
            sampled = outcome.traces / (_TRACE_SCALE * len(outcome.scores))
        else:
            sampled = self._window.segment_influence(np.zeros(len(self._window.origin), np.int8), sensitivity[None])
        own = np.append(sampled, self._window.other_influence(sensitivity)) * self._shared.unit_value
        return (
            np.append(own, self._shared.influence(outcome)[-1]) if self.production else own
        )  # with that of its worlds

    def rival(self, outcome: Outcome, is_today: bool) -> Rival:
        rival = self._shared.rival(outcome, is_today)
        # Its influences are by item, and those here by bucket of rows, so they are taken as unpaired.
        return Rival(rival.scores, np.zeros(1), math.hypot(rival.error, *rival.influence))

    def shortfall(self, outcome: Outcome) -> float:
        return self._shared.shortfall(outcome)

    def objection(self, shows_gain: bool) -> str:
        return self._shared.objection(shows_gain)

    def columns(self, outcome: Outcome) -> dict[str, float]:
        return self._shared.columns(outcome)

    def handover(self) -> dict[str, Any]:
        return self._shared.handover()

    def segments(self) -> list[dict[str, Any]]:
        labels = self.final.labels(self._variables)
        return [
            segment._asdict() | {"history": self._shared.history(labels == number)}
            for number, segment in enumerate(self.final.segments)
        ]


def _follows_from(variable: Variable, cause: np.ndarray) -> bool:
    value_of = np.zeros(cause.max() + 1, np.int32)
    value_of[cause] = variable.codes
    return bool((value_of[cause] == variable.codes).all())
