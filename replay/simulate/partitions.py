"""Ways to divide visitors into segments by rules on their attributes, so that each segment can have a bandit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bandits import Segment
from clustering.subgroups import Condition, Variable, discover
from clustering.subgroups.conditions import is_value

_MAX_VALUE_SEGMENTS = 20  # At most this many values of a column get a segment each.

# These are the settings of `by_taste`.
_MAX_RULES = 3
_MAX_ITEMS = 200  # Only this many of the most popular items are compared.
_MIN_VISITORS = 20
_MAX_VISITORS = 20_000  # Any more are sampled down to this number.
_TRAINING_SHARE = 0.6  # The other visitors are held out to confirm the rules.
_EVALUATIONS = 1_500  # Each search tries this many candidate rules.
_MIN_ATTRIBUTE_STD = 0.1  # This floor keeps standardisation from inflating a rare attribute or dividing by zero.
_MAX_UNUSUALNESS_RATIO = 3  # A rule is dropped if the best rule is more than this many times as unusual.


@dataclass(frozen=True)
class Partition:
    """A division of visitors into segments by an ordered list of rules, each a conjunction of conditions.

    A visitor belongs to the segment of the first rule that holds. One last segment takes those who match no rule.
    """

    rules: list[list[Condition]]

    def labels(self, variables: Sequence[Variable]) -> np.ndarray:
        """Return each visitor's segment number, shape (visitors,), given the visitors' attribute columns.

        The number is the index of the first rule that the visitor matches, or `len(rules)` if none matches.
        """
        by_name = {variable.name: variable for variable in variables}
        labels = np.full(len(variables[0].codes), len(self.rules), np.int8)
        # Going backwards lets an earlier rule overwrite a later one.
        for number, rule in reversed(list(enumerate(self.rules))):
            matches = np.all([condition.covers(by_name[condition.column]) for condition in rule], axis=0)
            labels[matches] = number
        return labels

    @property
    def segments(self) -> list[Segment]:
        """Return a named `bandits.Segment` for each rule, followed by a catch-all segment with no conditions."""
        segments = []
        for rule in self.rules:
            name = " AND ".join(condition.text for condition in rule)
            segments.append(Segment(name, [condition.as_dict() for condition in rule]))
        return [*segments, Segment("everyone else" if segments else "everyone", [])]


def by_column(variable: Variable) -> Partition:
    """Return a partition of visitors by one attribute, with a rule for each of its 20 commonest values.

    A numeric attribute with more than 20 distinct values is cut at its quartiles instead, highest range first.
    """
    counts = variable.counts
    if variable.numbers is None or len(counts) <= _MAX_VALUE_SEGMENTS:
        commonest = np.argsort(-counts, kind="stable")[:_MAX_VALUE_SEGMENTS]
        return Partition([[is_value(variable, code)] for code in commonest])
    name = variable.name
    quartiles = np.nanquantile(variable.numbers[variable.codes], [0.75, 0.5, 0.25], method="lower")
    cuts = np.unique(quartiles)[::-1].tolist()
    upper_rules = [[Condition(name, f"{name} > {cut:.6g}", above=cut)] for cut in cuts]
    # A condition's bounds are strict, so "at most x" is written as "below the next float after x".
    lowest = Condition(name, f"{name} <= {cuts[-1]:.6g}", below=float(np.nextafter(cuts[-1], np.inf)))
    return Partition([*upper_rules, [lowest]])


def by_taste(variables: Sequence[Variable], choices: sparse.csr_array, rng: np.random.Generator) -> Partition:
    """Return a partition whose rules, up to three, describe visitors who choose different items from the rest.

    Visitors are scored along the direction in item space in which choices covary most with the attributes. Subgroup
    discovery then describes the visitors at either end, and confirms its rules on held-out visitors who played no
    part in either step. The partition has no rules if the data is too small or no rule is confirmed.

    Args:
        variables: The attribute columns, each with one value per visitor.
        choices: The items that each visitor chose, shape (visitors, items).
        rng: The generator that samples and splits the visitors, and seeds the search.
    """
    with_choices = np.flatnonzero(np.diff(choices.indptr))
    sampled = rng.permutation(with_choices)[:_MAX_VISITORS]
    if len(sampled) < _MIN_VISITORS or choices.shape[1] < 2:
        return Partition([])
    held_out = np.arange(len(sampled)) >= _TRAINING_SHARE * len(sampled)
    variables = [variable.at(sampled) for variable in variables]
    scores = _preference_scores(variables, choices[sampled], ~held_out)
    sides = (scores > np.mean(scores[~held_out])).astype(int)
    seed = int(rng.integers(2**32))
    subgroups_by_side = [
        discover(
            variables,
            sides,
            side,
            objectives=("sensitivity", "unusualness"),
            evaluations=_EVALUATIONS,
            top=_MAX_RULES,
            seed=seed,
            held_out=held_out,
        )
        for side in (0, 1)
    ]
    # One side's rules are enough, because the catch-all segment takes the other side.
    best = max(subgroups_by_side, key=lambda groups: groups[0].unusualness if groups else 0.0)
    kept = [group for group in best if group.unusualness >= best[0].unusualness / _MAX_UNUSUALNESS_RATIO]
    return Partition([group.conditions for group in kept])


def _preference_scores(variables: Sequence[Variable], choices: sparse.csr_array, training: np.ndarray) -> np.ndarray:
    """Return a score for each visitor, shape (visitors,), on the axis of preference that attributes explain best.

    The score projects the visitor's residual choices onto the first right singular vector of the cross-covariance of
    attributes and residual choices. `choices` has shape (visitors, items). The axis is fitted only on the visitors in
    the boolean mask `training`.
    """
    popularity = choices[training].sum(axis=0)
    popular = np.argsort(-popularity, kind="stable")[:_MAX_ITEMS]
    observed = choices[:, popular].toarray()
    # Subtract what the visitor's activity alone predicts: clicking more of everything calls for no separate bandit.
    expected = np.outer(observed.sum(axis=1), popularity[popular] / popularity[popular].sum())
    residuals = observed - expected

    indicators = [rule[0].covers(variable) for variable in variables for rule in by_column(variable).rules]
    attributes = np.array(indicators, np.float32)[:, training]  # The shape is (indicators, training visitors).
    attributes -= attributes.mean(axis=1, keepdims=True)
    attributes /= np.maximum(attributes.std(axis=1, keepdims=True), _MIN_ATTRIBUTE_STD)

    _, _, item_directions = np.linalg.svd(attributes @ residuals[training], full_matrices=False)
    return residuals @ item_directions[0]
