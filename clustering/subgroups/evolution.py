"""NMEEF-SD (Carmona, González, del Jesus and Herrera): NSGA-II over rules, biased toward short ones."""

from collections.abc import Sequence

import moocore
import numpy as np

from .measures import Genes, Rows

POPULATION, CROSSOVER, MUTATION = 50, 0.6, 0.1
_SHORT_SHARE, _SHORT = 0.75, 3
_PATIENCE = 0.05  # of the evaluations, without a new rule on the front


class Evolution:
    def __init__(self, rows: Rows, objectives: Sequence[str], rng: np.random.Generator) -> None:
        self._rows, self._objectives, self._rng = rows, objectives, rng
        self._choices = np.array([len(own) for own in rows.conditions])
        self.archive: dict[Genes, list[float]] = {}  # every rule that was tried

    def run(self, evaluations: int) -> list[Genes]:
        """The last front."""
        population, ranks = self._survivors(self._newcomers())
        front: set[Genes] = set()
        changed_at = 0
        for spent in range(POPULATION, evaluations, POPULATION):
            leaders = population[ranks == 0]
            if not front.issuperset(now := set(map(tuple, leaders.tolist()))):
                front, changed_at = now, spent
            if spent - changed_at >= _PATIENCE * evaluations:
                pool, changed_at = [leaders, self._from_uncovered(leaders)], spent
            else:
                pool = [population, self._offspring(population)]
            population, ranks = self._survivors(np.concatenate(pool))
        return list(map(tuple, population[ranks == 0].tolist()))

    def _survivors(self, pool: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Distinct rules by front and then by crowding distance, best first, and their fronts."""
        rules = [genes for genes in dict.fromkeys(map(tuple, pool.tolist())) if any(genes)]
        for genes in rules:
            if genes not in self.archive:
                self.archive[genes] = self._rows.measure(genes, self._objectives)
        scores = np.array([self.archive[genes] for genes in rules])
        lengths = np.count_nonzero(rules, axis=1)
        ranks = moocore.pareto_rank(-scores)
        ranks -= ranks.min()
        # Rules that score alike mostly cover the same rows; only the shortest keeps its place.
        order = np.lexsort([lengths, *scores.T])
        ranks[order[1:][(np.diff(scores[order], axis=0) == 0).all(axis=1)]] += len(rules)
        kept = np.lexsort([-_crowding(scores, ranks), ranks])[:POPULATION]
        return np.array(rules)[kept], ranks[kept]

    def _random_genes(self, count: int) -> np.ndarray:
        return self._rng.integers(1, self._choices + 1, (count, len(self._choices)))

    def _some_variables(self, most: np.ndarray) -> np.ndarray:
        places = self._rng.random((len(most), len(self._choices))).argsort(axis=1)
        return places < self._rng.integers(1, most + 1)[:, None]

    def _newcomers(self) -> np.ndarray:
        short = np.arange(POPULATION) < _SHORT_SHARE * POPULATION
        return self._random_genes(POPULATION) * self._some_variables(np.where(short, _SHORT, len(self._choices)))

    def _offspring(self, population: np.ndarray) -> np.ndarray:
        rng, width = self._rng, len(self._choices)
        # The population is sorted, so the lower number wins a binary tournament.
        mothers, fathers = population[rng.integers(len(population), size=(2, 2, POPULATION)).min(axis=0)]
        cuts = np.sort(rng.integers(width + 1, size=(2, POPULATION, 1)), axis=0)
        crossed = (
            (cuts[0] <= np.arange(width)) & (np.arange(width) < cuts[1]) & (rng.random((POPULATION, 1)) < CROSSOVER)
        )
        children = np.where(crossed, fathers, mothers)
        # Half of the mutations drop a condition. In a wide table, a tenth of the genes would wreck every rule.
        mutated = rng.random(children.shape) < np.where(children > 0, MUTATION, min(MUTATION, 1 / width))
        return np.where(mutated, self._random_genes(POPULATION) * rng.integers(2, size=children.shape), children)

    def _from_uncovered(self, leaders: np.ndarray) -> np.ndarray:
        """Short rules that each cover a positive row that the front's most specific rules miss."""
        rows = self._rows
        missed = rows.positive_bits.copy()
        for covered in sorted(map(rows.cover, leaders.tolist()), key=rows.tally):
            if not (remaining := missed & ~covered).any():
                break
            missed = remaining
        examples = self._rng.choice(np.flatnonzero(rows.unpack(missed)), POPULATION)
        genes = np.zeros((POPULATION, len(self._choices)), int)
        for variable, bits in enumerate(rows.bits):
            holds = (bits[1:, examples // 64] >> (examples % 64).astype(np.uint64)) & np.uint64(1)
            genes[:, variable] = ((holds * self._rng.random(holds.shape)).argmax(axis=0) + 1) * holds.any(axis=0)
        return np.concatenate([genes * self._some_variables(np.full(POPULATION, _SHORT)), leaders[:1]])


def _crowding(scores: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    distances = np.zeros(len(scores))
    for values in scores.T:
        order = np.lexsort([values, ranks])
        inner = ranks[order[2:]] == ranks[order[:-2]]
        gaps = np.full(len(order), np.inf)
        gaps[1:-1] = np.where(inner, (values[order[2:]] - values[order[:-2]]) / (np.ptp(values) or 1), np.inf)
        distances[order] += gaps
    return distances
