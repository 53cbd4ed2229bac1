"""One connection's LOCK.INBOX, and the reader that hands each reply to whoever waits for it."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

from redis import exceptions
from redis.connection import DefaultParser

from .._protocol import faults
from .link import Link
from .runtime import Runtime, now

_OPEN = b"*2\r\n$10\r\nLOCK.INBOX\r\n$1\r\n0\r\n"
# A read is short, so that the connection never looks idle and a dead one is noticed.
_READ = b"*2\r\n$10\r\nLOCK.INBOX\r\n$4\r\n1000\r\n"
_READ_PATIENCE_S = 2.5
_HURRIED_TICKS, _TICK_S = 13, 0.1
_LINGER_S = 5.0

_parse_error: Callable[[str], Exception] = DefaultParser.parse_error
Listener = Callable[[Any], None]


class Inbox:
    """It has one id in its life."""

    def __init__(self, io: Runtime, link: Link, on_break: Callable[[], None]) -> None:
        self.id: bytes | None = None
        self.failure: Exception | None = None
        """It is set once the inbox has closed."""
        self.bound: set[Callable[[], None]] = set()
        """A callback for each keep-alive hold that is bound to this connection, for when it closes."""
        self._io, self._link, self._on_break = io, link, on_break
        self._expected: dict[bytes, Listener] = {}
        self._awaiting_id: list[Listener] = []
        self._tags = itertools.count()
        self._is_used = False
        self._reads, self._hurried = 0, -1

    @property
    def in_use(self) -> bool:
        return bool(self._expected or self.bound)

    async def opened(self, patience: float) -> bytes:
        """Gives the id. Callers go on in the order in which they came."""
        if not self.id:
            mailbox = self._io.mailbox()
            self._awaiting_id.append(mailbox.put)
            while not self.id and not self.failure:
                await mailbox.take(patience)
        if not self.id or self.failure:
            raise faults.unsent(self._error())
        return self.id

    def expect(self, listener: Listener) -> bytes:
        """Returns a new tag. The listener gets its reply or its error."""
        tag = b"%d" % next(self._tags)
        self._expected[tag], self._is_used = listener, True
        if self.failure:
            self._deliver(tag, self._error())
        return tag

    def forget(self, tag: bytes) -> bool:
        """Whether the tag had no reply yet."""
        return self._expected.pop(tag, None) is not None

    def hurry(self, patience: float) -> None:
        """For a pending renewal that could not afford to wait until a dead connection is noticed as usual."""
        if patience < _READ_PATIENCE_S and self._hurried != self._reads:
            self._hurried = self._reads
            self._io.spawn(functools.partial(self._watch, self._reads))

    async def _watch(self, read: int) -> None:
        # It counts turns of a timer, so that a pause of this process is not taken for a dead server.
        for _ in range(_HURRIED_TICKS):
            await self._io.mailbox().take(_TICK_S)
            if self._reads != read or self.failure:
                return
        self._on_break()
        self.close("the server did not answer in time")

    def close(self, why: str) -> None:
        """Fails every request, so that it is sent again. The reader ends after its current read."""
        self.failure = self.failure or exceptions.ConnectionError(f"The connection for waiting has closed: {why}")
        self._wake()
        for tag in list(self._expected):
            self._deliver(tag, self._error())
        for unbind in list(self.bound):
            unbind()

    async def read(self, patience: float) -> None:
        why = "it was idle"
        try:
            self.id = (await self._read(_OPEN, patience))[0]
            self._wake()
            used_at = now()
            while not self.failure and (self.in_use or now() - used_at < _LINGER_S):
                identity, letters = await self._read(_READ, _READ_PATIENCE_S)
                self._reads += 1
                if identity != self.id:
                    why = "nobody read it in time"
                    break
                if self._is_used:
                    used_at, self._is_used = now(), False
                for tag, reply, error in letters:
                    self._deliver(tag, _parse_error(error.decode(errors="replace")) if error else reply)
        except Exception as error:
            why = str(error)
            if not self.id:
                self.failure = error
            if faults.classify(error).is_broken:
                self._on_break()
        except BaseException:
            # The event loop is ending, so nothing more may be started.
            self.bound.clear()
            raise
        finally:
            self.close(why)
            self._link.close()

    async def _read(self, command: bytes, patience: float) -> Any:
        (reply,) = await self._link.exchange(command, 1, patience)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _error(self) -> Exception:
        """Each request gets one of its own, since raising it adds a traceback."""
        assert self.failure
        return faults.copy(self.failure)

    def _wake(self) -> None:
        waiting, self._awaiting_id = self._awaiting_id, []
        for wake in waiting:
            wake(True)

    def _deliver(self, tag: bytes, reply: Any) -> None:
        if listener := self._expected.pop(tag, None):
            listener(reply)
