"""Tells when a `with` statement has been left, even if an exception arrived before `__exit__` could run a line.

The statement looks `__exit__` up before it calls `__enter__`, and keeps the result until it is left. So each lookup
gives a new object, and a weak reference to that dies with the statement.
"""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

Method = TypeVar("Method", bound=Callable[..., Any])

_latest: dict[int, "weakref.ref[functools.partial[Any]]"] = {}


class _Exit:
    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, manager: object, _kind: object = None) -> Callable[..., Any]:
        if manager is None:
            return self._method
        bound = functools.partial(self._method, manager)
        _latest[threading.get_ident()] = weakref.ref(bound)
        return bound


def watched(method: Method) -> Method:
    """Decorates `__exit__`."""
    descriptor: Any = _Exit(method)
    result: Method = descriptor
    return result


def scope_of(manager: object) -> Callable[[], object] | None:
    """For `__enter__`. Gives None if that was called by hand, or by an ExitStack."""
    reference = _latest.pop(threading.get_ident(), None)
    bound = reference and reference()
    return reference if bound and bound.args[0] is manager else None
