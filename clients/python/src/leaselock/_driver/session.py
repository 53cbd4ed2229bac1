"""What one `Locks` has under way, and which holds each caller is inside."""

import uuid
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from .._protocol.terms import Command, Key, Terms, bound, fields, guarded, ms
from ..errors import LockClosedError
from .call import Call
from .claim import RELEASE_WAIT_S, Claim
from .entry import Entry
from .grant import Grant
from .hub import Hub
from .runtime import now

_MOST_NESTED = 64  # As many as HOLDING takes.
_CLOSE_POLL_S = 0.01

# The context alone would not do, as a child task inherits it while its parent goes on and may release. Nor would the
# thread alone, as a pool's thread can enter a block for one request and then serve another.
_entered: ContextVar[tuple[tuple[object, Entry], ...]] = ContextVar("leaselock", default=())


class Leader(NamedTuple):
    meta: str
    fence: int


class Session:
    def __init__(self, hub: Callable[[], Hub], prefix: Key) -> None:
        self._hub, self._prefix = hub, prefix
        self._closed = False
        self._ledger: set[Claim] = set()
        self._calls: dict[Call, object] = {}
        """Those that may be waiting, and their callers."""

    async def acquire(self, entry: Entry, names: Key | Sequence[Key], terms: Terms) -> None:
        """After any exception, the caller must discard the entry."""
        hub = self._hub()
        keys, outer = self._keys(hub, names), _outer_grants(hub)
        call = Call(hub, keys, terms.wait)
        try:
            self._begin(call)
            for grant in outer if terms.reentrant else ():
                if grant.covers(keys, terms):
                    entry.join(grant)
                    await entry.verify()
                    return
            claim = entry.claim = Claim(hub, keys, new_owner(), ms("ttl", terms.ttl) / 1000, self._ledger)
            reply, deadline = await claim.acquire(call, terms.words(), _holding(outer), terms.keepalive)
            entry.join(grant := Grant(claim, terms, reply, deadline))
            claim.close = grant.close
            grant.start(call)
            call.check_open()
            entry.check()
        finally:
            self._calls.pop(call, None)

    def enter(self, entry: Entry) -> None:
        """Notes that the caller is inside the entry's block, until it leaves."""
        still = [pair for pair in _entered.get() if pair[1].is_at_work()][1 - _MOST_NESTED :]
        _entered.set((*still, (entry.grant.claim.hub.io.caller(), entry)))

    async def execute(self, entry: Entry, command: Command) -> Any:
        entry.check_ours()
        return _decoded(await entry.grant.execute(guarded(command)), entry.grant.claim.hub.encoder.decode)

    async def convert(self, entry: Entry, shared: bool, limit: int | None, wait: float) -> int:
        Terms.of({"shared": shared, "limit": limit, "wait": wait})
        if shared and limit is not None:
            raise ValueError("give shared or limit, not both")
        await entry.verify()
        grant, hub = entry.grant, entry.grant.claim.hub
        call = Call(hub, grant.keys, wait)
        try:
            self._begin(call)
            await grant.convert(
                call, bound(shared, limit), _holding([it for it in _outer_grants(hub) if it is not grant])
            )
        finally:
            self._calls.pop(call, None)
        return grant.fence

    async def leader(self, name: Key, after: int, wait: float) -> Leader | None:
        hub = self._hub()
        (key,) = self._keys(hub, [name])
        call, count = Call(hub, (key,), wait), 100
        try:
            self._begin(call)
            while True:
                info = fields(await call.send(("LOCK.INFO", key, "COUNT", count)))
                for holder in map(fields, info.get(b"holders", ())):
                    if holder[b"fence"] > after and holder[b"state"] != b"minhold":
                        return Leader(hub.encoder.decode(holder[b"meta"], force=True), holder[b"fence"])
                if info.get(b"holds", 0) > count:
                    count = info[b"holds"]
                elif call.left() <= 0:
                    return None
                else:
                    await call.send(lambda wait_ms: ("LOCK.AWAIT", key, wait_ms, "AFTER", after))
        finally:
            self._calls.pop(call, None)

    async def close(self, timeout: float | None) -> bool:
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout must be 0 seconds or more, not {timeout}")
        hub, self._closed = self._hub(), True
        calls = self._calls.copy()
        for call in calls:
            call.close()
        claims = [claim for claim in list(self._ledger) if claim.hub is hub]
        own = {grant.claim for grant in _outer_grants(hub)}
        waits = []
        for claim in claims:
            wait = claim.ttl if timeout is None else timeout
            if claim.close:
                claim.close(wait)
            elif claim.call and calls.get(claim.call) is hub.io.caller():
                # Each waiter withdraws its own request, but one that a signal handler has interrupted cannot.
                await claim.withdraw(LockClosedError())
            else:
                wait = max(wait, RELEASE_WAIT_S)
            if claim not in own:
                waits.append((claim, now() + wait))
        is_complete = True
        for claim, until in waits:
            while claim in self._ledger and now() < until:
                await hub.io.mailbox().take(_CLOSE_POLL_S)
            if claim in self._ledger:
                is_complete = False
                if claim.close:
                    claim.close(0)
        hub.disconnect()
        return is_complete

    def _begin(self, call: Call) -> None:
        self._calls[call] = call.hub.io.caller()
        if self._closed:
            raise LockClosedError("this Locks has been closed")

    def _keys(self, hub: Hub, names: Key | Sequence[Key]) -> tuple[bytes, ...]:
        encode = hub.encoder.encode
        prefix = encode(self._prefix)
        if isinstance(names, Key):
            return (prefix + encode(names),)
        if not names:
            raise ValueError("keys must name at least one lock")
        return tuple(dict.fromkeys(prefix + encode(name) for name in names))


def new_owner() -> bytes:
    return str(uuid.uuid4()).encode()


def _outer_grants(hub: Hub) -> list[Grant]:
    caller = hub.io.caller()
    return [
        entry.grant
        for who, entry in _entered.get()
        if who is caller and entry.is_at_work() and entry.grant.claim.hub is hub
    ]


def _holding(grants: list[Grant]) -> Command:
    owners = list(dict.fromkeys(grant.claim.owner for grant in grants))
    return ("HOLDING", len(owners), *owners) if owners else ()


def _decoded(reply: Any, decode: Callable[[Any], Any]) -> Any:
    """As the user's client would give it."""
    if isinstance(reply, dict):
        return {decode(name): _decoded(value, decode) for name, value in reply.items()}
    if isinstance(reply, list | set):
        return type(reply)(_decoded(part, decode) for part in reply)
    return decode(reply)
