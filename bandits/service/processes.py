"""Ties a child process's life to its parent's, so that killing a parent leaves no orphan."""

import multiprocessing
import threading
from collections.abc import Callable


def when_parent_ends(action: Callable[[], object]) -> None:
    """Call `action` in another thread once the process that started this one through `multiprocessing` has ended."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            action()

    threading.Thread(target=wait, daemon=True).start()
