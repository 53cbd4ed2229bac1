"""Our own connections to one server, or to whichever server Sentinel or a proxy leads to."""

import functools
from collections.abc import Callable

from .._protocol import faults
from .._topology.settings import Settings
from .inbox import Inbox
from .link import Link
from .runtime import Runtime, now

_REDISCOVER_S = 1.0


class Node:
    def __init__(self, io: Runtime, settings: Callable[[], Settings]) -> None:
        self.lanes = io.lanes(settings)
        self.timeout = settings().timeout
        self._io, self._settings = io, settings
        self._inbox: Inbox | None = None
        self._mutex = io.mutex()
        self._reconnected_at = -_REDISCOVER_S

    @property
    def has_inbox(self) -> bool:
        return bool(self._inbox and not self._inbox.failure)

    def inbox(self, patience: float) -> Inbox:
        """It may still be opening."""
        with self._mutex:
            inbox = self._inbox
            if not inbox or inbox.failure:
                inbox = Inbox(self._io, Link(self._io, self._settings), self.lanes.disconnect)
                self._io.spawn(functools.partial(inbox.read, patience))
                self._inbox = inbox
            return inbox

    def reconnect(self, error: Exception, sent_at: float) -> None:
        """After an error that says to look for the primary. A crowd of requests that fail together does so once."""
        code = faults.code(error)
        may_be_primary = code in ("NOREPLICAS", "TRYAGAIN", "CLUSTERDOWN")
        if sent_at < self._reconnected_at + (_REDISCOVER_S if may_be_primary else 0):
            return
        self._reconnected_at = now()
        self.lanes.disconnect()
        # After a broken connection the inbox may be well, and it finds out by itself if it is not.
        if code and self._inbox:
            self._inbox.close(faults.text(error))

    def disconnect(self) -> None:
        """Closes the connections that nothing is using. They are opened again on demand."""
        if self._inbox and not self._inbox.in_use:
            self._inbox.close("the client was closed")
        self.lanes.disconnect()
