"""The meaning of redis-py's Lock: a name, a token, and a timeout that only its user extends."""

import math
from collections.abc import Callable
from typing import Any

from redis.exceptions import LockError, LockNotOwnedError

from ._driver.call import Call
from ._driver.claim import RELEASE_WAIT_S, Claim, new_owner
from ._driver.entry import Entry
from ._driver.grant import Grant
from ._driver.hub import Hub
from ._driver.runtime import log, now
from ._protocol import faults
from ._protocol.terms import DEFAULT_TTL_S, Command, Terms, describe
from .errors import LockBusyError, LockReleaseError, LocksError

_MOST_ENTRIES = 16


def _lease_ms(timeout_ms: int) -> int:
    """On some servers a lock's key outlasts its lease by 1 ms, and PTTL must not show more than the timeout."""
    return timeout_ms - (timeout_ms > 1)


def fence_of(lock: Any) -> int | None:
    entry: Entry | None = vars(lock).get("_entries", {}).get(getattr(lock.local, "token", None))
    return entry.fence if entry else None


class TokenLock:
    """Does the work of one call on a RedisLock, and reads that object's settings afresh each time, as redis-py does."""

    def __init__(self, lock: Any, hub: Hub, scope: Callable[[], object] | None = None) -> None:
        self._lock, self._hub = lock, hub
        self._keys = (bytes(hub.encoder.encode(lock.name)),)
        self._entries: dict[bytes, Entry] = vars(lock).setdefault("_entries", {})
        """The holds that this object has taken, by token."""
        self.entry = Entry(None, self._warn)
        self.entry.scope = scope

    async def acquire(self, blocking: bool | None, blocking_timeout: float | None, token: Any) -> bool:
        """After any exception, the caller must discard `entry`."""
        lock = self._lock
        wait = lock.blocking_timeout if blocking_timeout is None else blocking_timeout
        if not (lock.blocking if blocking is None else blocking):
            wait = 0
        owner = new_owner() if token is None else bytes(self._hub.encoder.encode(token))
        if not await self.take(owner, math.inf if wait is None else max(wait, 0), unique=token is None):
            return False
        lock.local.token = owner
        return True

    async def take(self, token: Any, wait: float, unique: bool = False) -> bool:
        entry, timeout, until = self.entry, self._lock.timeout, now() + wait
        while True:
            call = Call(self._hub, self._keys, max(0, until - now()))
            claim = entry.claim = self._claim(token, _lease_ms(int((timeout or DEFAULT_TTL_S) * 1000)) / 1000)
            if not unique:
                # Another caller may have the same token. Then NX keeps us out, but makes a resend unsafe; and an entry
                # of our own lets us release, however late, without ending that caller's hold.
                call.once, claim.entry = True, ("ENTRY", new_owner())
            try:
                reply, deadline = await claim.acquire(call, (b"LEGACY",) if unique else (b"LEGACY", b"NX"), (), False)
                break
            except LockBusyError as busy:
                await claim.withdraw(busy)
                return False
            except LocksError as error:
                raise LockError(str(error)) from error
            except faults.FAILURES as error:
                if not faults.classify(error).transient or call.left() <= 0:
                    raise
                await claim.withdraw(error)
                await call.pause()
        entry.fence = reply[1]
        if not timeout:
            entry.join(Grant(claim, Terms(), reply, deadline))
            entry.grant.start(call)
        # Those that have lapsed, or that another object has released, would otherwise pile up.
        for owner in list(self._entries)[:-_MOST_ENTRIES]:
            self._entries.pop(owner, None)
        self._entries[claim.owner] = entry
        return True

    async def locked(self) -> bool:
        return bool(await self._send(("EXISTS", *self._keys)))

    async def time_left_ms(self, token: Any) -> int:
        return 0 if token is None else await self._send(("LOCK.CHECK", *self._keys, token))

    async def release(self, token: Any) -> None:
        claim = self._claim(token, 0)
        entry, until = self._entries.pop(claim.owner, None), 0.0
        # A token that came from elsewhere may soon be another caller's, so its release is not retried later.
        if entry and entry.claim and entry.claim.hub is self._hub:
            entry.left, claim, until = True, entry.claim, now() + entry.claim.ttl
            if hasattr(entry, "grant"):
                entry.grant.stop()
        try:
            is_whole = await claim.release(False, until)
        except LockReleaseError as error:
            raise (error.__cause__ or error) from None
        if is_whole is False:
            raise self._not_owned("release")

    async def extend(self, verb: str, seconds: float, replace: bool) -> None:
        token, ttl_ms = self._lock.local.token, int(seconds * 1000)
        if verb == "extend" and not self._lock.timeout:
            # redis-py says this of a lock that has no expiry to extend.
            raise self._not_owned(verb)
        if not replace or ttl_ms <= 0:
            if not (left_ms := await self.time_left_ms(token)):
                raise self._not_owned(verb)
            ttl_ms += 0 if replace else left_ms
        if ttl_ms > 0 and not await self._send(("LOCK.RENEW", *self._keys, token, _lease_ms(ttl_ms), "EXACT")):
            raise self._not_owned(verb)

    def _claim(self, token: Any, ttl: float) -> Claim:
        return Claim(self._hub, self._keys, bytes(self._hub.encoder.encode(token)), ttl, set())

    async def _send(self, command: Command) -> int:
        reply: int = await Call(self._hub, self._keys, RELEASE_WAIT_S).send(command)
        return reply

    def _warn(self) -> None:
        log.warning("%s, which has no timeout, could not be renewed", describe(self._keys))

    def _not_owned(self, verb: str) -> LockNotOwnedError:
        error = LockNotOwnedError(f"Cannot {verb} a lock that's no longer owned")
        error.lock_name = self._lock.name  # redis-py 4.6 takes no such argument.
        return error
