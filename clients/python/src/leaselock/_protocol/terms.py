"""A caller's arguments, as the words of a command."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

Key = str | bytes
Argument = str | bytes | int | float
Command = tuple[Argument, ...]

DEFAULT_TTL_S = 30.0


class Options(TypedDict, total=False):
    """The arguments of `hold` and `acquire`. Times are seconds."""

    ttl: float
    """The lease, which is renewed in the background: 30, and at most `max_hold`."""
    wait: float
    """How long to queue: 0. It may be `math.inf`."""
    shared: bool
    """A read lock."""
    limit: int | None
    """A semaphore of this size."""
    weight: int | None
    """How much of `limit` this hold takes."""
    seats: bool
    """Asks for `Hold.seats`: numbers below `limit` that no other hold has."""
    meta: str | None
    """Text for whoever inspects the lock, such as a leader's address."""
    min_hold: float | None
    """The lock stays taken for this long after the grant, even once it is released."""
    max_hold: float | None
    """Nothing extends the hold past this."""
    keepalive: bool
    """The hold outlasts a pause of this process. It needs `max_hold`."""
    legacy: bool
    """A `SET NX` lock under the key counts as a holder."""
    reentrant: bool
    """Shares a hold on these keys that the caller is already inside."""
    on_lost: Callable[[], object] | None
    """Called once, when `Hold.lost` is set."""


_KINDS: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(("ttl", "wait", "min_hold", "max_hold"), (int | float, "a number of seconds")),
    **dict.fromkeys(("shared", "seats", "keepalive", "legacy", "reentrant"), (bool, "True or False")),
    **dict.fromkeys(("limit", "weight"), (int, "a whole number")),
    "meta": (str | bytes, "text"),
    "on_lost": (Callable, "a function"),
}


@dataclass(slots=True)
class Terms:
    ttl: float = DEFAULT_TTL_S
    wait: float = 0
    shared: bool = False
    limit: int | None = None
    weight: int | None = None
    seats: bool = False
    meta: str | None = None
    min_hold: float | None = None
    max_hold: float | None = None
    keepalive: bool = False
    legacy: bool = False
    reentrant: bool = False
    on_lost: Callable[[], object] | None = None

    @classmethod
    def of(cls, options: Options) -> "Terms":
        """Checks the types. The server checks the ranges."""
        terms = cls(**options)
        for name, value in options.items():
            kind, words = _KINDS[name]
            is_left_out = value is None and name not in ("ttl", "wait")
            if not is_left_out and (not isinstance(value, kind) or (type(value) is bool) != (kind is bool)):
                raise TypeError(f"{name} must be {words}, not {value!r}")
        if terms.max_hold:
            terms.ttl = min(terms.ttl, terms.max_hold)
        return terms

    def words(self) -> list[Argument]:
        words: list[Argument] = []
        for name, value in (("LIMIT", self.limit), ("WEIGHT", self.weight), ("META", self.meta)):
            if value is not None:
                words += (name, value)
        for name, seconds in (("min_hold", self.min_hold), ("max_hold", self.max_hold)):
            if seconds is not None:
                words += (name.replace("_", "").upper(), ms(name, seconds))
        flags = (("SHARED", self.shared), ("SEATS", self.seats), ("KEEPALIVE", self.keepalive), ("LEGACY", self.legacy))
        return words + [name for name, given in flags if given]


def bound(shared: bool, limit: int | None) -> float:
    """The most that a hold tolerates in its lock."""
    return math.inf if shared else 1 if limit is None else limit


def guarded(command: Command) -> Command:
    """The server would take these two names for options of LOCK.EXEC itself."""
    name = command[0] if command else None
    if not isinstance(name, str | bytes) or name.upper() in ("RELEASE", "FENCE", b"RELEASE", b"FENCE"):
        raise ValueError(f"a guarded write begins with the name of a Redis command, not {name!r}")
    return command


def fields(reply: Any) -> dict[bytes, Any]:
    """A map, which RESP2 gives as a flat list."""
    return dict(zip(reply[::2], reply[1::2], strict=True)) if isinstance(reply, list) else reply or {}


def ms(name: str, seconds: float) -> int:
    if not math.isfinite(seconds):
        raise ValueError(f"{name} must be a number of seconds, not {seconds}")
    return round(seconds * 1000)


def bulk(words: Sequence[Argument], encode: Callable[[Argument], bytes]) -> bytes:
    """The words as RESP has them. redis-py's own packing would be a fifth of an uncontended hold's time."""
    parts = []
    for word in words:
        data = word if type(word) is bytes else b"%d" % word if type(word) is int else encode(word)
        parts.append(b"$%d\r\n%b\r\n" % (len(data), data))
    return b"".join(parts)


def pack(command: Command, encode: Callable[[Argument], bytes]) -> bytes:
    return b"*%d\r\n%b" % (len(command), bulk(command, encode))


def describe(keys: Sequence[bytes]) -> str:
    return "lock " + ", ".join(repr(key)[1:] for key in keys)
