"""What an error means. docs/client-protocol.md has the same table."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from redis import exceptions

from ..errors import LockBusyError, LockDeadlockError, LockUnsafeError, ModuleNotLoadedError
from .terms import describe

# All that redis-py raises. Any other exception is the caller's own, as from a signal handler, and must reach it.
FAILURES = (exceptions.RedisError, exceptions.RedisClusterException)
# These are replies of the server, after which the connection still works.
REFUSALS = (exceptions.ResponseError, exceptions.BusyLoadingError, exceptions.AuthenticationError)


class Fault(NamedTuple):
    transient: bool = False
    may_have_run: bool = False
    finds_primary: bool = False
    is_broken: bool = False
    """The connection failed, and the server said nothing."""


_ELSEWHERE = Fault(transient=True, finds_primary=True)
_CUT_SHORT = Fault(transient=True, may_have_run=True, finds_primary=True)
_LATER = Fault(transient=True)
# Of two rows that begin alike, the longer comes first.
_TABLE = {
    "READONLY ": _ELSEWHERE,
    "UNBLOCKED ": _CUT_SHORT,
    "LOCKNOINBOX ": _ELSEWHERE,
    "NOREPLICAS ": _ELSEWHERE,
    "TRYAGAIN Multiple keys": _ELSEWHERE,
    "TRYAGAIN the locks are being restored": _ELSEWHERE,
    "TRYAGAIN ": _CUT_SHORT,
    "CLUSTERDOWN ": _ELSEWHERE,
    "MASTERDOWN ": _ELSEWHERE,
    "LOADING ": _LATER,
    "BUSY ": _LATER,
    "max number of clients reached": _LATER,
    "LOCKUNSAFE this node was out of step": _LATER,
    "LOCKUNSAFE the journal was damaged": _LATER,
    "LOCKUNCONFIRMED ": Fault(may_have_run=True),
}
# redis-py takes the code off these errors. A subclass comes before its base.
_CODES = {
    exceptions.MovedError: "MOVED ",
    exceptions.AskError: "ASK ",
    exceptions.ReadOnlyError: "READONLY ",
    exceptions.TryAgainError: "TRYAGAIN ",
    exceptions.ClusterDownError: "CLUSTERDOWN ",
    exceptions.BusyLoadingError: "LOADING ",
    exceptions.AuthenticationError: "NOAUTH ",
}


def text(error: BaseException) -> str:
    """The error as the server gave it."""
    return next((code for kind, code in _CODES.items() if isinstance(error, kind)), "") + str(error)


def code(error: BaseException) -> str:
    return text(error).partition(" ")[0] if isinstance(error, REFUSALS) else ""


def classify(error: Exception) -> Fault:
    words = text(error)
    if fault := next((fault for start, fault in _TABLE.items() if words.startswith(start)), None):
        return fault
    if isinstance(error, REFUSALS) or not isinstance(error, exceptions.ConnectionError | exceptions.TimeoutError):
        return Fault()
    if "CERTIFICATE_VERIFY_FAILED" in words:
        return Fault()
    return Fault(
        transient=True, may_have_run="_leaselock_unsent" not in vars(error), finds_primary=True, is_broken=True
    )


def unsent(error: Exception) -> Exception:
    """Marks the failure of a step that comes before the command itself."""
    vars(error)["_leaselock_unsent"] = True
    return error


def copy(error: Exception) -> Exception:
    """For a failure that many callers raise."""
    twin = type(error).__new__(type(error), *error.args)
    vars(twin).update(vars(error))
    return twin


def explain(error: Exception, keys: Sequence[bytes]) -> Exception:
    """This package's error for one of the server's, or else the same error."""
    words = text(error)
    match code(error):
        case "LOCKBUSY":
            _, reason, *counts = words.split()
            retry_ms, waiters = (int(count.partition("=")[2]) for count in counts[:2])
            busy = LockBusyError(f"{describe(keys)} is busy: {reason}")
            busy.reason, busy.retry_after, busy.waiters = reason, retry_ms / 1000, waiters
            return busy
        case "LOCKDEADLOCK":
            return LockDeadlockError(words)
        case "LOCKUNSAFE":
            return LockUnsafeError(words)
        case "MOVED" | "ASK":
            return exceptions.ResponseError(f"{words}: the server is in a cluster, so use RedisCluster")
        case "unknown" if re.match(r"unknown command .LOCK\.", words):
            return ModuleNotLoadedError(f"the redis-lock module is not loaded on this server: {words}")
    return error
