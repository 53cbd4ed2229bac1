"""The model, in the place of a server's connections."""

import functools
import inspect
import io
import itertools
import threading
from collections.abc import Callable
from typing import Any

from redis import ResponseError

from .._driver.runtime import Lane, Runtime, now
from ._model import NOT_YET, Model, Request

_POLL_S = 0.005


class World:
    """What the clients of one fake share."""

    def __init__(self, on_execute: Callable[..., Any] | None) -> None:
        self.model, self.mutex, self.on_execute = Model(), threading.RLock(), on_execute
        self.writes: list[tuple[str, ...]] = []


class FakeNode:
    """It is its own lanes and its own inbox."""

    timeout = 5.0
    has_inbox = False
    id = b"fake"
    failure = None

    def __init__(self, world: World, runtime: Runtime) -> None:
        self.lanes, self._world, self._runtime = self, world, runtime
        self.bound: set[object] = set()
        self._listeners: dict[bytes, Callable[[Any], None]] = {}
        self._tags = itertools.count()

    def is_idle(self) -> bool:
        return True

    def inbox(self, _patience: float) -> "FakeNode":
        return self

    async def opened(self, _patience: float) -> bytes:
        return self.id

    def expect(self, listener: Callable[[Any], None]) -> bytes:
        self._listeners[tag := b"%d" % next(self._tags)] = listener
        return tag

    def forget(self, tag: bytes) -> bool:
        with self._world.mutex:
            return self._listeners.pop(tag, None) is not None

    def close(self, *_: object) -> None:
        """There is no connection to close."""

    disconnect = reconnect = close

    async def exchange(self, _lane: Lane, data: bytes, count: int, _patience: float) -> list[Any]:
        stream = io.BytesIO(data)

        def word() -> bytes:
            return stream.read(int(stream.readline()[1:]) + 2)[:-2]

        return [await self._answer(Request([word() for _ in range(int(stream.readline()[1:]))])) for _ in range(count)]

    async def _answer(self, request: Request) -> Any:
        world, wait_ms = self._world, request.ms if request.verb == "AWAIT" else request.number("WAIT", 0)
        with world.mutex:
            reply = world.model.run(request, now() * 1000)
        if wait_ms and _is_busy(reply):
            self._runtime.later(_POLL_S, functools.partial(self._poll, request, now(), wait_ms / 1000))
            return b"PENDING"
        if request.verb != "EXEC" or reply is not None:
            return None if reply is NOT_YET else reply
        world.writes.append(tuple(word.decode(errors="replace") for word in request.write))
        reply = world.on_execute(*request.write) if world.on_execute else b"OK"
        return await reply if inspect.isawaitable(reply) else reply

    def _poll(self, request: Request, sent_at: float, wait: float) -> None:
        tag = request.options["REPLYTO"][1]
        with self._world.mutex:
            if tag not in self._listeners:
                return
            reply = self._world.model.run(request, now() * 1000)
            if _is_busy(reply) and now() < sent_at + wait:
                self._runtime.later(_POLL_S, functools.partial(self._poll, request, sent_at, wait))
                return
            listener = self._listeners.pop(tag)
        listener(None if reply is NOT_YET else reply)


def _is_busy(reply: object) -> bool:
    return reply is NOT_YET or (isinstance(reply, ResponseError) and str(reply).startswith("LOCKBUSY"))
