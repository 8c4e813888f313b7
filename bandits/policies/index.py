"""Defines the base class of policies that give each arm a score, its *index*, and pick the highest."""

import math
from dataclasses import dataclass

from ..kernels import heap
from ..kernels.layout import Arms, Group, arm_at
from ..kernels.rng import Rng
from .compiled import CountingPolicy, State


@dataclass(frozen=True)
class IndexPolicy(CountingPolicy):
    """The base class of policies that pick the arm with the highest score, or index. Write the formula as `index`.

    The engine finds the highest index without computing it for every arm. It breaks ties uniformly, and provides the
    propensities.

    Args:
        half_life: The number of rounds after which past counts have half their weight. By default they never decay.

    Example:
        >>> import math
        >>> from bandits import Bandit
        >>> class Cautious(IndexPolicy):
        ...     def index(self, arm, level):
        ...         return (arm.reward + math.sqrt(level)) / (arm.shown + 10)
        >>> bandit = Bandit(Cautious(), range(1_000))
        >>> bandit.warm_start({7: (100, 60)})
        >>> bandit.select()
        7
    """

    counts_pending = True
    _depends = CountingPolicy._depends | {"_bracket": ("index", "level")}

    _lookahead = State()  # The heap's bounds are computed to hold for this many rounds.
    _work = State()  # This many exact indexes have been computed since the bounds were renewed.
    _first_level = State()  # This was the level when the bounds were renewed.
    _last_level = State()  # This will be the level when they expire.
    _arms_then = State()  # This was the number of arms when they were renewed.

    def index(self, arm: Group, level: float) -> float:
        """Return the `arm`'s score, from its counts and the `level`, which is by default ln(total impressions).

        The score must not fall as the level rises.
        """
        raise NotImplementedError

    def level(self, total: float, count: int) -> float:
        """Return the term of the index that all arms share, from the `total` impressions and the `count` of arms.

        By default it is ln(total). It must not fall as the total rises.
        """
        return math.log(max(total, 1.0))

    def tag(self, arm: int) -> float:
        """Return one further number about the `arm` that its index depends on, which `index` then gets as `arm.tag`.

        It usually comes from an `ArmState` that `update` maintains.
        """
        return 0.0

    def select(self, arms: Arms, rng: Rng) -> int:
        """Return the eligible one of the `arms` that has the highest index. Ties are broken at random with `rng`."""
        return self._highest(arms, rng)

    def propensity(self, arms: Arms, arm: int, rng: Rng) -> float:
        """Return the probability of the `arm` just picked: 1 over the number of `arms` that tied. `rng` is not used."""
        return 1.0 / arms._ties

    def _highest(self, arms: Arms, rng: Rng) -> int:
        """Return an arm with the highest index, after renewing the heap's bounds if they are expired or too loose."""
        expired = arms.total >= arms._valid_until
        if expired or self._work > arms._node_count + 8 or self._arms_then != arms.count:
            # Look further ahead if the bounds lasted, and less far if they were too loose to rule much out.
            further = min(2.0 * self._lookahead + 1.0, 0.5 * arms.total + 2.0)
            self._lookahead, self._work = further if expired else 0.5 * self._lookahead, 0.0
            arms._valid_until, self._arms_then = arms.total + self._lookahead + 1.0, arms.count
            self._first_level = self.level(arms.total, arms.count)
            self._last_level = self.level(arms._valid_until, arms.count)
            heap.rebracket(self, arms)
        return heap.highest(self, arms, rng)

    def _index_now(self, arms: Arms, group: Group) -> float:
        """Return the exact index of the `group`'s arms in this round, and count the evaluation in `_work`."""
        self._work += 1.0
        return self.index(group, self.level(arms.total, arms.count))

    def _refresh(self, arms: Arms, arm: int) -> None:
        """Move the `arm` to the heap's group of arms with the same counts and the same tag."""
        counts = arm_at(arms, arm)
        heap.refile(self, arms, arm, counts.shown, counts.reward, self.tag(arm))

    def _bracket(self, arms: Arms, group: Group) -> tuple[float, float]:
        """Return a lower and an upper bound on the `group`'s index, valid until the heap's bounds are next renewed.

        They are its index at the first and at the last level of that period.
        """
        if not arms._valid_until:  # The levels are not known until the next pick.
            return 0.0, 0.0
        floor, bound = self.index(group, self._first_level), self.index(group, self._last_level)
        if not floor <= bound:
            arms._valid_until = 0.0
            raise ArithmeticError(
                "an index must be a number, also for an untried arm, and must not fall as rounds pass"
            )
        return floor, bound
