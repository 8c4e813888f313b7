"""The `interactions` protocol, for ratings, plays or purchases: a user clicks the items that they interacted with."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from bandits.learners.contextual.model import Model
from tlbandit.arrays import Floats, Ints, renumber
from tlbandit.errors import InputError, counted

from ..schema.dataset import INTERACTIONS, Dataset
from ..schema.features import Inputs
from ..schema.windows import cut_windows
from ..settings import Settings
from ..simulate.bootstrap import CACHE_BYTES, Replay, sensitivity_of
from ..simulate.cells import Cell
from ..simulate.contextual import RealUsers
from ..simulate.outcome import Outcome
from ..simulate.protocol import CONTEXT, SCHEDULE, Bias, Protocol
from ..simulate.seeds import RESAMPLING, SEGMENTING
from ..simulate.segments import Segmentation, arrivals
from ..simulate.simulator import Simulator
from ..simulate.trials import Trial
from ..simulate.users import Users

# Influences are multiplied by this and summed as integers, so the sum does not depend on how replicates were divided.
_INFLUENCE_SCALE = 2.0**40
_TALLY_SCALE = 1e6  # `RealUsers.tallies` counts hits in millionths.


class Interactions(Protocol):
    """Evaluates a policy by bootstrapped replay over users, with out-of-bag scoring.

    In each replicate the policy learns from a bootstrap resample of the users, and is scored on the users left out.
    With `--windows`, each time window is simulated separately and the results are averaged.
    """

    name = "interactions"
    reads = INTERACTIONS
    rows_are_choices = True
    options: ClassVar[tuple[str, ...]] = ("min_rating", "windows", "segments", *SCHEDULE, *CONTEXT)
    method = (
        "Each replicate resamples the users. In a round one of them visits anonymously, and the policy sees a "
        "click if that user has an interaction with the item shown. The round is scored by the item's click "
        "rate among the users that the resample left out, so no policy is credited for memorising its sample. "
        "An interaction stands in for a click: the results rank policies, and do not forecast a site's CTR."
    )

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        super().__init__(dataset, settings)
        events = dataset.events
        is_hit = dataset.is_hit(settings.min_rating)
        horizon = self.horizon
        self.windows = [
            Users(events["user"][rows], events["item"][rows], is_hit[rows], dataset.lists_items)
            for rows in cut_windows(events, settings.windows, dataset.name)
        ]
        self.check_slate(min(len(window.items) for window in self.windows))
        self._replay = Replay(horizon, [window.items for window in self.windows], self.draw_rates)
        self.baseline = float(np.mean([window.rates.mean() for window in self.windows]) * self._replay.unit_value)
        self.best_curve = horizon.stops * np.mean([horizon.best_page(window.rates) for window in self.windows])
        self.sample_size = len(dataset.user_ids)
        if "attributes" in self.options and len(self.windows) == 1:
            self.inputs = Inputs(dataset.items, dataset.visits.attributes, settings.attributes, settings.features)
        if settings.segments:
            if len(self.windows) > 1:
                raise InputError("--segments needs all the data in one window, so leave out --windows")
            users = self.windows[0]
            self.segmentation = Segmentation(
                settings.segments, dataset.visitors, users.origin, users.hits, horizon.seed
            )
        self._segment_rates: dict[int, tuple[Ints, Floats]] = {}

        chosen = sum(window.chosen for window in self.windows)
        rated = "" if settings.min_rating is None else f" rated {settings.min_rating:g} or more"
        self.summary = (
            f"{counted(self.sample_size, 'user')}, {counted(len(dataset.items), 'item')}, "
            f"{counted(chosen, 'interaction')}{rated}"
        )

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, without the cached segments and their rates."""
        return super().__getstate__() | {"_segment_rates": {}}

    def resample(self, replicate: int, window: int = 0) -> Ints:
        """Return how many times each of the window's users is in the replicate's resample."""
        rng = np.random.default_rng([self.horizon.seed, RESAMPLING, replicate, window])
        return self.windows[window].resample(rng)

    def draw_rates(self, replicate: int, window: int) -> Floats:
        """Return the items' rates inside and outside the replicate's resample, with shape (2, items)."""
        return self.windows[window].rates_in(self.resample(replicate, window))

    def play(self, cell: Cell, labels: Ints | None, replicates: range) -> Outcome:
        """Simulate these replicates of a cell whose items have the cluster `labels`, and return their outcome."""
        if cell.meets_visitors:
            outcome, _ = self._play_trial(self.trial(cell, labels), replicates)
            return outcome
        if cell.segments:
            simulator = self._replay.simulator(cell, labels)
            return Outcome.join([self._play_segments(simulator, replicate) for replicate in replicates])
        return self._replay.play(cell, labels, replicates)

    def trained(self, trial: Trial) -> Model:
        """Simulate replicate 0 of a contextual cell, and return its model as it is at the end."""
        _, model = self._play_trial(trial, range(1))
        return model

    def _play_trial(self, trial: Trial, replicates: range) -> tuple[Outcome, Model]:
        """Return the outcome of a cell that uses the context, and its model at the end of the last replicate."""
        users = self.windows[0]
        environment = RealUsers(users.hits) if trial.inputs.attributes else None
        simulator = trial.simulator(trial.inputs.pool(users.origin), environment)

        def set_up(replicate: int) -> Floats:
            """Give the environment the replicate's resample, and return that replicate's click rates."""
            if environment:
                environment.set_resample(self.resample(replicate))
            return self._replay.rates(replicate)

        outcome = self._replay.play_stages([(simulator, set_up)], replicates)
        if environment:
            outcome = replace(outcome, totals={"user_tallies": environment.tallies})
        return outcome, simulator.model

    def _play_segments(self, simulator: Simulator, replicate: int) -> Outcome:
        """Return the outcome of one replicate in which each segment has its own bandit."""
        segment_of, rates = self._segments_of(replicate)
        shares = np.bincount(segment_of) / len(segment_of)
        rounds_by_segment = arrivals(shares, self.horizon.stretches, self.horizon.seed, replicate)
        runs = []
        for segment, stretches in enumerate(rounds_by_segment):
            simulator.start(self.horizon.seed, replicate, segment)
            runs.append(self._replay.run(simulator, rates[segment], stretches))
        earned, picks, totals = (np.array(part) for part in zip(*runs, strict=True))  # Each has a row per segment.
        outcome = self._replay.outcome(earned.sum(axis=0)[None], picks.sum(axis=0), totals.sum(axis=0)[None])

        sensitivities = np.array([sensitivity_of(segment_picks) for segment_picks in picks])
        influence = self.windows[0].influence(sensitivities, segment_of)
        scaled_influence = np.rint(influence * _INFLUENCE_SCALE).astype(np.int64)
        return replace(outcome, totals={"user_influence": scaled_influence})

    def _segments_of(self, replicate: int) -> tuple[Ints, Floats]:
        """Return each user's segment number in this replicate, and the click rates with shape (segments, 2, items).

        The segments are found from the resample alone. The middle axis is inside, then outside, the resample.
        """
        if (cached := self._segment_rates.get(replicate)) is not None:
            return cached
        assert self.segmentation is not None
        users = self.windows[0]
        multiplicity = self.resample(replicate)
        rng = np.random.default_rng([self.horizon.seed, SEGMENTING, replicate + 1])
        segments, segment_of = renumber(self.segmentation.labels_from(np.flatnonzero(multiplicity), rng))
        overall = users.rates_in(multiplicity)
        by_segment = [users.rates_in(multiplicity, segment_of == number, overall) for number in range(len(segments))]
        rates = np.array(by_segment, np.float32)
        if len(self._segment_rates) * (segment_of.nbytes + rates.nbytes) < CACHE_BYTES:
            self._segment_rates[replicate] = segment_of, rates
        return segment_of, rates

    def influence(self, outcome: Outcome) -> Floats:
        """Return terms whose squares sum to the variance that sampling the users gives the outcome's CTR.

        There is one term for each user, and then one for each item of each window, for clicks that the data may lack.
        """
        by_user = np.zeros(int(self.sample_size))
        unseen = []
        for window, sensitivity in zip(self.windows, self._replay.sensitivities(outcome), strict=True):
            by_user[window.origin] += window.influence(sensitivity[None])
            unseen.append(window.unseen_influence(sensitivity))

        users = self.windows[0]  # Segmented and contextual cells have only one window.
        unit_value = self._replay.unit_value
        if "user_influence" in outcome.totals:  # A segmented cell computed the influences in each replicate.
            mean_influence = outcome.totals["user_influence"] / (_INFLUENCE_SCALE * len(outcome.scores))
            by_user[users.origin] = mean_influence * unit_value
        if "user_tallies" in outcome.totals:
            # A contextual cell shows each user different pages. So the part of the influence that assumes the same
            # exposure for everyone is replaced by how far the user's actual hits exceeded the average.
            pages, scaled_hits = outcome.totals["user_tallies"].T
            by_user[users.origin] -= users.influence(self.exposure(outcome)[None, users.items] * unit_value)
            excess_hits = scaled_hits - pages * (scaled_hits.sum() / pages.sum())
            by_user[users.origin] += excess_hits / (_TALLY_SCALE * pages.sum() * self.horizon.schedule.slate)
        return np.concatenate([by_user, *unseen])

    def bias(self, outcome: Outcome) -> Bias:
        """Return a bias that lets the CTR be too low by up to half the optimism (in-sample minus out-of-bag CTR).

        A policy that learns from a noisy resample does worse than it would online, while its score on that same
        resample is too good. The truth lies at most about midway between the two.
        """
        optimism = float(outcome.measures["optimism"].mean())
        return Bias(too_low=max(optimism, 0.0) / 2)

    def exposure(self, outcome: Outcome) -> Floats:
        """Return each catalogue item's share of the outcome's picks over all windows, with shape (items,)."""
        return self._replay.exposure(outcome, len(self.played_items))
