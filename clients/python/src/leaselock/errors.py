"""What can go wrong with a lock. Any other failure is redis-py's own exception."""

from redis import ResponseError


class LocksError(Exception):
    """The base of this package's errors."""


class LockBusyError(LocksError):
    """Others held the lock for the whole wait."""

    reason: str = "held"
    """`held`, `queue`, `minhold`, `grace`, `legacy`, `owner` or `deadlock`."""
    retry_after: float | None = None
    """The seconds until what is in the way could next lapse."""
    waiters: int | None = None


class LockDeadlockError(LockBusyError):
    """The wait could only have ended by a lapse, because of the holds that the caller is inside. It keeps those."""

    reason = "deadlock"


class LockLostError(LocksError):
    """The hold has ended, or may have, while the work was under way."""

    reason: str = "gone"
    """`gone`, `expired`, `closed`, `released`, `handed_over` or `forked`."""


class LockReleaseError(LocksError):
    """The server did not answer a release, which is retried until the hold would lapse. It did cover the work."""


class LockClosedError(LocksError):
    """`Locks.close` has been called."""


class LockUnsafeError(LocksError, ResponseError):
    """The server's settings do not let it keep the promise that was asked for."""


class ModuleNotLoadedError(LocksError, ResponseError):
    """The server lacks the module, or has one that is older than this client."""
