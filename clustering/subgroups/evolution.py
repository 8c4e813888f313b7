"""Searches for subgroup rules with NMEEF-SD, a multi-objective genetic algorithm that favours short rules."""

from collections.abc import Sequence

import moocore
import numpy as np

from .measures import ROWS_PER_WORD, Genes, Rows

# These three settings are those of Carmona et al.
POPULATION = 50  # Each generation has this many rules.
CROSSOVER = 0.6  # This is the probability that a child mixes the genes of two parents.
MUTATION = 0.1  # This is the probability that one of a child's conditions mutates.
_SHORT_SHARE = 0.75  # This share of the first generation are short rules.
_SHORT_LENGTH = 3  # A short rule has at most this many conditions.
_PATIENCE = 0.05  # The search restarts after this share of its evaluations brings no new rule to the Pareto front.


class Evolution:
    """One run of NMEEF-SD (Carmona, González, del Jesus and Herrera), which evolves rules on several objectives.

    It is NSGA-II (Deb et al., 2002). Each generation breeds children by tournament selection, two-point crossover and
    mutation, and the best of the parents and children survive, by Pareto rank and then by crowding distance. The first
    generation and the mutations favour short rules. When the Pareto front stalls, the rules outside it are replaced by
    rules that cover positive rows which it misses.

    A population is an integer array of shape (rules, variables), in which each row holds one rule's `Genes`.

    Attributes:
        archive: The values of the objectives for every rule that has been evaluated.
    """

    def __init__(self, rows: Rows, objectives: Sequence[str], rng: np.random.Generator) -> None:
        """Prepare a search for the rules that maximise the measures named in `objectives` on these `rows`."""
        self._rows = rows
        self._objectives = objectives
        self._rng = rng
        self._condition_counts = np.array([len(conditions) for conditions in rows.conditions])
        self._variable_count = len(rows.conditions)
        self.archive: dict[Genes, list[float]] = {}

    def run(self, evaluations: int) -> list[Genes]:
        """Evolve until about `evaluations` rules have been bred, and return the last generation's Pareto front."""
        population, ranks = self._survivors(self._first_generation())
        known_front: set[Genes] = set()
        last_progress = 0
        for evaluated in range(POPULATION, evaluations, POPULATION):
            front = population[ranks == 0]
            front_rules = set(_as_genes(front))
            if not known_front.issuperset(front_rules):
                known_front = front_rules
                last_progress = evaluated
            if evaluated - last_progress >= _PATIENCE * evaluations:
                pool = [front, self._from_uncovered(front)]
                last_progress = evaluated
            else:
                pool = [population, self._offspring(population)]
            population, ranks = self._survivors(np.concatenate(pool))
        return _as_genes(population[ranks == 0])

    def _survivors(self, pool: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the next generation, which is the best distinct rules in the `pool`, and each one's Pareto rank.

        The rules are sorted by rank, where 0 is the Pareto front, and then by falling crowding distance. Of rules
        with equal scores only the shortest keeps its rank, and the others get ranks behind all fronts.
        """
        rules = [genes for genes in dict.fromkeys(_as_genes(pool)) if any(genes)]
        for genes in rules:
            if genes not in self.archive:
                self.archive[genes] = self._rows.measure(genes, self._objectives)
        scores = np.array([self.archive[genes] for genes in rules])
        ranks = moocore.pareto_rank(-scores)
        ranks -= ranks.min()
        # Rules with equal scores mostly cover the same rows, so all but the shortest are ranked behind all others.
        lengths = np.count_nonzero(rules, axis=1)
        by_score = np.lexsort([lengths, *scores.T])
        equals_previous = (np.diff(scores[by_score], axis=0) == 0).all(axis=1)
        ranks[by_score[1:][equals_previous]] += len(rules)
        kept = np.lexsort([-_crowding(scores, ranks), ranks])[:POPULATION]
        return np.array(rules)[kept], ranks[kept]

    def _random_genes(self, count: int) -> np.ndarray:
        """Return `count` rules that each put a random condition on every variable, shape (count, variables)."""
        return self._rng.integers(1, self._condition_counts + 1, (count, self._variable_count))

    def _some_variables(self, max_lengths: np.ndarray) -> np.ndarray:
        """Return a mask of shape (rules, variables) whose row i selects from 1 to `max_lengths[i]` random variables."""
        permutations = self._rng.random((len(max_lengths), self._variable_count)).argsort(axis=1)
        lengths = self._rng.integers(1, max_lengths + 1)
        return permutations < lengths[:, None]

    def _first_generation(self) -> np.ndarray:
        """Return a population of random rules, most of which are short, shape (rules, variables)."""
        is_short = np.arange(POPULATION) < _SHORT_SHARE * POPULATION
        max_lengths = np.where(is_short, _SHORT_LENGTH, self._variable_count)
        genes = self._random_genes(POPULATION)
        return np.where(self._some_variables(max_lengths), genes, 0)

    def _offspring(self, population: np.ndarray) -> np.ndarray:
        """Return children bred from a `population`, sorted best first, by tournaments, crossover and mutation."""
        rng = self._rng
        # The population is sorted, so the lower index wins a binary tournament.
        contestants = rng.integers(len(population), size=(2, 2, POPULATION))
        mothers, fathers = population[contestants.min(axis=0)]

        cuts = rng.integers(self._variable_count + 1, size=(2, POPULATION, 1))
        first_cut, second_cut = np.sort(cuts, axis=0)
        variables = np.arange(self._variable_count)
        is_between_cuts = (first_cut <= variables) & (variables < second_cut)
        is_crossed = rng.random((POPULATION, 1)) < CROSSOVER
        children = np.where(is_between_cuts & is_crossed, fathers, mothers)

        # Unused variables mutate less often. In a wide table, adding a tenth of them would ruin every rule.
        mutation_rates = np.where(children > 0, MUTATION, min(MUTATION, 1 / self._variable_count))
        is_mutated = rng.random(children.shape) < mutation_rates
        # Half of the mutations set a random condition, and the others drop the condition.
        random_genes = self._random_genes(POPULATION)
        sets_condition = rng.integers(2, size=children.shape)
        mutations = np.where(sets_condition, random_genes, 0)
        return np.where(is_mutated, mutations, children)

    def _from_uncovered(self, front: np.ndarray) -> np.ndarray:
        """Return new short rules, each built to cover a positive row that the narrowest rules of the `front` miss."""
        rows = self._rows
        uncovered = rows.positive_bits.copy()
        narrowest_first = sorted(map(rows.cover, front.tolist()), key=rows.tally)
        for covered in narrowest_first:
            remaining = uncovered & ~covered
            if not remaining.any():
                break
            uncovered = remaining
        examples = self._rng.choice(np.flatnonzero(rows.unpack(uncovered)), POPULATION)
        example_words = examples // ROWS_PER_WORD
        example_bits = (examples % ROWS_PER_WORD).astype(np.uint64)

        # For each variable, every rule takes a random one of the conditions that its example row meets.
        genes = np.zeros((POPULATION, self._variable_count), int)
        for variable, bits in enumerate(rows.bits):
            is_met = (bits[1:, example_words] >> example_bits) & np.uint64(1)  # The shape is (conditions, examples).
            chosen = (is_met * self._rng.random(is_met.shape)).argmax(axis=0)
            genes[:, variable] = np.where(is_met.any(axis=0), chosen + 1, 0)
        is_used = self._some_variables(np.full(POPULATION, _SHORT_LENGTH))
        return np.concatenate([np.where(is_used, genes, 0), front[:1]])


def _as_genes(population: np.ndarray) -> list[Genes]:
    """Return each rule of a `population`, shape (rules, variables), as a tuple that can be hashed."""
    return [tuple(genes) for genes in population.tolist()]


def _crowding(scores: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Return each rule's NSGA-II crowding distance, from `scores` of shape (rules, objectives) and Pareto `ranks`.

    It is the gap between the rule's two neighbours of the same rank, as a share of the objective's range, summed over
    the objectives. A rule at either end of its rank gets infinity.
    """
    distances = np.zeros(len(scores))
    for values in scores.T:
        order = np.lexsort([values, ranks])
        previous = order[:-2]
        following = order[2:]
        is_interior = ranks[following] == ranks[previous]
        value_range = np.ptp(values) or 1
        gaps = np.full(len(order), np.inf)
        gaps[1:-1] = np.where(is_interior, (values[following] - values[previous]) / value_range, np.inf)
        distances[order] += gaps
    return distances
