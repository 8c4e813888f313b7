"""Translates a worker's times to the store's clock, so that the machines' own clocks need not agree."""

import time

_RESOLUTION = 0.001  # the resolution of a store's clock, in seconds


class StoreClock:
    """Bounds the offset between this process's monotonic clock and the store's clock (Cristian, 1989).

    The store read its clock at some moment between the sending of a message and the arrival of its reply.
    """

    def __init__(self) -> None:
        self._sent_at = 0.0
        self._least_offset = 0.0
        self._most_offset = 0.0

    def sending(self) -> None:
        """Note that a message is about to be sent."""
        self._sent_at = time.monotonic()

    def received(self, store_time: float) -> None:
        """Record that the reply has arrived, with the time that the store's clock gave it."""
        self._least_offset = store_time - time.monotonic()
        self._most_offset = store_time + _RESOLUTION - self._sent_at

    def earliest(self, monotonic: float) -> float:
        """Return the earliest that the store's clock can have said at this reading of `time.monotonic`."""
        return monotonic + self._least_offset

    def latest(self, monotonic: float) -> float:
        """Return the latest that the store's clock can have said at this reading of `time.monotonic`."""
        return monotonic + self._most_offset
