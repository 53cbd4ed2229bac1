"""Who holds a lock and who waits for it. Times are seconds."""

from typing import Any, NamedTuple

from .terms import fields


class Leader(NamedTuple):
    meta: str
    fence: int


class Holder(NamedTuple):
    owner: str
    fence: int
    limit: int | None
    """None for a shared hold."""
    weight: int
    seats: tuple[int, ...]
    meta: str
    ttl: float
    """How long the hold is sure to last."""
    age: float
    state: str
    """`held`, `keepalive`, `draining`, or `minhold` for a hold that has ended and that its `min_hold` keeps."""


class Waiter(NamedTuple):
    owner: str
    limit: int | None
    weight: int
    meta: str
    waited: float


class Info(NamedTuple):
    holders: tuple[Holder, ...]
    """Oldest first, as are the waiters."""
    waiters: tuple[Waiter, ...]


def info_of(reply: dict[bytes, Any]) -> Info:
    return Info(
        tuple(_holder(fields(it)) for it in reply[b"holders"]), tuple(_waiter(fields(it)) for it in reply[b"queue"])
    )


def _holder(it: dict[bytes, Any]) -> Holder:
    return Holder(
        owner=_text(it[b"owner"]),
        fence=it[b"fence"],
        limit=it[b"limit"],
        weight=it[b"weight"],
        seats=tuple(it[b"seats"] or ()),
        meta=_text(it[b"meta"]),
        ttl=it[b"ttl"] / 1000,
        age=it[b"age"] / 1000,
        state=_text(it[b"state"]),
    )


def _waiter(it: dict[bytes, Any]) -> Waiter:
    return Waiter(_text(it[b"owner"]), it[b"limit"], it[b"weight"], _text(it[b"meta"]), it[b"waited"] / 1000)


def _text(data: bytes) -> str:
    """Another client may have given any bytes."""
    return data.decode(errors="replace")
