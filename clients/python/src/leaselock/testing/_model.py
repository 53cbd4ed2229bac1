"""The server's rules for one request at one instant, in memory. Times are milliseconds."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from redis import ResponseError

NOT_YET = object()
"""The reply of a conversion or a LOCK.AWAIT that must wait."""
_FLAGS = (b"WHY", b"SHARED", b"SEATS", b"KEEPALIVE", b"LEGACY", b"UPTO", b"NOW")


class Request:
    def __init__(self, words: list[bytes]) -> None:
        def take(count: int) -> list[bytes]:
            return [words.pop(0) for _ in range(count)]

        name = words.pop(0).decode().removeprefix("LOCK.")
        self.verb, self.keys = name.removeprefix("M"), take(int(words.pop(0)) if name[0] == "M" else 1)
        owner = words.pop(0) if self.verb in ("RENEW", "RELEASE", "CONVERT", "EXEC") else b""
        self.ms = int(words.pop(0)) if self.verb in ("ACQUIRE", "RENEW", "AWAIT") else 0
        self.options: dict[str, list[bytes]] = {}
        while words and (self.verb != "EXEC" or words[0] == b"FENCE"):
            option = words.pop(0)
            count = int(words.pop(0)) if option == b"HOLDING" else 2 if option == b"REPLYTO" else option not in _FLAGS
            self.options[option.decode()] = take(count)
        self.owner, self.write = owner or self.text("OWNER"), words

    def text(self, name: str) -> bytes:
        return b"".join(self.options.get(name, ()))

    def number(self, name: str, otherwise: float) -> Any:
        return int(self.text(name)) if name in self.options else otherwise


@dataclass(eq=False)
class _Party:
    """It holds a lock, or waits for one."""

    request: Request
    since: float
    limit: float
    weight: int
    fence: int = 0
    deadline: float = 0
    kept_until: float = 0
    seats: list[int] = field(default_factory=list)
    entries: set[bytes] = field(default_factory=set)

    @property
    def owner(self) -> bytes:
        return self.request.owner


class Model:
    def __init__(self) -> None:
        self.holds: defaultdict[bytes, list[_Party]] = defaultdict(list)
        self._queue: dict[bytes, _Party] = {}
        self._last_fence, self._now = 0, 0.0

    def run(self, request: Request, now: float) -> Any:
        """Gives None for a guarded write that may run."""
        self._now = now
        for key in request.keys:
            self.holds[key] = [it for it in self.holds[key] if max(it.deadline, it.kept_until) > now]
        holds = [self._hold_of(request, key) for key in request.keys]
        hold = holds[0] if all(holds) else None
        match request.verb:
            case "ACQUIRE":
                return self._acquire(request, hold)
            case "RENEW":
                return self._renew(hold, request.ms) if hold else 0
            case "RELEASE":
                return self._release(request, [it for it in holds if it])
            case "INFO":
                return self._info(request.keys[0])
            case "AWAIT":
                fences = [it.fence for it in self.holds[request.keys[0]] if it.deadline > now]
                is_there = any(request.number("AFTER", 0) < it == request.number("ENDED", it) for it in fences)
                return 1 if is_there == ("AFTER" in request.options) else NOT_YET
        if not hold:
            return ResponseError("LOCKLOST the owner does not hold this lock")
        return self._convert(request, hold) if request.verb == "CONVERT" else None

    def _hold_of(self, request: Request, key: bytes) -> _Party | None:
        own = (it for it in self.holds[key] if it.owner == request.owner and it.deadline > self._now)
        return next((it for it in own if it.fence == request.number("FENCE", it.fence)), None)

    def _party(self, request: Request, weight: int) -> _Party:
        return _Party(
            request, self._now, math.inf if "SHARED" in request.options else request.number("LIMIT", 1), weight
        )

    def _renew(self, hold: _Party, ttl: int) -> int:
        hold.deadline = max(hold.deadline, min(self._now + ttl, hold.since + hold.request.number("MAXHOLD", math.inf)))
        return int(hold.deadline - self._now)

    def _acquire(self, request: Request, hold: _Party | None) -> Any:
        if not hold:
            hold, given = self._party(request, request.number("WEIGHT", 1)), request.options
            if (
                request.ms < 1
                or not 1 <= hold.weight <= hold.limit
                or ("KEEPALIVE" in given and "MAXHOLD" not in given)
            ):
                return ResponseError(
                    "the ttl must be positive, the weight from 1 to the limit, and KEEPALIVE needs MAXHOLD"
                )
            if reason := self._obstacle(hold):
                return self._refuse(hold, ResponseError(f"LOCKBUSY {reason} retry=0 waiters=0"))
            self._take_fence(hold)
            hold.kept_until = self._now + request.number("MINHOLD", 0)
            if "SEATS" in given:
                taken = {seat for it in self.holds[request.keys[0]] for seat in it.seats}
                hold.seats = sorted(set(range(len(taken) + hold.weight)) - taken)[: hold.weight]
            for key in request.keys:
                self.holds[key].append(hold)
        hold.entries.add(request.text("ENTRY"))
        return [hold.owner, hold.fence, self._renew(hold, request.ms), hold.seats]

    def _take_fence(self, hold: _Party) -> None:
        self._queue.pop(hold.owner, None)
        hold.fence = self._last_fence = self._last_fence + 1

    def _fits(self, party: _Party, counts: Callable[[_Party], object] = bool) -> bool:
        """Whether there is room for it beside those holds that count."""
        crowds = (
            [party, *(it for it in self.holds[key] if it.owner != party.owner and counts(it))]
            for key in party.request.keys
        )
        return all(sum(it.weight for it in crowd) <= min(it.limit for it in crowd) for crowd in crowds)

    def _obstacle(self, party: _Party) -> str | None:
        if not self._fits(party):
            return "minhold" if self._fits(party, lambda it: it.deadline > self._now) else "held"
        first = next((it for it in self._queue.values() if set(it.request.keys) & set(party.request.keys)), party)
        return None if first.owner == party.owner else "queue"

    def _refuse(self, party: _Party, refusal: object) -> Any:
        """Gives a request that waits its place in the queue, unless its wait could never end."""
        if "WAIT" not in party.request.options or party.owner in self._queue:
            return refusal
        # A waiter is stuck if it does not fit beside the holds that stuck waiters are inside.
        stuck, count = [*self._queue.values(), party], 0
        while count != len(stuck):
            kept = {owner for it in stuck for owner in (it.owner, *it.request.options.get("HOLDING", ()))}
            inside = {hold for holds in self.holds.values() for hold in holds if hold.owner in kept}
            count, stuck = len(stuck), [it for it in stuck if not self._fits(it, inside.__contains__)]
        if party in stuck:
            return ResponseError(f"LOCKDEADLOCK this request waits for holds that wait for it, on {party.request.keys}")
        self._queue[party.owner] = party
        return refusal

    def _convert(self, request: Request, hold: _Party) -> Any:
        wanted = self._party(request, hold.weight)
        if wanted.limit < hold.limit:
            if not self._fits(wanted):
                return self._refuse(wanted, NOT_YET)
            self._take_fence(hold)
        self._queue.pop(hold.owner, None)
        hold.limit = wanted.limit
        return hold.fence

    def _release(self, request: Request, holds: list[_Party]) -> int:
        self._queue.pop(request.owner, None)
        holds = [it for it in holds if request.text("ENTRY") in it.entries]
        for hold in holds:
            if "ENTRY" in request.options:
                hold.entries.discard(request.text("ENTRY"))
            else:
                hold.deadline, hold.kept_until = 0, 0 if "NOW" in request.options else hold.kept_until
        return len(holds)

    def _info(self, key: bytes) -> Any:
        holders = [self._describe(it) for it in self.holds[key]]
        queue = [self._describe(it) for it in self._queue.values() if key in it.request.keys]
        return {b"holds": 0, b"waiters": 0, b"holders": holders, b"queue": queue} if holders or queue else None

    def _describe(self, it: _Party) -> dict[bytes, Any]:
        age, ttl = int(self._now - it.since), int(max(it.deadline, it.kept_until) - self._now)
        return {
            **{b"owner": it.owner, b"meta": it.request.text("META"), b"fence": it.fence, b"seats": it.seats},
            **{b"limit": None if it.limit == math.inf else it.limit, b"weight": it.weight},
            **{b"age": age, b"waited": age, b"ttl": ttl, b"state": b"held" if it.deadline > self._now else b"minhold"},
        }
