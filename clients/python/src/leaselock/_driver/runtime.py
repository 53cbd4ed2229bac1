"""What the driver needs from threads or from asyncio."""

import enum
import functools
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager
from typing import Any, Protocol

from .._topology.settings import Settings

log = logging.getLogger("leaselock")

# A lease runs on while this machine sleeps, and so does this clock. Timers do not, so none is longer than a nap.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", None) or getattr(time, "CLOCK_MONOTONIC", None)
now: Callable[[], float] = functools.partial(time.clock_gettime, _CLOCK) if _CLOCK else time.monotonic
NAP_S = 1.0


class Lane(enum.IntEnum):
    """The kinds of traffic that must not hold each other up."""

    ORDINARY = 0
    WRITES = 1
    RELEASES = 2
    RENEWALS = 3


class Mailbox(Protocol):
    """It takes one item, and ignores any more."""

    def put(self, item: object, /) -> None: ...

    async def take(self, timeout: float) -> Any:
        """Gives None if nothing comes in time."""


class Flag(Protocol):
    def set(self) -> None: ...


class Wire(Protocol):
    """One redis-py connection."""

    async def connect(self, patience: float) -> None: ...

    async def exchange(self, data: bytes, count: int, patience: float) -> list[Any]:
        """Gives the replies and the server's errors. A silence of `patience` raises redis-py's TimeoutError."""

    def close(self) -> None: ...


class Lanes(Protocol):
    """One node's connections for commands."""

    def is_idle(self) -> bool:
        """Whether an ordinary request would have a connection to itself."""

    def is_gathering(self) -> bool:
        """Whether an ordinary request would go out with the next write, behind a few others at most."""

    async def exchange(self, lane: Lane, data: bytes, count: int, patience: float) -> list[Any]: ...

    def disconnect(self) -> None:
        """Closes the idle connections now, and the others once they have their replies."""


class Runtime(Protocol):
    """It belongs to one process or event loop. Connections are of no use in any other."""

    def caller(self) -> object:
        """The current thread or task."""

    def mutex(self) -> AbstractContextManager[object]: ...

    def mailbox(self) -> Mailbox: ...

    def later(self, delay: float, work: Callable[[], None]) -> None:
        """`work` must not block."""

    def spawn(self, work: Callable[[], Coroutine[Any, Any, object]]) -> None: ...

    def notify(self, callback: Callable[[], object]) -> None:
        """Calls the user's code where it cannot disturb ours."""

    async def credentials(self, provider: Any) -> Any:
        """What one of redis-py's credential providers has now."""

    def wire(self, settings: Settings) -> Wire: ...

    def lanes(self, settings: Callable[[], Settings]) -> Lanes: ...
