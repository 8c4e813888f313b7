"""Credits reported rewards to the decisions that earned them."""

import math
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress

from tlbandit.errors import InputError, shortened

from .account import Account
from .decision_ids import KeyRing, UnknownKey, has_our_prefix
from .holdout import CONTROL_TAG
from .request import NO_PAGE, Event, Visitor
from .rewards import ROUNDING, ClickMemory, impressions_claimed, token_of
from .sharing.sharing import Sharing
from .storage.decisions import DecisionLog

_MOST_WAITING = 10_000


class Clicks:
    """Verifies each reported reward, drops repeats, logs the rest, and passes them to an account or to its store.

    An ID that `decide` issued proves its impression. Any other ID is the caller's own, and can only claim an impression
    that was counted by `update(item, 0)`. All methods are called under the bandit's lock.
    """

    def __init__(
        self, accounts: Sequence[Account], keys: KeyRing, sharing: Sharing, log: DecisionLog, claims: Iterable[str]
    ) -> None:
        self.memory = ClickMemory(claims)
        self._accounts_by_tag = {account.tag: account for account in reversed(accounts)}
        self._default_account = accounts[-1]
        self._keys = keys
        self._sharing = sharing
        self._log = log
        # This queue has the arguments of `credit` for rewards whose IDs use a key that a later sync may bring.
        self._waiting: deque[tuple] = deque(maxlen=_MOST_WAITING)

    def credit(
        self, decision_id: str, item: Hashable, reward: float, visitor: Visitor | None, account: Account | None
    ) -> bool:
        """Credit a reward and return True, or return False if it is a repeat or cannot be verified before a sync.

        Raise `InputError` if the ID is not genuine, or if the item has no impression for the reward to belong to.
        `account` is the visitor's, or None if the bandit has segments and the caller gave no visitor.
        """
        item = self._default_account.catalogue.as_listed(item)
        token = token_of(decision_id, item)
        remembered = self.memory.get(token)
        if remembered is not None and reward <= remembered:
            return False
        is_issued = has_our_prefix(decision_id)
        if is_issued:
            try:
                segment_tag, decided_at, position, context = self._keys.verify(decision_id, item)
            except UnknownKey:
                if not self._sharing.links:
                    raise
                self._waiting.append((decision_id, item, reward, visitor, account))
                return False
            if segment_tag == CONTROL_TAG:  # A held-out decision and its reward are logged but not learnt.
                self._record(decision_id, item, reward, token, self._default_account)
                return True
            # After a redeploy with other segments, the segment that made the decision may be gone.
            account = self._accounts_by_tag.get(segment_tag) or account or self._default_account
        elif account is None:
            raise InputError(
                f"{shortened(decision_id)!r} is not the ID of one of this bandit's decisions, so give its visitor"
            )
        else:
            position = account.last_position.get(item, NO_PAGE)
            context = b""
            decided_at = math.inf
        account.require_late_rewards()
        click = Event(item, position, 0.0, reward, context or account.learner.context_of(item, visitor))
        if not self._count(account, token, click, remembered or 0.0, is_issued, decided_at):
            return False
        self._record(decision_id, item, reward, token, account)
        return True

    def _record(self, decision_id: str, item: Hashable, reward: float, token: str, account: Account) -> None:
        """Log a reward, and remember it under its `token` so that a repeat is dropped."""
        if self._log.path:
            self._log.write_click(decision_id, item, reward)
        self.memory.add(token, reward if reward < 1 or account.reward_scale else math.inf)

    def _count(
        self, account: Account, token: str, click: Event, before: float, is_issued: bool, decided_at: float
    ) -> bool:
        """Pass a click to the account or its store, and return whether it counts. `before` is its earlier reward."""
        item = click.item
        is_elsewhere = self._sharing.is_elsewhere(account, item)
        reward_capacity = 0.0 if is_elsewhere else account.room_for_rewards(item)
        impressions_needed = 0.0 if is_issued else impressions_claimed(click.reward, before, bool(account.reward_scale))
        if link := self._sharing.links.get(account):
            is_verified = is_issued or account.claim_impressions(item, impressions_needed)
            return link.ledger.claim(token, click, before, is_verified, decided_at)
        if is_elsewhere:
            return True
        if reward_capacity + ROUNDING < click.reward - before:
            raise InputError(f"item {item!r} has no impression left for this click to belong to")
        if not (is_issued or account.claim_impressions(item, impressions_needed)):
            raise InputError(
                f"this click's ID is not one that `decide` issued, and item {item!r} has no impression left from "
                "`update(item, 0)` for it to belong to"
            )
        account.credit(click, before)
        return True

    def retry_waiting(self) -> None:
        """Try again the rewards whose IDs had unknown keys, now that the store has brought more keys."""
        for _ in range(len(self._waiting)):
            with suppress(InputError, KeyError):  # The ID was a forgery after all.
                self.credit(*self._waiting.popleft())
