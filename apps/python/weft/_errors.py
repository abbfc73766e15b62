"""The exceptions that the library's errors become."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._C import BackwardReport


class Error(RuntimeError):
    """The base of everything that Weft raises. The message names the cause."""

    __module__ = "weft"


class BackwardError(Error):
    """A backward pass was abandoned, and changed no gradient. `report` has the details."""

    __module__ = "weft"

    def __init__(self, message: str, report: "BackwardReport | None" = None) -> None:
        super().__init__(message)
        self.report = report


class NodeLostError(BackwardError):
    """A ParallelTrainer has lost a node or a link. It works again after `recover`."""

    __module__ = "weft"
