"""Thompson sampling without a draw for every arm, and without approximation.

Only the highest draw matters, and it nearly always exceeds a threshold that is learnt from recent winners. Draws and
the threshold are on the *depth* scale of `kernels.beta`, -ln(1 - rate). Arms with equal counts form a *group*.

1. An exponential envelope over each arm's tail gives the probability p that the arm is a candidate to exceed the
   threshold. The arm's *hazard* is -ln(1 - p).
2. Exponentially distributed jumps along the cumulative hazards find the candidates without visiting the other arms.
3. Rejection sampling turns each candidate into an exact draw, or discards it.
4. If no draw exceeds the threshold, every arm is drawn conditional on being below it.
"""

import math
from dataclasses import dataclass

from ..kernels import sum_tree
from ..kernels.beta import log_beta, log_rate, quantile, rough_tail, tail
from ..kernels.groups import any_member
from ..kernels.jit import outlined
from ..kernels.layout import NONE, Arms, Group, after_subtree, arm_at, candidate, group_in, group_of, node_at
from ..kernels.rng import Rng
from .compiled import State
from .priors import BetaPolicy

_ALWAYS = math.inf  # the hazard of a group so likely to pass the threshold that it is simply drawn
_ALWAYS_DRAWN_FROM = 0.5  # A group is always drawn if a member's probability of being a candidate is at least this.
# A propensity is sampled until its relative standard error is this small, within these limits on the number of draws.
_RELATIVE_ERROR = 0.1
_FEWEST_DRAWS = 24
_MOST_DRAWS = 4_000
_MOST_DIRECT_DRAWS = 8  # up to this many draws cost less than inverting the distribution of their maximum


@dataclass(frozen=True)
class Thompson(BetaPolicy):
    """Picks the arm with the highest draw from its posterior, Beta(alpha + s, beta + n - s).

    Thompson (1933), "On the likelihood that one unknown probability exceeds another".

    Args:
        alpha: The prior's clicks, 0.01 or more.
        beta: The prior's impressions without a click, 0.01 or more.
        half_life: The rounds in which the counts halve; by default they never do.

    Example:
        >>> from bandits import Bandit
        >>> bandit = Bandit(Thompson(alpha=1, beta=20), ["a", "b"], seed=0)
        >>> bandit.warm_start({"a": (1_000, 500)})
        >>> bandit.select()
        'a'
    """

    name = "thompson"
    exact_propensities = False

    _threshold = State()  # 0 until there has been a draw
    _log_rate = State()  # ln(rate) at the threshold
    _slope = State()  # the derivative of ln(rate) with respect to depth, at the threshold
    _lowest_winner = State()  # the lowest winning draw since the threshold last moved
    _work = State()  # the number of draws made since the threshold last moved

    def select(self, arms: Arms, rng: Rng) -> int:
        if arms._candidate_count:
            return self._best_candidate(arms, rng, NONE)[1]
        return any_member(arms, group_in(arms, self._winning_node(arms, rng)[1]), rng)

    def propensity(self, arms: Arms, arm: int, rng: Rng) -> float:
        if arms.eligible_count == 1:
            return 1.0
        if arms._candidate_count:
            return self._win_probability(arms, arm, rng)
        group = group_of(arms, arm)
        group._size -= 1  # This leaves the arm out of the draws.
        sum_tree.resize(arms, group)
        share = self._win_probability(arms, arm, rng)
        group._size += 1
        sum_tree.resize(arms, group)
        return share

    @outlined
    def _win_probability(self, arms: Arms, arm: int, rng: Rng) -> float:
        """Estimate the arm's probability of winning, E[P(its draw > M)], from samples of the others' highest draw M.

        This is the Rao-Blackwellised form of counting wins, so it needs far fewer samples and can be arbitrarily small.
        """
        a, b = self._posterior(group_of(arms, arm))
        log_norm = log_beta(a, b)
        draws = 0
        total = squares = 0.0
        while draws < _MOST_DRAWS:
            if arms._candidate_count:
                highest = self._best_candidate(arms, rng, arm)[0]
            else:
                highest = self._winning_node(arms, rng)[0]
            beyond = rough_tail(a, b, highest, log_norm)
            draws += 1
            total += beyond
            squares += beyond**2
            if draws >= _FEWEST_DRAWS and squares < total**2 * (1.0 / draws + _RELATIVE_ERROR**2):
                return total / draws
        # The samples may have missed the rare cases in which the arm wins, but its pick shows that it can win.
        return (total + 1.0 / arms.eligible_count) / draws

    @outlined
    def _best_candidate(self, arms: Arms, rng: Rng, left_out: int) -> tuple[float, int]:
        """Draw X from the posterior of each candidate except `left_out`, and return the highest -ln(1 - X) and its arm.

        -ln(1 - X) rises with X, so that arm is Thompson sampling's pick. The result is (-1, NONE)
        if there is no other candidate.
        """
        best, leader = -1.0, NONE
        for place in range(arms._candidate_count):
            arm = candidate(arms, place)
            if arm != left_out:
                counts = arm_at(arms, arm)
                draw = rng._beta_depth(self.alpha + counts.reward, self.beta + (counts.shown - counts.reward))
                if draw > best:
                    best, leader = draw, arm
        return best, leader

    def _refresh(self, arms: Arms, arm: int) -> None:
        counts = arm_at(arms, arm)
        sum_tree.refile(self, arms, arm, counts.shown, counts.reward)

    def _winning_node(self, arms: Arms, rng: Rng) -> tuple[float, int]:
        """Return the highest draw among all eligible arms, and the node of the group that drew it."""
        best, leader = self._draw_candidates(arms, rng)
        fell_short = best <= self._threshold or not self._threshold
        if fell_short:
            best, leader = self._draw_the_rest(arms, rng, best, leader)
        self._lowest_winner = min(self._lowest_winner, best) if self._lowest_winner else best
        if fell_short or self._work > 24.0 * arms._node_count + 60.0:
            self._move_threshold(arms)
        return best, leader

    @outlined
    def _move_threshold(self, arms: Arms) -> None:
        """Set the threshold to the lowest recent winning draw, and work out every group's hazard anew."""
        self._threshold, self._lowest_winner, self._work = self._lowest_winner, 0.0, 0.0
        if self._threshold < 1e-100:  # the slope would overflow
            self._threshold = 0.0
        else:
            self._log_rate, self._slope = log_rate(self._threshold), 1.0 / math.expm1(self._threshold)
        sum_tree.reweigh(self, arms)

    def _weight(self, arms: Arms, group: Group) -> float:
        """Return a member's hazard, -ln P(it is not a candidate), and cache the decay rate of the group's envelope."""
        if not self._threshold:
            return 0.0
        a, b = self._posterior(group)
        rise = max(a - 1.0, 0.0) * self._slope
        group._cached = decay = b - rise
        if a == 1.0:
            probability = math.exp(-b * self._threshold)
        elif decay <= 0.0 or decay**2 < 0.5 * rise * (1.0 + self._slope):
            return _ALWAYS  # near or below the mode, where the envelope is poor
        else:
            probability = math.exp((a - 1.0) * self._log_rate - b * self._threshold - log_beta(a, b)) / decay
        return -math.log1p(-probability) if probability < _ALWAYS_DRAWN_FROM else _ALWAYS

    def _draw_candidates(self, arms: Arms, rng: Rng) -> tuple[float, int]:
        """Return the highest draw among the arms that pass the threshold or are always drawn, and its node."""
        best, leader = 0.0, 1
        jump = rng.exponential()
        node = 1
        while True:
            if node <= arms._node_count:
                record = node_at(arms, node)
                if jump < record.total:
                    if jump < record.value:
                        draw, jump = self._draw_group(group_in(arms, node), rng, jump, best)
                        if draw > best:
                            best, leader = draw, node
                    else:
                        jump -= record.value
                    node *= 2
                    continue
                jump -= record.total
            node = after_subtree(node)
            if node == 1:
                return best, leader

    def _draw_group(self, group: Group, rng: Rng, jump: float, best: float) -> tuple[float, float]:
        """Return the higher of `best` and the group's candidate draws, and what is left of the jump after the group."""
        hazard = group._score
        if hazard == _ALWAYS:
            self._work += min(group._size, _MOST_DIRECT_DRAWS)
            return self._maximum(group, rng, math.inf, best), jump
        members = group._size
        while jump < members * hazard:
            self._work += 1.0
            members -= 1 if members == 1 else min(int(jump / hazard) + 1, members)
            beyond = rng.exponential() / group._cached
            # A candidate that cannot beat `best` skips the rejection test.
            if self._threshold + beyond > best and self._accepts(group, rng, beyond):
                best = self._threshold + beyond
            jump = rng.exponential()
        return best, jump - members * hazard

    def _accepts(self, group: Group, rng: Rng, beyond: float) -> bool:
        """Return whether rejection sampling accepts a draw from the envelope this far beyond the threshold."""
        power = group.reward + (self.alpha - 1.0)  # the exponent of the rate in the Beta density
        if not power:
            return True
        envelope = self._log_rate + (self._slope * beyond if power > 0.0 else 0.0)
        return rng.exponential() > power * (envelope - log_rate(self._threshold + beyond))

    @outlined
    def _draw_the_rest(self, arms: Arms, rng: Rng, best: float, leader: int) -> tuple[float, int]:
        """Draw every arm conditional on being below the threshold, and return the highest draw and its node."""
        ceiling = self._threshold if self._threshold else math.inf
        for node in range(1, arms._node_count + 1):
            group = group_in(arms, node)
            if group._score != _ALWAYS:
                draw = self._maximum(group, rng, ceiling, best)
                if draw > best:
                    best, leader = draw, node
        return best, leader

    @outlined
    def _maximum(self, group: Group, rng: Rng, ceiling: float, best: float) -> float:
        """Return the higher of `best` and the members' draws, given that none of them passed `ceiling`."""
        a, b = self._posterior(group)
        if group._size <= _MOST_DIRECT_DRAWS:
            draws_left = group._size
            while draws_left:
                draw = rng._beta_depth(a, b)
                if draw <= ceiling:
                    best = max(best, draw)
                    draws_left -= 1
            return best
        beyond = -math.expm1(math.log1p(-tail(a, b, ceiling)) - rng.exponential() / group._size)
        return best if beyond >= tail(a, b, best) else max(best, quantile(a, b, beyond))
