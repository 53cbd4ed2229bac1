"""The user's connection settings, as this package's own connections take them."""

import math
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from redis import RedisCluster

_TIMEOUT_S = 5.0  # for a client that has none


class Settings(NamedTuple):
    kind: Any
    """redis-py's connection class. The one for Sentinel finds the primary by itself."""
    arguments: dict[str, Any]
    health_check_s: float
    """A connection that has been idle for this long is tested before it is used."""

    @classmethod
    def copy(cls, kind: Any, arguments: dict[str, Any]) -> "Settings":
        """Leaves out whatever would act on the user's own connections, or keep the user's client from being freed."""
        ours = {
            name: value for name, value in arguments.items() if "maint" not in name and not name.startswith("orig_")
        }
        if isinstance(getattr(ours.get("redis_connect_func"), "__self__", None), RedisCluster):
            ours["redis_connect_func"] = _weakly(ours["redis_connect_func"])
        # Some versions of redis-py cannot switch decoding off for one reply.
        ours |= {"decode_responses": False, "health_check_interval": 0}
        return cls(kind, ours, arguments.get("health_check_interval") or math.inf)

    @property
    def timeout(self) -> float:
        return self.arguments.get("socket_timeout") or _TIMEOUT_S

    def connection(self, retry: object, read_timeout: float | None, connect_timeout: float) -> Any:
        connect_timeout = min(connect_timeout, self.arguments.get("socket_connect_timeout") or connect_timeout)
        ours = {"retry": retry, "socket_timeout": read_timeout, "socket_connect_timeout": connect_timeout}
        return self.kind(**self.arguments | ours)


def _weakly(on_connect: Any) -> Callable[[Any], None]:
    reference = weakref.WeakMethod(on_connect)
    return lambda connection: (reference() or (lambda it: it.on_connect()))(connection)
