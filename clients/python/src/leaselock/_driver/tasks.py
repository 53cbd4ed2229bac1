"""The runtime for asyncio."""

import asyncio
import contextvars
import weakref
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import nullcontext
from typing import Any, NamedTuple

from redis import exceptions
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from .._protocol import faults
from .._topology.settings import Settings
from .link import Link
from .runtime import Lane

_TICK_S = 0.1
_BATCH_BYTES = 256 * 1024
_WRITES_BYTES = 8 * 1024  # Valkey stalls on a longer pipeline behind a command that waits for replicas.
_FEW = 8
_NO_MUTEX = nullcontext()

_running: set[asyncio.Task[object]] = set()  # An event loop refers to its tasks only weakly.


class _Mailbox:
    def __init__(self) -> None:
        self._items: list[object] = []
        self._waiter: asyncio.Future[None] | None = None

    def put(self, item: object) -> None:
        self._items.append(item)
        self._wake()

    async def take(self, timeout: float) -> Any:
        if not self._items:
            loop = asyncio.get_running_loop()
            self._waiter, timer = loop.create_future(), loop.call_later(timeout, self._wake)
            try:
                await self._waiter
            finally:
                timer.cancel()
        return self._items[0] if self._items else None

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class _Wire:
    """It counts silence in turns of a timer, so that a busy event loop is not taken for a dead server.

    It runs only on this package's own tasks, which it cancels to end a silence.
    """

    def __init__(self, tasks: "Tasks", settings: Settings) -> None:
        self._tasks, self._settings = tasks, settings
        self.connection: Any = None
        self._user: asyncio.Task[Any] | None = None
        self._silence_s = self._patience = 0.0
        self._is_watched = False

    async def connect(self, patience: float) -> None:
        await self._tasks.adopt(self)
        self.connection = self._settings.connection(Retry(NoBackoff(), 0), None, self._settings.timeout * 100)
        await self._watched(self.connection.connect(), patience)

    async def exchange(self, data: bytes, count: int, patience: float) -> list[Any]:
        replies: list[Any] = await self._watched(self._exchange(data, count), patience)
        return replies

    def close(self) -> None:
        if self.connection:
            self._tasks.spawn(self._disconnect)

    async def _disconnect(self) -> None:
        await self.connection.disconnect(nowait=True)

    async def _exchange(self, data: bytes, count: int) -> list[Any]:
        await self.connection.send_packed_command(data, check_health=False)
        read, replies = self.connection.read_response, []
        for _ in range(count):
            try:
                replies.append(await read(disconnect_on_error=False))
            except faults.REFUSALS as error:
                replies.append(error.with_traceback(None))
            self._silence_s = 0
        return replies

    async def _watched(self, step: Awaitable[Any], patience: float) -> Any:
        self._user, self._silence_s, self._patience = asyncio.current_task(), 0, patience
        if not self._is_watched:
            self._is_watched = True
            self._tasks.later(_TICK_S, self._tick)
        try:
            return await step
        except asyncio.CancelledError:
            if self._user and self._silence_s > patience and self._user.uncancel() == 0:
                raise exceptions.TimeoutError("Timeout talking to the server") from None
            raise
        finally:
            self._user = None

    def _tick(self) -> None:
        self._silence_s += _TICK_S
        self._is_watched = self._user is not None and self._silence_s <= self._patience
        if self._is_watched:
            self._tasks.later(_TICK_S, self._tick)
        elif self._user:
            self._user.cancel()


class _Request(NamedTuple):
    data: bytes
    replies: int
    patience: float
    answer: asyncio.Future[list[Any]]


class _Pipeline:
    """One connection, on which whatever has gathered during a round trip goes out together, in order."""

    def __init__(self, tasks: "Tasks", settings: Callable[[], Settings], lane: Lane) -> None:
        self.link = Link(tasks, settings)
        self.is_busy = False
        self._tasks, self._once = tasks, lane is Lane.WRITES
        self._queue: deque[_Request] = deque()

    def is_gathering(self) -> bool:
        return self.link.is_open and len(self._queue) < _FEW

    def submit(self, data: bytes, count: int, patience: float) -> asyncio.Future[list[Any]]:
        answer: asyncio.Future[list[Any]] = asyncio.get_running_loop().create_future()
        self._queue.append(_Request(data, count, patience, answer))
        if not self.is_busy:
            self._tasks.spawn(self._work)
            self.is_busy = True
        return answer

    async def _work(self) -> None:
        try:
            while batch := self._next_batch():
                await self._send(batch)
        finally:
            self.is_busy = False

    def _next_batch(self) -> list[_Request]:
        batch: list[_Request] = []
        room = _WRITES_BYTES if self._once else _BATCH_BYTES
        while self._queue and (not batch or len(self._queue[0].data) <= room):
            request = self._queue.popleft()
            if not request.answer.cancelled():
                batch.append(request)
                room -= len(request.data)
        return batch

    async def _send(self, batch: list[_Request]) -> None:
        data, count = b"".join([it.data for it in batch]), sum([it.replies for it in batch])
        try:
            replies = await self.link.exchange(data, count, min([it.patience for it in batch]), self._once)
        except BaseException as failure:
            # As it ends, an event loop cancels this task and its callers, who may then still want to release.
            error = failure if isinstance(failure, Exception) else exceptions.ConnectionError("The loop is ending")
            # Those who have waited behind a silent server share its timeout.
            while self._queue and (error is not failure or isinstance(error, exceptions.TimeoutError)):
                _fail(self._queue.popleft(), faults.unsent(faults.copy(error)))
            for request in batch:
                _fail(request, faults.copy(error))
            if error is not failure:
                raise
            return
        start = 0
        for request in batch:
            if not request.answer.done():
                request.answer.set_result(replies[start : start + request.replies])
            start += request.replies


def _fail(request: _Request, error: Exception) -> None:
    if not request.answer.done():
        request.answer.set_exception(error)


class _Lanes:
    def __init__(self, tasks: "Tasks", settings: Callable[[], Settings]) -> None:
        self._pipelines = [_Pipeline(tasks, settings, lane) for lane in Lane]

    def is_idle(self) -> bool:
        return not self._pipelines[Lane.ORDINARY].is_busy

    def is_gathering(self) -> bool:
        return self._pipelines[Lane.ORDINARY].is_gathering()

    async def exchange(self, lane: Lane, data: bytes, count: int, patience: float) -> list[Any]:
        return await self._pipelines[lane].submit(data, count, patience)

    def disconnect(self) -> None:
        for pipeline in self._pipelines:
            pipeline.link.close()


class Tasks:
    """There is one for each event loop."""

    def __init__(self) -> None:
        self._loop = weakref.ref(asyncio.get_running_loop())
        self._wires: weakref.WeakSet[_Wire] = weakref.WeakSet()
        self._closer: AsyncIterator[None] | None = None

    async def adopt(self, wire: _Wire) -> None:
        self._wires.add(wire)
        if not self._closer:
            self._closer = self._close_at_the_end()
            await anext(self._closer)

    async def _close_at_the_end(self) -> AsyncIterator[None]:
        """An event loop closes its generators as it ends, and a RedisLock has no close() of its own."""
        try:
            yield
        finally:
            self._closer = None
            for wire in list(self._wires):
                await wire.connection.disconnect(nowait=True)

    def caller(self) -> object:
        return asyncio.current_task()

    def mutex(self) -> nullcontext[None]:
        return _NO_MUTEX

    def mailbox(self) -> _Mailbox:
        return _Mailbox()

    def later(self, delay: float, work: Callable[[], None]) -> None:
        if (loop := self._loop()) and not loop.is_closed():
            loop.call_later(delay, work, context=contextvars.Context())

    def spawn(self, work: Callable[[], Coroutine[Any, Any, object]]) -> None:
        if (loop := self._loop()) and not loop.is_closed():
            task = loop.create_task(work(), name="leaselock", context=contextvars.Context())
            _running.add(task)
            task.add_done_callback(_running.discard)

    def notify(self, callback: Callable[[], object]) -> None:
        async def call() -> None:
            if asyncio.iscoroutine(result := callback()):
                await result

        self.spawn(call)

    async def credentials(self, provider: Any) -> Any:
        return await provider.get_credentials_async()

    def wire(self, settings: Settings) -> _Wire:
        return _Wire(self, settings)

    def lanes(self, settings: Callable[[], Settings]) -> _Lanes:
        return _Lanes(self, settings)


_by_loop: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, Tasks] = weakref.WeakKeyDictionary()


def current() -> Tasks:
    loop = asyncio.get_running_loop()
    return _by_loop.get(loop) or _by_loop.setdefault(loop, Tasks())
