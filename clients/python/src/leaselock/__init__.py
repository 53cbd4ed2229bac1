"""Locks for redis-py, on a server with the redis-lock module. `leaselock.asyncio` has the same for asyncio.

    locks = leaselock.Locks(redis.Redis(), prefix="shop:")
    with locks.hold("report", ttl=30, wait=10) as hold:
        for page in pages:
            hold.check()
            write(page, hold.fence)

Times are seconds.
"""

from . import asyncio as asyncio
from ._driver.observing import Observer
from ._locks import Hold, Locks, RedisLock, RedisWithLocks
from ._protocol.info import Holder, Info, Leader, Waiter
from ._protocol.terms import Argument, Key, Options
from .errors import (
    LockBusyError,
    LockClosedError,
    LockDeadlockError,
    LockLostError,
    LockReleaseError,
    LocksError,
    LockUnsafeError,
    ModuleNotLoadedError,
)

__version__ = "0.3.0"

__all__ = [
    "Argument",
    "Hold",
    "Holder",
    "Info",
    "Key",
    "Leader",
    "LockBusyError",
    "LockClosedError",
    "LockDeadlockError",
    "LockLostError",
    "LockReleaseError",
    "LockUnsafeError",
    "Locks",
    "LocksError",
    "ModuleNotLoadedError",
    "Observer",
    "Options",
    "RedisLock",
    "RedisWithLocks",
    "Waiter",
]
