"""Keeps one worker's replica in step with the store's log."""

from collections import deque

from .repair import repair_entry
from .replica import Replica
from .store import Cursor, Record, Reply

# The log is compacted when it has grown to about the size of a snapshot, which keeps the amortised cost low.
_LOG_BYTES = 50_000
_LOG_BYTES_PER_ITEM = 100
# A worker whose cursor has been compacted away gets only sums and one other worker's model. So for a contextual policy,
# the records of the last few syncs are kept, up to this size, for the workers that sync about as often.
_SYNCS_KEPT = 3
_MOST_KEPT_BYTES = 16_000_000


class Follower:
    """Applies a store's records to a replica in order, and notices when the store has lost some.

    Attributes:
        replica: The store's content up to `cursor`, or None before the first reply.
        repair: An entry that puts back what the store has lost, and must be sent before any other; or else "".
    """

    def __init__(self, needs_contexts: bool) -> None:
        self.replica: Replica | None = None
        self.cursor = Cursor(-1, "")
        self.repair = ""
        self._recent: deque[Record] = deque()
        self._recent_bytes = 0
        self._needs_contexts = needs_contexts
        # These are the cursor's numbers before each of the last few replies that had records.
        self._earlier_cursors = deque([0], maxlen=_SYNCS_KEPT)
        self._snapshot_number = 0
        # After a snapshot, the store's content is built up here. It replaces `replica` once no data is missing.
        self._found: Replica | None = None
        self._found_records: list[Record] = []

    def receive(self, reply: Reply, worker: str) -> set[str]:
        """Apply a store's reply to the local copy, and return the keys of the items that this worker must catch up on.

        If the reply shows that the store has lost data, `repair` is set to the entry that restores it, and no keys are
        returned.
        """
        self._snapshot_number = reply.base.number
        if reply.snapshot is not None:
            self._found = Replica.loads(reply.snapshot, reply.base.mark)
            self._found_records = []
            self.cursor = reply.base
        replica = self._found or self.replica
        assert replica is not None
        touched = set()
        if reply.records:
            self._earlier_cursors.append(self.cursor.number)
        for record in reply.records:
            if record.number > self.cursor.number:
                touched |= replica.apply(record, worker)
                self.cursor = Cursor(record.number, record.mark)
        if not self._found:
            self._remember(reply.records, replica)
            return touched

        old = self.replica
        self._found_records += reply.records
        self.repair = repair_entry(replica, self._found_records, old, self._recent) if old else ""
        if self.repair:
            return set()
        self.replica = replica
        self._recent = deque()
        self._recent_bytes = 0
        self._remember(self._found_records, replica)
        self._found = None
        self._found_records = []
        return {*replica.rows, *(old.rows if old else ())}

    def _remember(self, records: list[Record], replica: Replica) -> None:
        """Keep the latest records, up to about the size of a snapshot, in case a repair needs them."""
        self._recent += records
        self._recent_bytes += sum(len(record.entry) for record in records)
        checkpoint_bytes = len(replica.checkpoint[0]) if replica.checkpoint else 0
        most_bytes = _LOG_BYTES + _LOG_BYTES_PER_ITEM * len(replica.rows) + checkpoint_bytes
        while self._recent_bytes > most_bytes:
            is_recent = self._recent[0].number >= self._earlier_cursors[0]
            if self._needs_contexts and is_recent and self._recent_bytes <= _MOST_KEPT_BYTES:
                break
            self._recent_bytes -= len(self._recent.popleft().entry)

    def compactable_from(self) -> int | None:
        """Return the number of the first record that the store should keep, or None if no compaction is due."""
        keep_from = self._recent[0].number if self._recent else self.cursor.number + 1
        if self.replica is None or self._found or keep_from <= self._snapshot_number + 1:
            return None
        return keep_from
