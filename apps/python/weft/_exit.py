"""Ends clusters and runs before the interpreter does, while their threads can still call Python."""

import atexit
import os
from collections.abc import Callable

_pending: dict[Callable[[], None], None] = {}


def register(end: Callable[[], None]) -> None:
    _pending[end] = None


def unregister(end: Callable[[], None]) -> None:
    _pending.pop(end, None)


@atexit.register
def _end_all() -> None:
    # The latest first, so that a run ends before the sites that it uses.
    for end in reversed(_pending.copy()):
        end()


# A forked child, such as a worker of PyTorch's DataLoader, has none of the threads to end.
os.register_at_fork(after_in_child=_pending.clear)
