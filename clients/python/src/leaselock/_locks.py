"""The public classes for redis-py's blocking clients."""

import functools
import inspect
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Literal, ParamSpec, Self, TypeVar, Unpack

import redis.asyncio
import redis.lock
from redis import Redis, RedisCluster

from . import asyncio
from ._driver import looking, threads
from ._driver.entry import Entry
from ._driver.hub import Hub
from ._driver.observing import Observer
from ._driver.session import Session
from ._driver.threads import run
from ._protocol.info import Info, Leader
from ._protocol.terms import Argument, Key, Options, Terms
from ._scope import scope_of, watched
from ._surface import BaseBlock, BaseHold, Keys, refuse_generators
from ._tokens import TokenLock, fence_of

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_NEEDS_ASYNCIO = "a coroutine would run after the lock is released: use leaselock.asyncio.Locks"


@functools.cache
def _is_async(kind: type) -> bool:
    """Cached, since redis-py's clients are protocol classes, which are slow to test for."""
    if not issubclass(kind, Redis | RedisCluster | redis.asyncio.Redis | redis.asyncio.RedisCluster):
        raise TypeError(f"a lock needs a Redis, a RedisCluster or Sentinel's master_for(), not a {kind.__name__}")
    return issubclass(kind, redis.asyncio.Redis | redis.asyncio.RedisCluster)


def _take(entry: Entry, acquiring: Coroutine[Any, Any, Result]) -> Result:
    """Leaves nothing behind after an exception. No signal is handled between this and the return of its caller."""
    try:
        return run(acquiring)
    except BaseException as failure:
        entry.left = True
        run(entry.discard(failure))
        raise


class Hold(BaseHold[threading.Event]):
    """A granted lock, renewed in the background until it is released."""

    def check(self) -> None:
        """Raises LockLostError if the work must stop. Only a keep-alive hold, after a pause, costs a round trip."""
        run(self._entry.verify())

    def execute(self, *command: Argument) -> Any:
        """Runs a Redis command only if the first key is held at that instant. Returns the raw reply."""
        return run(self._session.execute(self._entry, command))

    def convert(self, *, shared: bool = False, limit: int | None = None, wait: float = 0) -> int:
        """Makes the hold exclusive, or as the arguments say, with no gap. Returns the fence, which may be new."""
        return run(self._session.convert(self._entry, shared, limit, wait))

    def release(self, *, now: bool = False) -> None:
        """Ends the hold, and with `now` its `min_hold` too. Raises LockLostError or LockReleaseError."""
        run(self._entry.leave(now))

    def hand_over(self) -> str:
        """Stops renewing, and returns a token for `Locks.take_over`. The hold lasts its `ttl` more."""
        return run(self._session.hand_over(self._entry))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        run(self._exit(failure is not None))


class Block(BaseBlock[Hold]):
    """A context manager, and a decorator."""

    def __enter__(self) -> Hold:
        hold = Hold(self._session, threading.Event(), self._terms)
        hold._entry.scope = scope_of(self)
        _take(hold._entry, self._enter(hold))
        return hold

    @watched
    def __exit__(self, failure: object, *_: object) -> None:
        run(self._exit(failure is not None))

    def __call__(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        refuse_generators(function)
        if inspect.iscoroutinefunction(function):
            raise TypeError(_NEEDS_ASYNCIO)

        @functools.wraps(function)
        def locked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            with Block(self._session, self._keys_for(args, kwargs), self._terms):
                result = function(*args, **kwargs)
                if inspect.iscoroutine(result):
                    result.close()
                    raise TypeError(_NEEDS_ASYNCIO)
                return result

        return locked


class Locks:
    """Takes locks on `client`'s servers, under keys that start with `prefix`. Threads may share it."""

    def __init__(self, client: Redis | RedisCluster, prefix: Key = "", *, observer: Observer | None = None) -> None:
        if _is_async(type(client)):
            raise TypeError("an asyncio client needs leaselock.asyncio.Locks")
        self._session = Session(lambda: Hub.of(client, threads.current()), prefix, observer)

    def hold(self, keys: Keys | Callable[..., Keys], **options: Unpack[Options]) -> Block:
        """Holds one key, or all of several, for a `with` block or for each call of a decorated function.

        Raises LockBusyError if there is no grant within `wait`, and LockLostError after a block that the hold may
        not have covered. For a decorator, `keys` can be a function that gets the arguments of each call.
        """
        return Block(self._session, keys, Terms.of(options))

    def acquire(self, keys: Keys, **options: Unpack[Options]) -> Hold:
        """As `hold`, for work that is not one block: any thread may end it with `Hold.release`."""
        terms = Terms.of(options)
        hold = Hold(self._session, threading.Event(), terms)
        _take(hold._entry, self._session.acquire(hold._entry, keys, terms))
        return hold

    def take_over(self, token: str, *, on_lost: Callable[[], object] | None = None) -> Hold:
        """The hold of a token from `hand_over`. Raises LockLostError if that has lapsed, or the token has been used."""
        hold = Hold(self._session, threading.Event(), Terms.of({"on_lost": on_lost}))
        _take(hold._entry, self._session.take_over(hold._entry, token))
        return hold

    def info(self, key: Key) -> Info | None:
        """Who holds `key` and who waits for it, or None if nobody does."""
        return run(self._session.look(key, 0, looking.info))

    def wait_free(self, key: Key, wait: float = 0) -> bool:
        """Waits, without queueing, until the present holds of `key` have ended. Returns whether they have."""
        return run(self._session.look(key, wait, looking.wait_free))

    def leader(self, key: Key, *, after: int = 0, wait: float = 0) -> Leader | None:
        """The holder of `key` whose fence is above `after`, or None if there is none within `wait`."""
        return run(self._session.look(key, wait, lambda call: looking.leader(call, after)))

    def close(self, timeout: float | None = None) -> bool:
        """Ends every wait, tells every holder, and waits until they have released. Returns whether they all have.

        Work that is still running keeps its lock. After `timeout`, by default the `ttl`, that lock is left to lapse.
        """
        return run(self._session.close(timeout))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class RedisLock(redis.lock.Lock):
    """redis-py's Lock on the module: `client.lock(name, lock_class=RedisLock)`. The client may be an asyncio one."""

    def __new__(cls, redis: Any, *args: Any, **kwargs: Any) -> Any:
        kind: type = type(redis)
        if not _is_async(kind):
            return super().__new__(cls)
        if cls is not RedisLock:
            raise TypeError("for an asyncio client, subclass leaselock.asyncio.RedisLock")
        return asyncio.RedisLock(redis, *args, **kwargs)

    @property
    def fence(self) -> int | None:
        """That of the hold that this thread has taken with it, if there is one."""
        return fence_of(self)

    def register_scripts(self) -> None:
        pass

    def acquire(
        self,
        sleep: float | None = None,
        blocking: bool | None = None,
        blocking_timeout: float | None = None,
        token: str | bytes | None = None,
    ) -> bool:
        core = TokenLock(self, Hub.of(self.redis, threads.current()), scope_of(self))
        return _take(core.entry, core.acquire(blocking, blocking_timeout, token))

    @watched
    def __exit__(self, exc_type: Any, exc_value: Any, traceback: Any) -> None:
        super().__exit__(exc_type, exc_value, traceback)

    def do_acquire(self, token: str | bytes) -> bool:
        core = self._core()
        return _take(core.entry, core.take(token, 0))

    def locked(self) -> bool:
        return run(self._core().locked())

    def owned(self) -> bool:
        return run(self._core().time_left_ms(self.local.token)) > 0

    def do_release(self, expected_token: str | bytes) -> None:
        run(self._core().release(expected_token))

    def do_extend(self, additional_time: float, replace_ttl: bool) -> Literal[True]:
        run(self._core().extend("extend", additional_time, replace_ttl))
        return True

    def do_reacquire(self) -> Literal[True]:
        run(self._core().extend("reacquire", self.timeout or 0, True))
        return True

    def _core(self) -> TokenLock:
        return TokenLock(self, Hub.of(self.redis, threads.current()))


class RedisWithLocks(Redis):
    """A client whose `lock` gives a RedisLock, for a framework that takes a client's class and no lock's."""

    def lock(self, *args: Any, lock_class: Any = None, **kwargs: Any) -> Any:
        kwargs["lock_class"] = lock_class or RedisLock
        return super().lock(*args, **kwargs)
