"""Locks for redis-py, on a server with the redis-lock module. Copy this file into your project.

    locks = Locks(redis.Redis(), prefix="shop:")
    with locks.hold("report", ttl=30, wait=10) as hold:
        for page in pages:
            hold.check()
            write(page, hold.fence)

Times are seconds.
"""

import logging
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from redis import Redis, RedisCluster, exceptions
from redis.backoff import NoBackoff
from redis.connection import AbstractConnection
from redis.retry import Retry

Key = str | bytes
Argument = str | bytes | int | float

_RENEW_AFTER = 1 / 3  # of ttl
_NOTICE = 1 / 5  # of ttl: how long before the lease can end the holder is told to stop
_LONGEST_WAIT_S = 2.0  # for one request; the server keeps an owner's place between requests
_READ_TIMEOUT_S = 5.0  # for a client that has none
_RETRY_PAUSE_S = 0.1
_RELEASE_PATIENCE_S = 2.0

_log = logging.getLogger(__name__)


class LockBusyError(Exception):
    """Others held the lock for the whole wait."""


class LockLostError(Exception):
    """The hold has ended, or may have, while the work was under way."""


@dataclass(frozen=True)
class _Attempt:
    """One owner's commands on its keys."""

    client: Redis | RedisCluster
    keys: tuple[bytes, ...]
    owner: str

    def command(self, verb: str, *args: Argument) -> tuple[Argument, ...]:
        if len(self.keys) == 1:
            return (f"LOCK.{verb}", *self.keys, *args)
        return (f"LOCK.M{verb}", len(self.keys), *self.keys, *args)

    def send(self, *command: Argument) -> Any:
        return self.client.execute_command(*command)  # type: ignore[no-untyped-call]

    def acquire(self, ttl: float, wait: float, options: Sequence[Argument]) -> tuple[int, float]:
        """Returns the fence, and the monotonic time until which the hold is sure to last."""
        request = self.command("ACQUIRE", _ms(ttl), "OWNER", self.owner, *options)
        give_up_at = time.monotonic() + wait
        while True:
            try:
                # Only a try on the caller's client counts, as that client knows the database and follows
                # the cluster. After a grant in the queue it is a resend, which returns the same hold.
                if grant := self._try(request, ttl):
                    return grant
                if time.monotonic() >= give_up_at:
                    raise LockBusyError(f"lock {self} is busy")
                self._queue(request, give_up_at)
            except Exception as error:
                if not _is_transient(error) or time.monotonic() >= give_up_at:
                    raise
                _log.info("asking again for lock %s after: %s", self, error)
                time.sleep(_RETRY_PAUSE_S)

    def _try(self, request: Sequence[Argument], ttl: float) -> tuple[int, float] | None:
        # A slow reply, as after a reconnection, vouches for little of the lease: ask once more.
        for _ in range(2):
            sent_at = time.monotonic()
            reply = self.send(*request)
            if reply is None:
                return None
            if time.monotonic() - sent_at < ttl * _RENEW_AFTER:
                break
        _owner, fence, valid_ms = reply
        return fence, sent_at + valid_ms / 1000

    def _queue(self, request: Sequence[Argument], give_up_at: float) -> None:
        """Blocks until the lock is granted or the time is up."""
        connection = self._own_connection()
        longest_s = min(_LONGEST_WAIT_S, (connection.socket_timeout or _READ_TIMEOUT_S) / 2)
        try:
            # Only an explicit connect asks Sentinel where the primary is.
            connection.connect()  # type: ignore[no-untyped-call]
            while (left_s := give_up_at - time.monotonic()) > 0:
                wait_ms = max(1, _ms(min(left_s, longest_s)))
                connection.send_command(*request, "WAIT", wait_ms)  # type: ignore[no-untyped-call]
                if connection.read_response() is not None:
                    return
        finally:
            connection.disconnect()  # type: ignore[no-untyped-call]

    def _own_connection(self) -> AbstractConnection:
        """Outside the pool: waiters that filled it would keep the holder from renewing and releasing."""
        client = self.client
        if isinstance(client, RedisCluster):
            node = client.get_node_from_key(self.keys[0])  # type: ignore[no-untyped-call]
            client = client.get_redis_connection(node)
        pool = client.connection_pool
        timeout_s = pool.connection_kwargs.get("socket_timeout") or _READ_TIMEOUT_S
        settings = {**pool.connection_kwargs, "socket_timeout": timeout_s, "retry": Retry(NoBackoff(), 0)}
        connection: AbstractConnection = pool.connection_class(**settings)
        return connection

    def release(self) -> bool | None:
        """Whether every key was still held, or None if the server did not say. Also leaves the queue."""
        if sys.is_finalizing():
            return None  # Starting a thread now would hang the exit. The hold is left to lapse.
        counts: list[int] = []

        def send() -> None:
            try:
                counts.append(self.send(*self.command("RELEASE", self.owner)))
            except Exception as error:
                _log.warning("cannot release lock %s, so any hold is left to lapse: %s", self, error)

        # On a thread, because redis-py can spend a minute on a server that hangs.
        _spawn(send).join(_RELEASE_PATIENCE_S)
        return counts[0] == len(self.keys) if counts else None

    def __str__(self) -> str:
        return ", ".join(repr(key)[1:] for key in self.keys)


class Hold:
    """A granted lock, renewed in the background until its `with` block ends."""

    def __init__(
        self, attempt: _Attempt, ttl: float, fence: int, deadline: float, on_lost: Callable[[], object] | None
    ) -> None:
        self.owner = attempt.owner
        self.fence = fence
        """Rises with every grant. Pass it to any store that the lock guards."""
        self.lost = threading.Event()
        """Set once the hold has ended, or has only a fifth of `ttl` left."""
        self._attempt = attempt
        self._ttl = ttl
        self._deadline = deadline
        self._on_lost = on_lost
        self._reason = ""
        self._renewal_error: Exception | None = None
        self._over = threading.Event()
        self._ending = threading.Lock()

    def check(self) -> None:
        """Raises LockLostError if the work must stop. Costs no round trip."""
        # The clock, not just the event: after a pause of the process, this thread may wake first.
        if self._until_notice_s() <= 0:
            self._lose("its lease is running out")
        if self.lost.is_set():
            raise self._error()

    def execute(self, *command: Argument) -> Any:
        """Runs a Redis command only if the first key is held at that instant. Returns the raw reply."""
        try:
            return self._attempt.send("LOCK.EXEC", self._attempt.keys[0], self.owner, *command)
        except exceptions.ResponseError as error:
            if not str(error).startswith("LOCKLOST"):
                raise
            self._lose("the server no longer has the hold")
            raise self._error() from error

    def _until_notice_s(self) -> float:
        return self._deadline - self._ttl * _NOTICE - time.monotonic()

    def _start(self) -> None:
        self.check()
        # Two threads, because a renewal can hang for longer than the lease.
        _spawn(self._keep_renewing)
        _spawn(self._watch_deadline)

    def _watch_deadline(self) -> None:
        while not self._over.wait(self._until_notice_s()):
            if self._until_notice_s() <= 0:
                self._lose("its lease is running out")

    def _keep_renewing(self) -> None:
        pause_s = interval_s = self._ttl * _RENEW_AFTER
        while not self._over.wait(pause_s):
            try:
                self._renew()
                self._renewal_error, pause_s = None, interval_s
            except Exception as error:
                self._renewal_error, pause_s = error, min(interval_s, _RETRY_PAUSE_S)

    def _renew(self) -> None:
        attempt, sent_at = self._attempt, time.monotonic()
        valid_ms = _ms(self._ttl)
        if not attempt.send(*attempt.command("RENEW", self.owner, valid_ms)):
            # A hold that is draining, or near its max_hold, keeps the time that it was promised.
            valid_ms = min(attempt.send("LOCK.CHECK", key, self.owner) for key in attempt.keys)
        self._deadline = sent_at + valid_ms / 1000
        if valid_ms == 0:
            self._lose("the server no longer has the hold")

    def _lose(self, reason: str) -> None:
        with self._ending:
            if self._over.is_set():
                return
            self._reason = reason
            self.lost.set()
            self._over.set()
        if self._on_lost:
            self._on_lost()

    def _end(self) -> LockLostError | None:
        """Stops renewing and releases. Returns the error if the hold may not have covered the work."""
        with self._ending:
            self._over.set()
        in_time = time.monotonic() < self._deadline
        released = self._attempt.release()
        covered = in_time if released is None else released
        return None if covered and not self.lost.is_set() else self._error()

    def _error(self) -> LockLostError:
        error = LockLostError(f"lock {self._attempt} is lost: {self._reason or 'it ended before its release'}")
        error.__cause__ = self._renewal_error
        return error


class Locks:
    """Takes locks through `client`, under keys that start with `prefix`. Threads may share it."""

    def __init__(self, client: Redis | RedisCluster, prefix: Key = "") -> None:
        self._client = client
        self._prefix = prefix

    @contextmanager
    def hold(
        self,
        keys: Key | Sequence[Key],
        *,
        ttl: float = 30,
        wait: float = 0,
        shared: bool = False,
        limit: int | None = None,
        meta: str | None = None,
        min_hold: float | None = None,
        max_hold: float | None = None,
        on_lost: Callable[[], object] | None = None,
    ) -> Iterator[Hold]:
        """Holds one key, or all of several, for the length of a `with` block.

        Raises LockBusyError if there is no grant within `wait` (which may be `math.inf`), and LockLostError
        after a block that the hold may not have covered. `on_lost` is called once, on any thread, when
        `Hold.lost` is set. The other arguments are those of LOCK.ACQUIRE.
        """
        if not wait >= 0:
            raise ValueError(f"wait must be 0 seconds or more, not {wait}")
        attempt = _Attempt(self._client, self._full_keys(keys), str(uuid.uuid4()))
        named = {
            "LIMIT": limit,
            "META": meta,
            "MINHOLD": min_hold and _ms(min_hold),
            "MAXHOLD": max_hold and _ms(max_hold),
        }
        options: list[Argument] = [word for name, value in named.items() if value is not None for word in (name, value)]
        try:
            fence, deadline = attempt.acquire(ttl, wait, [*options, "SHARED"] if shared else options)
        except BaseException as error:
            # There may be a grant whose reply never came, or a place in the queue. A refused try leaves neither.
            if wait or not isinstance(error, LockBusyError):
                attempt.release()
            raise
        hold = Hold(attempt, ttl, fence, deadline, on_lost)
        try:
            hold._start()
            yield hold
        finally:
            loss = hold._end()
        if loss:
            raise loss

    def _full_keys(self, keys: Key | Sequence[Key]) -> tuple[bytes, ...]:
        names = [keys] if isinstance(keys, Key) else keys
        if not names:
            raise ValueError("keys must name at least one lock")
        encode = self._client.get_encoder().encode
        return tuple(dict.fromkeys(encode(self._prefix) + encode(name) for name in names))


def _is_transient(error: Exception) -> bool:
    """Whether a restart, a failover or a slot's move explains the error."""
    if isinstance(error, exceptions.AuthenticationError):
        return False
    kinds = (
        exceptions.ConnectionError,
        exceptions.TimeoutError,
        exceptions.ReadOnlyError,
        exceptions.TryAgainError,
        exceptions.AskError,
        exceptions.ClusterError,
        exceptions.SlotNotCoveredError,
        exceptions.RedisClusterUnreachableError,
    )
    return isinstance(error, kinds) or str(error).startswith(("UNBLOCKED", "NOREPLICAS"))


def _ms(seconds: float) -> int:
    return round(seconds * 1000)


def _spawn(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name="redis-lock", daemon=True)
    thread.start()
    return thread
