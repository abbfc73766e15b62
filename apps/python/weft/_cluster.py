"""A driver: this program's links to the nodes that it computes on."""

import math
import time
from collections.abc import Mapping
from typing import Any, Self

from . import _C, _exit
from ._C import Listing, Node, TlsFiles
from ._settings import PathLike
from ._site import SiteOwner, read_site

Tls = TlsFiles | Mapping[str, PathLike]

# The keys of a site's file that are about its process, which a spawned node shares.
_PROCESS_KEYS = "threads heartbeat_timeout max_backlog metrics metrics_public log_format"


def as_tls(tls: Tls) -> TlsFiles:
    return tls if isinstance(tls, TlsFiles) else TlsFiles(**tls)


class Cluster:
    """Weft's runtime in this program. It lasts until `close()`, or until exit. Thread-safe.

    Without `tls`, which has `ca`, `cert` and `key`, links must stay on loopback unless `insecure`
    is set. Timeouts are in seconds, and None leaves the library's default.
    """

    def __init__(
        self,
        *,
        name: str = "",
        threads: int = 0,
        tls: Tls | None = None,
        insecure: bool = False,
        connect_timeout: float | None = None,
        heartbeat_timeout: float | None = None,
        request_timeout: float | None = None,
        max_backlog: int | None = None,
    ) -> None:
        options = _C._ClusterOptions()
        options.name, options.threads, options.insecure = name, threads, insecure
        if tls is not None:
            options.tls = as_tls(tls)
        if connect_timeout is not None:
            options.connect_timeout = connect_timeout
        if heartbeat_timeout is not None:
            options.heartbeat_timeout = heartbeat_timeout
        if request_timeout is not None:
            options.request_timeout = request_timeout
        if max_backlog is not None:
            options.max_backlog = max_backlog
        self._cluster = _C._Cluster(options)
        _exit.register(self.close)

    def spawn(self, name: str, **keys: Any) -> Node:
        """Starts a node in this process, and drives it. The keywords are those of `Site`."""
        for key in keys.keys() & _PROCESS_KEYS.split():
            raise TypeError(f"`{key}` is for a whole process, and not for a spawned node")
        file = read_site(None, {"name": name, **keys})
        return self._cluster.spawn(file.site)

    def site(self, node: Node) -> SiteOwner:
        """The owner's handle to a node that `spawn` has started."""
        return SiteOwner(self._cluster.site(node))

    def connect(self, address: str) -> Node:
        """Drives the node that listens at HOST:PORT, or at NAME@HOST:PORT. Waits."""
        return self._cluster.connect(address)

    def invite(self, address: str) -> None:
        """Like `connect`, but does not wait, and dials again whenever there is no link."""
        self._cluster.invite(address)

    def listen(self, address: str) -> str:
        """Drives every site that joins at HOST:PORT. Returns the address, with the port picked."""
        return self._cluster.listen(address)

    def launched(self) -> list[Node]:
        """Drives the nodes that `weft launch` starts for this program, and returns them by rank.

        Waits until all are connected. Raises `weft.Error` unless `weft.is_launched()`.
        """
        return self._cluster.launched()

    def nodes(self) -> list[Node]:
        """The connected nodes, in the order of their names."""
        return self._cluster.nodes()

    def wait_for(self, count: int, timeout: float | None = None) -> bool:
        """Waits until `count` nodes are connected, and returns whether they are."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        # In short waits, between which Python handles Ctrl-C.
        while (left := deadline - time.monotonic()) > 0:
            if self._cluster.wait_for(count, min(left, 0.05)):
                return True
        return self._cluster.wait_for(count, 0)

    def find(self, *words: str) -> list[tuple[Node, Listing]]:
        """What the nodes publish with each of `words` as its name or as a tag."""
        return self._cluster.find(words)

    def sync(self) -> None:
        """Waits until every node has done its work, and raises the first failure."""
        self._cluster.sync()

    def traffic(self) -> tuple[int, int]:
        """The bytes that its sockets have sent, and those that they have received."""
        return self._cluster.traffic()

    def close(self) -> None:
        """Stops its own nodes and ends its links. Work that is only queued is dropped."""
        self._cluster.close()
        _exit.unregister(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()
