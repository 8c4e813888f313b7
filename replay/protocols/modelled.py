"""A log that replay would misjudge: policies run online, on rates that are drawn from a posterior."""

import numpy as np

from ..logged.clock import BINS
from ..logs.diagnosis import Diagnosis
from ..logs.posterior import Posterior
from ..logs.production import Earnings
from ..schema.dataset import Dataset
from ..settings import Settings
from ..simulate.outcome import Outcome
from ..simulate.protocol import RESAMPLING, SEGMENTING, Rival
from ..simulate.simulator import Simulator
from .replayed import ReplayedLog

_MOMENTS = 200  # at which the best living items are looked for


class ModelledLog(ReplayedLog):
    worlds = 20
    method = (
        "This log is too thin, or changed too much over time, for its rows to be replayed. Instead, 20 sets of rates "
        "that could have given it are drawn from a posterior, and the replicates take turns with them. The policy "
        "starts from nothing and runs online on those rates, with its rounds spread evenly over the log's time. Each "
        "impression is scored by the rate of its item."
    )

    def __init__(self, dataset: Dataset, settings: Settings, whole: Diagnosis, parts: list[Diagnosis]) -> None:
        super().__init__(dataset, settings, whole, parts)
        self.sample_size = np.inf
        self._posteriors = [Posterior(part, [self.seed, RESAMPLING, number]) for number, part in enumerate(parts)]
        self._unsupported = [np.maximum(part.shown == 0, part.kept_from) for part in parts]
        self._lives, self._periods = zip(*map(self.timeline, parts), strict=True)
        uniform, best = np.mean(list(map(self._by_moment, range(len(parts)))), axis=0) * self.units.scale
        self.baseline = float(uniform.mean())
        so_far = np.append(0, best.cumsum()) * self.rounds / _MOMENTS
        self.best_curve = np.interp(self.stops, np.linspace(0, self.rounds, _MOMENTS + 1), so_far)
        if self._lives[0] is not None or len(self._periods[0]) > 2:
            self.best_name = "the best that was on offer at each time"

    def timeline(self, part: Diagnosis) -> tuple[np.ndarray | None, np.ndarray]:
        """As shares of the rounds: [start or end, item] unless all stay on offer, and the edges of the periods."""
        return part.life_shares if part.has_turnover else None, np.array(part.periods.edges) / BINS

    def _by_moment(self, number: int) -> np.ndarray:
        """[a uniform pick or the best page, moment]: what it earns, over all the worlds."""
        worlds = np.array([self.rates_for(world, number, None) for world in range(self.worlds)])
        moments, lives = (np.arange(_MOMENTS) + 0.5) / _MOMENTS, self._lives[number]
        periods = np.searchsorted(self._periods[number], moments) - 1

        def earned(rates: np.ndarray) -> list[float]:
            return [rates.mean(dtype=float), self.best_page(rates).mean()]

        if lives is None:
            return np.transpose(list(map(earned, worlds.swapaxes(0, 1))))[:, periods]
        living = ((lives[0] <= moment) & (moment < lives[1]) for moment in moments)
        return np.transpose([earned(worlds[:, period, own]) for period, own in zip(periods, living, strict=True)])

    def rates_for(self, replicate: int, number: int, labels: np.ndarray | None) -> np.ndarray:
        """[period, item]"""
        return self._posteriors[number].draw(replicate % self.worlds, labels)

    def multipliers(self, replicate: int, factor: float) -> np.ndarray:
        """A contextual model knows nothing of time, so items rise and fall as they do for the other cells."""
        rates, periods = self.rates_for(replicate, 0, None), self._found.periods
        shown = self.production.whole.exposure + 1e-12 * np.diff(periods.edges)[:, None]
        return factor * rates / np.maximum(np.average(rates / periods.levels[:, None], 0, shown), 1e-12)

    def segment_rates(
        self, replicate: int, segment_of: np.ndarray, drawn: np.ndarray | None, labels: np.ndarray | None
    ) -> np.ndarray:
        (window,), posterior, world = self.windows, self._posteriors[0], replicate % self.worlds
        # Segments that were searched for are judged by the rows that the search did not see.
        counts = window.evidence(segment_of, int(segment_of.max()) + 1, 1 if drawn is None else drawn[:, 1] > 0)
        shares, rng = (
            np.bincount(segment_of) / len(segment_of),
            np.random.default_rng([self.seed, SEGMENTING, world + 1, 2]),
        )
        ratios = posterior.by_segment(posterior.draw(world, labels), counts, shares, rng)
        return np.minimum(ratios[:, None] * self.rates_for(replicate, 0, labels), 1).astype(np.float32)

    def play_started(
        self, simulator: Simulator, rates: np.ndarray, stretches: np.ndarray, number: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if (lives := self._lives[number]) is not None:
            simulator.set_lives(*np.rint(lives * stretches.sum()).astype(np.int64))
        cuts = np.searchsorted(self.stops, self._periods[number][1:-1] * self.rounds + 1e-6, "right")
        gains, picks = [], np.zeros((2, rates.shape[1]), np.int64)
        for own, period in zip(rates, np.split(stretches, cuts), strict=True):
            simulator.set_rates(np.array([own, own]))
            gains.append(simulator.advance(np.ascontiguousarray(period)))
            picks[1] += simulator.take_picks()
        return np.concatenate(gains), picks, np.array([0.0, 0.0, picks[1] @ self._unsupported[number]])

    def beside(self, replicate: int, labels: np.ndarray | None) -> dict[str, float]:
        """What the logger's own picks earn in the replicate's world."""
        if len(self.windows) > 1:
            return {"whole": 1.0, "today": 1.0}
        rates, production = self._posteriors[0].draw(replicate % self.worlds, labels), self.production
        return {name: float(np.sum(rates * getattr(production, name).exposure)) for name in ("whole", "today")}

    def influence(self, outcome: Outcome) -> np.ndarray:
        return np.zeros(1)  # the worlds differ by all that the log leaves open

    def rival(self, outcome: Outcome, is_today: bool) -> Rival:
        name = "today" if is_today and self.support.is_test else "whole"
        return self.paired(getattr(self.production, name), outcome.measures[name])

    def paired(self, own: Earnings, modelled: np.ndarray, mean: float | None = None) -> Rival:
        """Its mean, moved in each replicate as its `modelled` earnings are."""
        moves, unexplained = modelled / max(modelled.mean(), 1e-300) - 1, 0.0
        if self._is_weighted:  # the model knows its items less well than its own mean is known
            variance = own.variance / max(own.mean**2, 1e-300)
            moves *= min(variance / max(moves.var(), 1e-300), 1.0)
            unexplained = max(variance - moves.var(), 0.0)
        mean = own.mean if mean is None else mean
        if not self._is_weighted and mean:  # these few worlds are a little above or below it, and so is the cell
            unexplained = (modelled.mean() / mean - 1) ** 2
        mean *= self.units.scale
        return Rival(mean * (1 + moves), np.zeros(1), mean * (unexplained + moves.var() / self.worlds) ** 0.5)
