"""The interface between a `Bandit` and the learner that runs its policy."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ..catalogue import Catalogue, CatalogueState
from ..features.values import Features
from ..policies.two_level import AnyPolicy
from ..request import Event, Page, Request, Visitor


class Belief(NamedTuple):
    """What a bandit believes about one item or cluster.

    Example:
        >>> from bandits import Bandit, Thompson
        >>> bandit = Bandit(Thompson(), ["a"])
        >>> bandit.warm_start({"a": (8, 2)})
        >>> bandit.beliefs()[0][:6]
        ('item', 'a', None, 8, 2.0, 0.3)
    """

    kind: str
    """Either `item` or `cluster`."""
    id: Hashable
    """The ID of the item or the cluster."""
    cluster: Hashable
    """The item's cluster, or None in a bandit without clusters."""
    shown: int
    """How often it was shown."""
    reward: float
    """Its total reward."""
    mean: float
    """Its expected reward for one impression."""
    low: float
    """The lower end of a 95% interval for the expected reward."""
    high: float
    """The upper end of that interval."""


@dataclass
class LearnerState:
    """A copy of everything that a learner knows."""

    policy: AnyPolicy
    catalogue: CatalogueState
    reward_scale: float | None
    values: dict[str, Any]  # values that JSON can hold
    arrays: dict[str, np.ndarray]
    ids: dict[str, list] = field(default_factory=dict)  # further lists of IDs, whose types must be kept
    objects: Any = None  # objects that only pickle can hold


class Learner(ABC):
    """Runs one policy over one catalogue: it picks items, learns from feedback, and says what it has learnt.

    It is called under its bandit's lock, with checked arguments. A call that raises has changed nothing.

    Attributes:
        reward_scale: The size of a large reward if rewards are amounts, or None if they are from 0 to 1.
        half_life: The number of impressions after which old data has half its weight, or 0 if nothing decays.
    """

    uses_context: ClassVar[bool] = False  # whether it picks by the visitor, the candidates' features and the history
    takes_late_rewards: ClassVar[bool] = True  # whether a reward may come apart from its impression

    policy: AnyPolicy
    catalogue: Catalogue
    reward_scale: float | None
    half_life: float

    @classmethod
    @abstractmethod
    def start(cls, policy: Any, catalogue: Catalogue, seed: int | None, reward_scale: float | None) -> Self:
        """Return a learner that knows nothing yet about the catalogue's items."""

    # Picking

    @abstractmethod
    def select(self, visitor: Visitor | None) -> Any:
        """Return one of all the items. The pick is pending until `update` reports it."""

    @abstractmethod
    def select_page(self, request: Request) -> list:
        """Return the items of a page. The picks are pending until `update` reports them."""

    @abstractmethod
    def decide(self, request: Request) -> Page:
        """Return a page with its propensities, and count each of its items as shown without a reward."""

    # Learning

    @abstractmethod
    def update(self, item: Hashable, position: int, reward: float, visitor: Visitor | None) -> None:
        """Learn from one impression of the item together with its reward."""

    @abstractmethod
    def learn(self, events: Sequence[Event]) -> None:
        """Learn from rewards that follow their impressions, and from what other workers have counted."""

    @abstractmethod
    def warm_start(self, items: list, counts: np.ndarray, evidence: np.ndarray, visitor: Visitor | None) -> None:
        """Add earlier `counts` to the items' reported totals, but train the policy on `evidence` instead.

        Both arrays hold (times shown, reward) for each of the `items`.
        """

    def context_of(self, item: Hashable, visitor: Visitor | None) -> bytes:
        """Return the context token of an impression that `decide` did not pick, so any worker can learn from it."""
        return b""

    # The catalogue

    @abstractmethod
    def put(self, item: Hashable, cluster: Hashable, features: Features) -> None:
        """Add an item, or give one that is on offer this cluster and these features while keeping its counts."""

    @abstractmethod
    def remove(self, item: Hashable) -> None:
        """Take an item off offer."""

    # Inspection. All of these but `counts` may change the learner, so they are called on a copy.

    @abstractmethod
    def counts(self, item: Hashable) -> tuple[float, float]:
        """Return the item's times shown and total reward, which never fade."""

    @abstractmethod
    def evidence(self) -> np.ndarray:
        """Return the (times shown, reward) that sum up the learner's belief about each item on offer.

        The shape is (items, 2). Another learner can take the result as the `evidence` of `warm_start`.
        """

    @abstractmethod
    def beliefs(self, visitor: Visitor | None) -> list[Belief]:
        """Return the expected reward and its interval for the clusters and then the items, each with the best first."""

    @abstractmethod
    def probabilities(self, k: int, among: np.ndarray | None, visitor: Visitor | None, draws: int) -> np.ndarray:
        """Return each item's share of each position on `draws` pages of `k` items, shape (k, items).

        `among` is a mask over the items on offer that marks the eligible ones.
        """

    # Saving and restoring

    @abstractmethod
    def reseed(self, seed: int | None) -> None:
        """Start a new stream of random numbers, which is unpredictable if the seed is None."""

    @abstractmethod
    def state(self) -> LearnerState:
        """Return a copy of everything that the learner knows, from which `from_state` can rebuild it."""

    @classmethod
    @abstractmethod
    def from_state(cls, state: LearnerState) -> Self:
        """Return a learner rebuilt from a saved `state`. Raise `ValueError` if the state is inconsistent."""
