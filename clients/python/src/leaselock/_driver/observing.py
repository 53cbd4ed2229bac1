"""What telemetry hears."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from ..errors import LockBusyError, LockLostError

Result = TypeVar("Result")

Observer = Callable[[str, tuple[bytes, ...]], Callable[[str], None]]
"""Hears that a `wait`, `hold`, `execute` or `loss` begins on these keys, and gives a function for its outcome."""


async def observed(observer: Observer, operation: str, keys: tuple[bytes, ...], work: Awaitable[Result]) -> Result:
    end = observer(operation, keys)
    try:
        result = await work
    except BaseException as error:
        end("busy" if isinstance(error, LockBusyError) else "lost" if isinstance(error, LockLostError) else "error")
        raise
    end("ok")
    return result
