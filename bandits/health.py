"""Reports the faults that do not stop a bandit from serving, for a service's health check."""

from typing import NamedTuple

from .sharing.link import SyncStatus


class Health(NamedTuple):
    """The state of a bandit's store, decision log and code cache. No fault of theirs stops the bandit from serving.

    Example:
        >>> from bandits import Bandit, Thompson
        >>> Bandit(Thompson(), ["a"]).log_to("decisions.jsonl").health.log_error is None
        True
    """

    sync: SyncStatus | None
    """The status of the bandit's synchronisation with its store, or None if it is not shared."""
    log_error: OSError | None
    """Why the last write to the decision log failed, if it did. Its lines then wait in memory."""
    lost_log_lines: int
    """How many lines of the decision log were dropped, because 32 MB of them were already waiting."""
    cache_error: Exception | None
    """The error that kept this process from caching its compiled kernels, if any. Later processes then start slowly."""

    @property
    def faults(self) -> dict[str, Exception]:
        """The present errors of the `store`, the `log` and the `cache`, by those names. It is empty if all is well."""
        errors = {"store": self.sync.error if self.sync else None, "log": self.log_error, "cache": self.cache_error}
        return {name: error for name, error in errors.items() if error is not None}
