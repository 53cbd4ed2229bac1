"""The parts of the public classes that are the same with threads and with asyncio."""

import inspect
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Generic, TypeVar

from ._driver.entry import Entry
from ._driver.runtime import Flag
from ._driver.session import Session
from ._protocol.terms import Key, Terms
from .errors import LockLostError, LockReleaseError

Result = TypeVar("Result")
Keys = Key | Sequence[Key]
AnyFlag = TypeVar("AnyFlag", bound=Flag)


class BaseHold(Generic[AnyFlag]):
    def __init__(self, session: Session, lost: AnyFlag, terms: Terms) -> None:
        self.lost = lost
        """Set once the work must stop: the hold is gone or has only a fifth of `ttl` left, or its Locks is closing."""
        self.release_error: LockReleaseError | None = None
        """Set if the release at the end of the block failed. That is logged too, but does not fail finished work."""
        self._session, self._entry = session, Entry(lost, terms.on_lost)

    @property
    def owner(self) -> str:
        return self._entry.grant.claim.owner.decode()

    @property
    def fence(self) -> int:
        """Rises with every grant. Pass it to any store that the lock guards."""
        return self._entry.grant.fence

    @property
    def seats(self) -> tuple[int, ...]:
        """With `seats=True`: one number below `limit` for each unit of weight, which no other hold has."""
        return self._entry.grant.seats

    async def _exit(self, failed: bool) -> None:
        try:
            await self._entry.leave(False)
        except LockReleaseError as error:
            self.release_error = error
        except LockLostError:
            if not failed:
                raise


AnyHold = TypeVar("AnyHold", bound=BaseHold[Any])


class BaseBlock(Generic[AnyHold]):
    def __init__(self, session: Session, keys: Keys | Callable[..., Keys], terms: Terms) -> None:
        self._session, self._keys, self._terms = session, keys, terms
        self._hold: AnyHold | None = None

    async def _enter(self, hold: AnyHold) -> None:
        if self._hold and self._hold._entry.is_at_work():
            raise RuntimeError("this hold() is in use: call hold() once for each block")
        if callable(self._keys):
            raise TypeError("a function can give the keys only to a decorator, which calls it with the arguments")
        self._hold = hold
        await self._session.acquire(hold._entry, self._keys, self._terms)
        self._session.enter(hold._entry)

    def _keys_for(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Keys:
        return self._keys(*args, **kwargs) if callable(self._keys) else self._keys

    async def _exit(self, failed: bool) -> None:
        if self._hold:
            await self._hold._exit(failed)


async def take(entry: Entry, acquiring: Coroutine[Any, Any, Result]) -> Result:
    """Leaves nothing behind if the acquiring fails or is cancelled."""
    try:
        return await acquiring
    except BaseException as failure:
        entry.left = True
        await entry.discard(failure)
        raise


def refuse_generators(function: Callable[..., object]) -> None:
    inner = inspect.unwrap(function)
    for candidate in (function, inner, type(inner).__call__):
        if inspect.isgeneratorfunction(candidate) or inspect.isasyncgenfunction(candidate):
            raise TypeError("a generator would run after the lock is released: put hold() in a block inside it")
