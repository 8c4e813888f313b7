"""Runs the search for subgroups, and keeps a short list of distinct rules that also hold on held-out rows."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy.stats import hypergeom

from tlbandit.errors import InputError

from .conditions import Condition, Variable, conditions_for
from .evolution import Evolution
from .measures import MEASURES, Genes, Rows, count

_SEARCH_SHARE = 0.6  # By default the search sees this share of the rows, and the rest are held out.
_ALPHA = 0.01  # This is the significance level of all the tests on held-out rows together.
_CONFIDENCE_MARGIN = 0.1  # By default, confidence must beat the base rate by this share of min(rate, 1 - rate).
_RULES_CONSIDERED = 2_000  # Only this many of the best rules that the search tried can become candidates.
_CANDIDATES_PER_SOURCE = 15  # Each of the three sources of candidates gives at most this many.
_MAX_OVERLAP = 0.6  # Two rules are near duplicates if the Jaccard similarity of their rows is above this.
_CONDITION_Z = 2.5  # Each condition must raise its rule's positive rate by this many standard errors.
_NEW_RULE_Z = 3.5  # A further rule must stand out by this many among the rows that better rules do not cover.
_MIN_IMPROVEMENT = 1e-6  # Hill climbing ignores smaller gains, which are rounding errors.
_TOLERANCE = 1e-9  # A rounding error must not pass for a difference where the standard error is 0.


@dataclass(frozen=True)
class Subgroup:
    """A discovered rule and its quality. Measures are over all rows, unless their name says that they are held out.

    Attributes:
        conditions: The conditions that a row must all meet to be covered.
        rows: The number of covered rows.
        confidence: The share of the covered rows that have the target value, weighted by fuzzy membership.
        sensitivity: The share of the rows with the target value that are covered.
        unusualness: The share of the rows that are covered, times the excess of `rate` over the rate in all rows.
        significance: The likelihood ratio statistic of the covered rows' classes against those of all rows.
        rate: The share of the covered rows that have the target value.
        held_out_rate: That share among the covered rows that the search did not see.
        held_out_p: The p-value of a one-sided Fisher's exact test on the rows that the search did not see.
    """

    conditions: list[Condition]
    rows: int
    confidence: float
    sensitivity: float
    unusualness: float
    significance: float
    rate: float
    held_out_rate: float
    held_out_p: float

    @property
    def rule(self) -> str:
        """Return the subgroup's conditions as text, such as "age > 30 AND device = phone"."""
        return " AND ".join(condition.text for condition in self.conditions)


def discover(
    variables: Sequence[Variable],
    target: np.ndarray,
    value: int = 1,
    *,
    objectives: Sequence[str] = ("sensitivity", "unusualness"),
    min_confidence: float | None = None,
    labels: Sequence[int] = (3, 5),
    even_labels: bool = False,
    evaluations: int = 10_000,
    top: int = 10,
    seed: int = 0,
    held_out: np.ndarray | None = None,
    searches: int = 1,
) -> list[Subgroup]:
    """Return the subgroups of rows in which `target == value` is unusually common, best first.

    NMEEF-SD searches part of the rows. A rule is returned only if it passes Fisher's exact test on the other rows, with
    a Bonferroni correction, and does not repeat a better rule.

    Args:
        variables: The columns that rules may use.
        target: Each row's class, shape (rows,).
        value: The class that the rules predict.
        objectives: Two or more of `MEASURES` to maximise. The result is sorted by unusualness if that is among them,
            and otherwise by the last one.
        min_confidence: The least fuzzy confidence of a returned rule. By default it is a little above the base rate.
        labels: The sizes of the fuzzy partitions of each numeric variable.
        even_labels: Whether to space the fuzzy labels evenly, instead of at quantiles.
        evaluations: The number of rules that the search breeds.
        top: The most subgroups to return.
        seed: The same seed gives the same subgroups.
        held_out: A mask of the rows that the search must not see. By default it is a random 40% of the positive rows
            and of the others.
        searches: The number of calls like this one among which the significance level is divided.
    """
    are_distinct = len(set(objectives)) == len(objectives)
    if len(objectives) < 2 or not are_distinct or not set(objectives) <= set(MEASURES):
        raise InputError(f"the objectives must be two or more of {', '.join(MEASURES)}")
    rng = np.random.default_rng(seed)
    if held_out is None:
        held_out = _hold_out(target == value, rng)

    usable_variables = []
    conditions = []
    for variable in variables:
        if variable_conditions := conditions_for(variable, labels, even_labels):
            usable_variables.append(variable)
            conditions.append(variable_conditions)
    if not usable_variables or any(len(set(target[part] == value)) < 2 for part in (held_out, ~held_out)):
        return []

    def rows_in(mask: np.ndarray) -> Rows:
        return Rows([variable.at(mask) for variable in usable_variables], conditions, target[mask], value)

    search_rows = rows_in(~held_out)
    test_rows = rows_in(held_out)
    all_rows = rows_in(np.ones(len(target), bool))
    if min_confidence is None:
        base_rate = all_rows.positives / all_rows.size
        min_confidence = base_rate + _CONFIDENCE_MARGIN * min(base_rate, 1 - base_rate)
    sort_by = "unusualness" if "unusualness" in objectives else objectives[-1]

    candidates = _search(search_rows, objectives, sort_by, evaluations, top, rng)
    p_values = {genes: _p_value(test_rows, genes) for genes in candidates}
    significant = [genes for genes in candidates if p_values[genes] <= _ALPHA / searches / len(candidates)]
    measures = {genes: dict(zip(MEASURES, all_rows.measure(genes, MEASURES), strict=True)) for genes in significant}
    confirmed = [genes for genes in significant if measures[genes]["confidence"] >= min_confidence]
    confirmed.sort(key=lambda genes: -measures[genes][sort_by])

    subgroups = []
    for genes in islice(_distinct(all_rows, confirmed), top):
        covered, positives = all_rows.tally(all_rows.cover(genes))
        test_covered, test_positives = test_rows.tally(test_rows.cover(genes))
        subgroup = Subgroup(
            conditions=[conditions[variable][gene - 1] for variable, gene in enumerate(genes) if gene],
            rows=covered,
            rate=positives / covered,
            held_out_rate=test_positives / test_covered,
            held_out_p=p_values[genes],
            **measures[genes],
        )
        subgroups.append(subgroup)
    return subgroups


def _search(
    rows: Rows, objectives: Sequence[str], sort_by: str, evaluations: int, top: int, rng: np.random.Generator
) -> list[Genes]:
    """Run NMEEF-SD on the `rows`, and return the candidate rules that are worth testing on held-out rows.

    They come from three sources: the final Pareto front, the best rules tried by the objective `sort_by`, and the best
    that differ from one another. The `top` best of the last kind are first improved by hill climbing.
    """
    evolution = Evolution(rows, objectives, rng)
    front = evolution.run(evaluations)
    archive = evolution.archive
    objective = objectives.index(sort_by)

    def without_padded(rules: Iterable[Genes]) -> Iterator[Genes]:
        """Yield those of the `rules` in which every condition clearly raises the positive rate."""
        return (genes for genes in rules if _every_condition_counts(rows, genes))

    def best_tried() -> Iterator[Genes]:
        """Yield the best rules tried so far that have no needless condition. Of two equals, the shorter is first."""
        ranked = sorted(archive, key=lambda genes: (-archive[genes][objective], np.count_nonzero(genes)))
        return without_padded(ranked[:_RULES_CONSIDERED])

    # The front is mostly one subgroup at several widths. Other subgroups appear among the rules that were tried, but
    # only in rough form, since the search moved on from them. So those are refined, and added to the archive.
    rough_rules = list(islice(_distinct(rows, best_tried()), top))
    for rough_rule in rough_rules:
        for genes in _climb(rows, rough_rule):
            archive[genes] = rows.measure(genes, objectives)
    sources = [without_padded(front), best_tried(), _distinct(rows, best_tried())]
    return list(dict.fromkeys(genes for source in sources for genes in islice(source, _CANDIDATES_PER_SOURCE)))


def _with_gene(genes: Genes, variable: int, gene: int) -> Genes:
    """Return a copy of a rule with a new `gene` for one `variable`. A gene of 0 drops that variable's condition."""
    return (*genes[:variable], gene, *genes[variable + 1 :])


def _climb(rows: Rows, genes: Genes) -> Iterator[Genes]:
    """Improve a rule by hill climbing, and yield it after each step. A step changes one gene to raise unusualness."""
    base_rate = rows.positives / rows.size
    # A rule's excess is its covered positives minus those expected at the base rate. It is unusualness times the rows.
    best_excess = rows.measure(genes, ["unusualness"])[0] * rows.size
    while True:
        best_neighbour = None
        for variable, bits_by_gene in enumerate(rows.bits):
            covered_by_gene = bits_by_gene & rows.cover(_with_gene(genes, variable, 0))
            sizes = np.bitwise_count(covered_by_gene).sum(axis=1)
            positives = np.bitwise_count(covered_by_gene & rows.positive_bits).sum(axis=1)
            excess = positives - base_rate * sizes
            if excess.max() > best_excess + _MIN_IMPROVEMENT:
                best_excess = excess.max()
                best_neighbour = _with_gene(genes, variable, int(excess.argmax()))
        if best_neighbour is None or not any(best_neighbour):
            return
        genes = best_neighbour
        yield genes


def _hold_out(is_positive: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a random mask of the rows to hide from the search, with the same share of positive and negative rows."""
    held_out = np.zeros(len(is_positive), bool)
    for rows in (np.flatnonzero(is_positive), np.flatnonzero(~is_positive)):
        search_count = round(_SEARCH_SHARE * len(rows))
        held_out[rng.permutation(rows)[search_count:]] = True
    return held_out


def _p_value(rows: Rows, genes: Genes) -> float:
    """Return the p-value of a one-sided Fisher's exact test that rows covered by the rule are more often positive."""
    covered, positives = rows.tally(rows.cover(genes))
    return float(hypergeom.sf(positives - 1, rows.size, rows.positives, covered))


def _stands_out(rows: Rows, part: np.ndarray, among: np.ndarray, z: float) -> bool:
    """Return whether, within the rows `among`, those in `part` have a positive rate `z` standard errors above the rest.

    Both sets of rows are bitsets. This is a one-sided z-test of two proportions, with a pooled variance.
    """
    size, positives = rows.tally(part & among)
    total_size, total_positives = rows.tally(among)
    rate = total_positives / max(total_size, 1)
    excess = positives - size * rate
    variance = size * (total_size - size) / max(total_size, 1) * rate * (1 - rate)
    return excess > z * math.sqrt(variance) + _TOLERANCE


def _every_condition_counts(rows: Rows, genes: Genes) -> bool:
    """Return whether each condition of a rule clearly raises the positive rate above that of the rule without it."""
    covered = rows.cover(genes)
    wider_rules = (_with_gene(genes, variable, 0) for variable, gene in enumerate(genes) if gene)
    return all(_stands_out(rows, covered, rows.cover(wider), _CONDITION_Z) for wider in wider_rules)


def _distinct(rows: Rows, ranked: Iterable[Genes]) -> Iterator[Genes]:
    """Yield the `ranked` rules, best first, but skip each one that adds nothing to those already yielded.

    A rule is skipped if it covers nearly the same rows as one of them, or if its positive rate does not stand out
    among the rows that none of them covers.
    """
    kept: list[np.ndarray] = []
    uncovered = rows.all_bits
    for genes in ranked:
        covered = rows.cover(genes)
        if kept and not _stands_out(rows, covered, uncovered, _NEW_RULE_Z):
            continue
        if all(count(covered & other) <= _MAX_OVERLAP * count(covered | other) for other in kept):
            kept.append(covered)
            uncovered = uncovered & ~covered
            yield genes
