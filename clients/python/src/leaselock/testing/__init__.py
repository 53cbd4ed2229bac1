"""Locks for unit tests: the real client, on a model of the server in memory.

locks = leaselock.testing.FakeLocks()
with locks.hold("report") as hold:
    locks.lose("report")
"""

from collections.abc import Callable
from typing import Any, Self

import redis

from .. import Key, Locks, Observer, asyncio
from .._driver import tasks, threads
from .._driver.hub import Hub
from .._driver.runtime import Runtime
from .._driver.session import Session
from ._node import FakeNode, World

__all__ = ["AsyncFakeLocks", "FakeLocks"]


class _Fake:
    _runtime: Callable[[], Runtime]

    def __init__(
        self, prefix: Key = "", *, on_execute: Callable[..., Any] | None = None, observer: Observer | None = None
    ) -> None:
        """`on_execute` runs each guarded write whose hold is intact, as fakeredis's `execute_command` could."""
        self._world, self._prefix, self._observer = World(on_execute), prefix, observer
        # It only lends its encoding, and never connects.
        self._client = redis.Redis(decode_responses=True)
        self._session = Session(self._hub, prefix, observer)

    @property
    def writes(self) -> list[tuple[str, ...]]:
        """The guarded writes that have run."""
        return list(self._world.writes)

    def another(self) -> Self:
        """A second client of the same locks, as another process would have."""
        other = type(self)(self._prefix, observer=self._observer)
        other._world = self._world
        return other

    def lose(self, key: Key) -> None:
        """Ends every hold of `key` as a fault would. A holder finds out at its next write, renewal or release."""
        encode = self._hub().encoder.encode
        with self._world.mutex:
            self._world.model.holds.pop(bytes(encode(self._prefix)) + bytes(encode(key)), None)

    def _hub(self) -> Hub:
        hub = Hub.of(self._client, type(self)._runtime())
        if not hub.router.nodes:
            node: Any = FakeNode(self._world, hub.io)
            hub.router.nodes[None] = node
        return hub


class FakeLocks(_Fake, Locks):
    """It has every kind of lock, with fair waits, and needs no server."""

    _runtime = threads.current


class AsyncFakeLocks(_Fake, asyncio.Locks):
    """The same for asyncio."""

    _runtime = tasks.current
