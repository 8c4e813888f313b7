"""Credits reported rewards to the decisions that earned them."""

import math
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from tlbandit.errors import InputError

from .account import Account
from .decision_ids import KeyRing, UnknownKey, has_our_prefix
from .request import NO_PAGE, Event, Visitor
from .rewards import ROUNDING, ClickMemory, impressions_claimed, token_of
from .sharing.sharing import Sharing
from .storage.decisions import DecisionLog

_MOST_WAITING = 10_000


class Report(NamedTuple):
    """A reward as a caller reported it, before its decision ID has been verified."""

    decision_id: str
    item: Hashable
    reward: float
    visitor: Visitor | None
    account: Account | None
    """The visitor's account, or None if the bandit has segments and the caller gave no visitor."""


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
        self._waiting: deque[Report] = deque(maxlen=_MOST_WAITING)  # for keys that the store may yet bring

    def credit(self, report: Report) -> bool:
        """Credit a reward, and return whether it is known to count. Raise `InputError` if it never can."""
        item = self._default_account.catalogue.as_listed(report.item)
        token = token_of(report.decision_id, item)
        remembered = self.memory.get(token)
        if remembered is not None and report.reward <= remembered:
            return False
        is_issued = has_our_prefix(report.decision_id)
        try:
            account, click = self._verify(report, item) if is_issued else self._trust(report, item)
        except UnknownKey:
            if not self._sharing.links:
                raise
            self._waiting.append(report)
            return False
        account.require_late_rewards()

        before = remembered or 0.0
        is_amount = bool(account.learner.reward_scale)
        needed = 0.0 if is_issued else impressions_claimed(click.reward, before, is_amount)
        is_elsewhere = self._sharing.is_elsewhere(account, item)
        room = 0.0 if is_elsewhere else account.room_for_rewards(item)
        if link := self._sharing.links.get(account):
            is_verified = is_issued or account.claim_impressions(item, needed)
            if not link.ledger.claim(token, click, before, is_verified):
                return False
        elif not is_elsewhere:
            if room + ROUNDING < click.reward - before:
                raise InputError(f"item {item!r} has no impression left for this click to belong to")
            if not is_issued and not account.claim_impressions(item, needed):
                raise InputError(
                    f"{report.decision_id!r:.80} is not an ID that `decide` issued, and item {item!r} has no "
                    "impression left from `update(item, 0)` for this click to belong to"
                )
            account.credit(click, before)
        if self._log.path:
            self._log.write_click(report.decision_id, item, click.reward)
        self.memory.add(token, click.reward if is_amount or click.reward < 1 else math.inf)
        return True

    def _verify(self, report: Report, item: Hashable) -> tuple[Account, Event]:
        """Return the account and the event of a reward under an ID that claims to be from `decide`, if it really is."""
        receipt = self._keys.verify(report.decision_id, item)
        # After a redeploy with other segments, the segment that made the decision may be gone.
        account = self._accounts_by_tag.get(receipt.segment_tag) or report.account or self._default_account
        context = receipt.context
        if account.learner.uses_context and not context:  # A policy without context made the decision.
            context = account.learner.context_of(report.visitor)
        return account, Event(item, receipt.position, 0.0, report.reward, context)

    def _trust(self, report: Report, item: Hashable) -> tuple[Account, Event]:
        """Return the account and the event of a reward under the caller's own ID, going by the visitor that it gave."""
        account = report.account
        if account is None:
            raise InputError(
                f"{report.decision_id!r:.80} is not the ID of one of this bandit's decisions, so give its visitor"
            )
        position = account.last_position.get(item, NO_PAGE)
        return account, Event(item, position, 0.0, report.reward, account.learner.context_of(report.visitor))

    def retry_waiting(self) -> None:
        """Try again the rewards whose IDs had unknown keys, now that the store has brought more keys."""
        for _ in range(len(self._waiting)):
            with suppress(InputError, KeyError):  # The ID was a forgery after all.
                self.credit(self._waiting.popleft())
