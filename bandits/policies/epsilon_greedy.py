from dataclasses import dataclass

from ..core import ranking
from ..core.compiling import inlined
from ..core.draws import uniform
from ..core.layout import NONE, Group, Node, Rng, arm_at, group_at, is_barred
from ..core.picking import any_arm
from ..policy import CountingPolicy


@dataclass(frozen=True)
class EpsilonGreedy(CountingPolicy):
    """Any arm with probability `epsilon`; otherwise the best mean so far, an untried arm's being 0."""

    name = "epsilon-greedy"
    epsilon: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("epsilon", lambda value: 0 <= value <= 1, "between 0 and 1")

    @staticmethod
    def select_kernel(node: Node, rng: Rng) -> int:
        return any_arm(node, rng) if uniform(rng) < node.parameter else ranking.top(node, rng)

    @staticmethod
    def chance_kernel(node: Node, rng: Rng, arm: int) -> float:
        group = group_at(node, arm_at(node, arm).group)
        greedy = (1.0 - node.parameter) / group.size if group.seat == 1 else 0.0
        return greedy + node.parameter / (node.size - node.barred_count)

    @staticmethod
    def update_kernel(node: Node, arm: int, shown: float, reward: float) -> None:
        # Keyed by the mean alone, so that 1 of 2 and 2 of 4 tie.
        record = arm_at(node, arm)
        mean = record.reward / record.shown if record.shown else 0.0
        if record.group == NONE or group_at(node, record.group).reward != mean or is_barred(node, arm):
            ranking.refile(node, arm, 1.0, mean, 0, _bracket)


@inlined
def _bracket(node: Node, group: Group) -> tuple[float, float]:
    return group.reward, group.reward
