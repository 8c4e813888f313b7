from dataclasses import dataclass

from ..policy import Policy
from .plain import PlainFactory, as_level


@dataclass(frozen=True)
class TwoLevel:
    """One bandit picks a cluster, that cluster's own bandit picks an item, and both learn the reward.

    Rodrigues (2017), the TL-Bandit.
    """

    cluster_policy: Policy | PlainFactory
    item_policy: Policy | PlainFactory

    def __post_init__(self) -> None:
        as_level(self.cluster_policy)
        as_level(self.item_policy)

    def __str__(self) -> str:
        return f"{as_level(self.cluster_policy)}/{as_level(self.item_policy)}"


AnyPolicy = Policy | TwoLevel | PlainFactory
