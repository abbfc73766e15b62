"""Context managers that change what this thread's ops do. Each is a decorator too."""

from collections.abc import Iterator
from contextlib import contextmanager

from . import _C


@contextmanager
def no_grad() -> Iterator[None]:
    """Ops inside record nothing for backward."""
    _C._no_grad(True)
    try:
        yield
    finally:
        _C._no_grad(False)


@contextmanager
def check_finite() -> Iterator[None]:
    """An op inside fails, naming its line, if it turns finite inputs into a NaN or an infinity."""
    _C._check_finite(True)
    try:
        yield
    finally:
        _C._check_finite(False)


@contextmanager
def source(file: str, line: int, module: str = "") -> Iterator[None]:
    """Ops inside carry this line and module path, and not their caller's line."""
    outer = _C._state_source(_C.Source(file, line, module))
    try:
        yield
    finally:
        _C._state_source(outer)
