"""The same locks for redis-py's asyncio clients.

locks = leaselock.asyncio.Locks(redis.asyncio.Redis())
async with locks.hold("report", ttl=30, wait=10) as hold:
    await write(hold.fence)
"""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Literal, ParamSpec, Self, TypeVar, Unpack

import redis.asyncio.lock
from redis.asyncio import Redis, RedisCluster

from ._driver import looking, tasks
from ._driver.hub import Hub
from ._driver.observing import Observer
from ._driver.session import Session
from ._protocol.info import Info, Leader
from ._protocol.terms import Argument, Key, Options, Terms
from ._surface import BaseBlock, BaseHold, Keys, refuse_generators, take
from ._tokens import TokenLock, fence_of

__all__ = ["Hold", "Locks", "RedisLock"]

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Hold(BaseHold[asyncio.Event]):
    """A granted lock, renewed by the event loop until it is released."""

    def check(self) -> None:
        """Raises LockLostError if the work must stop. Costs no round trip."""
        self._entry.check()

    async def verify(self) -> None:
        """As `check`, but after the event loop was blocked it asks the server whether a keep-alive hold has lasted."""
        await self._entry.verify()

    async def execute(self, *command: Argument) -> Any:
        """Runs a Redis command only if the first key is held at that instant. Returns the raw reply."""
        return await self._session.execute(self._entry, command)

    async def convert(self, *, shared: bool = False, limit: int | None = None, wait: float = 0) -> int:
        """Makes the hold exclusive, or as the arguments say, with no gap. Returns the fence, which may be new."""
        return await self._session.convert(self._entry, shared, limit, wait)

    async def release(self, *, now: bool = False) -> None:
        """Ends the hold, and with `now` its `min_hold` too. Raises LockLostError or LockReleaseError."""
        await self._entry.leave(now)

    async def hand_over(self) -> str:
        """Stops renewing, and returns a token for `Locks.take_over`. The hold lasts its `ttl` more."""
        return await self._session.hand_over(self._entry)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: object, *_: object) -> None:
        await self._exit(failure is not None)


class Block(BaseBlock[Hold]):
    """An asynchronous context manager, and a decorator."""

    async def __aenter__(self) -> Hold:
        hold = Hold(self._session, asyncio.Event(), self._terms)
        await take(hold._entry, self._enter(hold))
        return hold

    async def __aexit__(self, failure: object, *_: object) -> None:
        await self._exit(failure is not None)

    def __call__(
        self, function: Callable[Arguments, Awaitable[Result]]
    ) -> Callable[Arguments, Coroutine[Any, Any, Result]]:
        refuse_generators(function)
        if not any(map(inspect.iscoroutinefunction, (function, inspect.unwrap(function), type(function).__call__))):
            raise TypeError("leaselock.asyncio decorates an async def; for a plain function, use leaselock.Locks")

        @functools.wraps(function)
        async def locked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            async with Block(self._session, self._keys_for(args, kwargs), self._terms):
                return await function(*args, **kwargs)

        return locked


class Locks:
    """Takes locks on `client`'s servers, under keys that start with `prefix`. Tasks may share it."""

    def __init__(self, client: Redis | RedisCluster, prefix: Key = "", *, observer: Observer | None = None) -> None:
        if not isinstance(client, Redis | RedisCluster):
            raise TypeError("leaselock.asyncio.Locks needs a Redis or a RedisCluster from redis.asyncio")
        self._session = Session(lambda: Hub.of(client, tasks.current()), prefix, observer)

    def hold(self, keys: Keys | Callable[..., Keys], **options: Unpack[Options]) -> Block:
        """Holds one key, or all of several, for an `async with` block or for each call of a decorated function.

        Raises LockBusyError if there is no grant within `wait`, and LockLostError after a block that the hold may
        not have covered. For a decorator, `keys` can be a function that gets the arguments of each call.
        """
        return Block(self._session, keys, Terms.of(options))

    async def acquire(self, keys: Keys, **options: Unpack[Options]) -> Hold:
        """As `hold`, for work that is not one block: any task may end it with `Hold.release`."""
        terms = Terms.of(options)
        hold = Hold(self._session, asyncio.Event(), terms)
        await take(hold._entry, self._session.acquire(hold._entry, keys, terms))
        return hold

    async def take_over(self, token: str, *, on_lost: Callable[[], object] | None = None) -> Hold:
        """The hold of a token from `hand_over`. Raises LockLostError if that has lapsed, or the token has been used."""
        hold = Hold(self._session, asyncio.Event(), Terms.of({"on_lost": on_lost}))
        await take(hold._entry, self._session.take_over(hold._entry, token))
        return hold

    async def info(self, key: Key) -> Info | None:
        """Who holds `key` and who waits for it, or None if nobody does."""
        return await self._session.look(key, 0, looking.info)

    async def wait_free(self, key: Key, wait: float = 0) -> bool:
        """Waits, without queueing, until the present holds of `key` have ended. Returns whether they have."""
        return await self._session.look(key, wait, looking.wait_free)

    async def leader(self, key: Key, *, after: int = 0, wait: float = 0) -> Leader | None:
        """The holder of `key` whose fence is above `after`, or None if there is none within `wait`."""
        return await self._session.look(key, wait, lambda call: looking.leader(call, after))

    async def aclose(self, timeout: float | None = None) -> bool:
        """Ends every wait, tells every holder, and waits until they have released. Returns whether they all have.

        Work that is still running keeps its lock. After `timeout`, by default the `ttl`, that lock is left to lapse.
        """
        return await self._session.close(timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class RedisLock(redis.asyncio.lock.Lock):
    """redis-py's asyncio Lock on the module: `client.lock(name, lock_class=RedisLock)`."""

    @property
    def fence(self) -> int | None:
        """That of the hold that this thread has taken with it, if there is one."""
        return fence_of(self)

    def register_scripts(self) -> None:
        pass

    async def acquire(
        self,
        blocking: bool | None = None,
        blocking_timeout: float | None = None,
        token: str | bytes | None = None,
        *,
        sleep: float | None = None,
    ) -> bool:
        core = self._core()
        return await take(core.entry, core.acquire(blocking, blocking_timeout, token))

    async def do_acquire(self, token: str | bytes) -> bool:
        core = self._core()
        return await take(core.entry, core.take(token, 0))

    async def locked(self) -> bool:
        return await self._core().locked()

    async def owned(self) -> bool:
        return await self._core().time_left_ms(self.local.token) > 0

    async def do_release(self, expected_token: bytes) -> None:
        await self._core().release(expected_token)

    async def do_extend(self, additional_time: float, replace_ttl: bool) -> Literal[True]:
        await self._core().extend("extend", additional_time, replace_ttl)
        return True

    async def do_reacquire(self) -> Literal[True]:
        await self._core().extend("reacquire", self.timeout or 0, True)
        return True

    def _core(self) -> TokenLock:
        return TokenLock(self, Hub.of(self.redis, tasks.current()))
