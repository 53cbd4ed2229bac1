"""The runtime for threads, and for the greenlets of gevent. Its coroutines block and never suspend."""

import _thread
import heapq
import itertools
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from redis import exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from .._protocol import faults
from .._protocol.lease import RETRY_PAUSE_S
from .._topology.settings import Settings
from .link import Link
from .runtime import NAP_S, Lane, log, now

Result = TypeVar("Result")


def run(work: Coroutine[Any, Any, Result]) -> Result:
    try:
        work.send(None)
    except StopIteration as done:
        result: Result = done.value
        return result
    raise TypeError("an asyncio client needs leaselock.asyncio")


class _Mailbox:
    def __init__(self, gate: _thread.LockType) -> None:
        self._gate, self._items = gate, list[object]()
        gate.acquire()

    def put(self, item: object) -> None:
        self._items.append(item)
        _open(self._gate)

    async def take(self, timeout: float) -> Any:
        if not self._items:
            self._gate.acquire(timeout=timeout)
        return self._items[0] if self._items else None


def _open(gate: _thread.LockType) -> None:
    try:
        gate.release()
    except RuntimeError:
        # It is open already.
        return


class _Wire:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._connection: Any = None
        self._patience = 0.0

    async def connect(self, patience: float) -> None:
        self._patience = patience
        self._connection = self._settings.connection(Retry(NoBackoff(), 0), patience, patience)
        # Only an explicit connect asks Sentinel where the primary is.
        self._connection.connect()

    async def exchange(self, data: bytes, count: int, patience: float) -> list[Any]:
        connection, started_at, replies = self._connection, now(), []
        # The send still has the last exchange's time limit.
        least, self._patience = min(patience, self._patience), patience
        try:
            connection.send_packed_command([data], check_health=False)
            # The public way, `can_read`, costs two more system calls for each reply.
            connection._sock.settimeout(patience)
            for _ in range(count):
                try:
                    replies.append(connection.read_response(disconnect_on_error=False))
                except exceptions.ResponseError as error:
                    # redis-py raises LOADING and NOAUTH as other errors, and cannot read on after those.
                    replies.append(error.with_traceback(None))
        except (exceptions.TimeoutError, exceptions.ConnectionError) as error:
            # redis-py takes the TimeoutError of an alarm's handler for its socket's.
            cause = error.__context__
            while isinstance(cause, exceptions.RedisError):
                cause = cause.__context__
            if isinstance(cause, TimeoutError) and cause.errno is None and now() - started_at < least * 0.9:
                raise cause from None
            raise
        return replies

    def close(self) -> None:
        """In a forked child, redis-py closes only the child's copy."""
        if self._connection:
            self._connection.disconnect()


class _Slot:
    def __init__(self, io: "Threads", settings: Callable[[], Settings]) -> None:
        self.link = Link(io, settings)
        # It is re-entrant for the sake of a signal handler that takes a lock. That gets a connection of its own.
        self.mutex = io.mutex()
        self.is_busy = False
        """This is only a hint, since an interrupted caller can leave it set."""


class _Lanes:
    """A caller does its own I/O, since handing it to another thread would cost more than the round trip."""

    def __init__(self, io: "Threads", settings: Callable[[], Settings]) -> None:
        first, second, releases, renewals = self._slots = [_Slot(io, settings) for _ in range(4)]
        self._own = [[first, second], [first, second], [releases], [renewals]]
        self._turns = itertools.count()
        self._silence: tuple[float, Exception] | None = None

    def is_idle(self) -> bool:
        return not (self._slots[0].is_busy and self._slots[1].is_busy)

    def is_gathering(self) -> bool:
        return False

    async def exchange(self, lane: Lane, data: bytes, count: int, patience: float) -> list[Any]:
        own, asked_at, slot = self._own[lane], now(), self._slots[0]
        # A release borrows an idle connection, so that uncontended holds need only one.
        if lane is Lane.RENEWALS or slot.is_busy or not slot.link.is_open:
            slot = next((slot for slot in own if not slot.is_busy), None) or own[next(self._turns) % len(own)]
        with slot.mutex:
            # Those who have waited behind a silent server share its timeout.
            if self._silence and self._silence[0] > asked_at:
                raise faults.unsent(faults.copy(self._silence[1]))
            slot.is_busy = True
            try:
                return await slot.link.exchange(data, count, patience, once=lane is Lane.WRITES)
            except exceptions.TimeoutError as error:
                self._silence = now(), faults.copy(error)
                raise
            finally:
                slot.is_busy = False

    def disconnect(self) -> None:
        for slot in self._slots:
            slot.link.close()


class Threads:
    """There is one for each process, and a new one once gevent has patched it.

    One timer thread runs `later`, and starts the other threads, since a caller's thread may be interrupted in that.
    """

    def __init__(self) -> None:
        self.new_lock = threading.Lock
        self.wires: weakref.WeakSet[_Wire] = weakref.WeakSet()
        self._incoming: deque[tuple[float, Callable[[], None]]] = deque()
        self._bell, self._only_timer = self.new_lock(), self.new_lock()

    def caller(self) -> object:
        return threading.current_thread()

    def mutex(self) -> threading.RLock:
        return threading.RLock()

    def mailbox(self) -> _Mailbox:
        return _Mailbox(self.new_lock())

    def later(self, delay: float, work: Callable[[], None]) -> None:
        if not self._only_timer.locked():
            # Unlike threading's, this start is one step, which no signal can cut in two.
            _thread.start_new_thread(self._keep_time, ())
        self._incoming.append((now() + delay, work))
        _open(self._bell)

    def spawn(self, work: Callable[[], Coroutine[Any, Any, object]]) -> None:
        self.notify(lambda: run(work()))

    def notify(self, callback: Callable[[], object]) -> None:
        def start() -> None:
            try:
                threading.Thread(target=callback, name="leaselock", daemon=True).start()
            except RuntimeError as error:
                log.warning("cannot start a thread, and will try again: %s", error)
                self.later(RETRY_PAUSE_S, start)

        self.later(0, start)

    async def credentials(self, provider: Any) -> Any:
        return provider.get_credentials()

    def wire(self, settings: Settings) -> _Wire:
        self.wires.add(wire := _Wire(settings))
        return wire

    def lanes(self, settings: Callable[[], Settings]) -> _Lanes:
        return _Lanes(self, settings)

    def _keep_time(self) -> None:
        if not self._only_timer.acquire(blocking=False):
            return
        alarms: list[tuple[float, int, Callable[[], None]]] = []
        order = itertools.count()
        while True:
            while self._incoming:
                at, work = self._incoming.popleft()
                heapq.heappush(alarms, (at, next(order), work))
                del work
            delay = alarms[0][0] - now() if alarms else NAP_S
            if delay > 0:
                self._bell.acquire(timeout=min(delay, NAP_S))
                continue
            try:
                heapq.heappop(alarms)[2]()
            except Exception:
                log.exception("a lock's timer failed")


_threads: Threads | None = None


def current() -> Threads:
    global _threads
    if not _threads or _threads.new_lock is not threading.Lock:
        _threads = Threads()
    return _threads


def _after_fork() -> None:
    """A child that kept its parent's sockets open would keep the parent's keep-alive holds too."""
    global _threads
    parents, _threads = _threads, None
    for wire in list(parents.wires if parents else ()):
        wire.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
