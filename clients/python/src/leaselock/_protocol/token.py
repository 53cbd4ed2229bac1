"""A hold on its way to another process, in any language."""

import base64
import math
import re
from typing import NamedTuple

_FORM = re.compile(
    r"lock1\.([\w-]+)\.([\w-]+)\.(\d{1,18})\.(\d{1,12})\.(\d{1,10})\.(\d{1,10})\.(\d+(?:-\d+)*)?((?:\.[\w-]*)+)",
    re.ASCII,
)


class Token(NamedTuple):
    owner: bytes
    ticket: str
    """An entry of the hold. Whoever releases it first has taken the hold over."""
    fence: int
    ttl: float
    limit: float
    weight: int
    seats: tuple[int, ...]
    keys: tuple[bytes, ...]

    def text(self) -> str:
        numbers = self.fence, round(self.ttl * 1000), 0 if self.limit == math.inf else self.limit, self.weight
        keys = (base64.urlsafe_b64encode(key).decode().rstrip("=") for key in self.keys)
        seats = "-".join(map(str, self.seats))
        return ".".join(["lock1", self.owner.decode(), self.ticket, *map(str, numbers), seats, *keys])

    @classmethod
    def parse(cls, text: str) -> "Token":
        if not (parts := _FORM.fullmatch(text.strip())):
            raise ValueError("this is not a token from a hand-over")
        owner, ticket, fence, ttl_ms, limit, weight, seats, keys = parts.groups()
        return cls(
            owner=owner.encode(),
            ticket=ticket,
            fence=int(fence),
            ttl=int(ttl_ms) / 1000,
            limit=int(limit) or math.inf,
            weight=int(weight),
            seats=tuple(map(int, seats.split("-"))) if seats else (),
            keys=tuple(base64.urlsafe_b64decode(key + "==") for key in keys.split(".")[1:]),
        )
