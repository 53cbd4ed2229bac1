"""What one `Locks` has under way, and which holds each caller is inside."""

from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from .._protocol.terms import Command, Key, Terms, bound, guarded, ms
from .._protocol.token import Token
from ..errors import LockClosedError
from . import passing
from .call import Call
from .claim import RELEASE_WAIT_S, Claim, new_owner
from .entry import Entry
from .grant import Grant
from .hub import Hub
from .observing import Observer, observed
from .runtime import now

Result = TypeVar("Result")

_MOST_NESTED = 64  # As many as HOLDING takes.
_CLOSE_POLL_S = 0.01

# The context alone would not do, as a child task inherits it while its parent goes on and may release. Nor would the
# thread alone, as a pool's thread can enter a block for one request and then serve another.
_entered: ContextVar[tuple[tuple[object, Entry], ...]] = ContextVar("leaselock", default=())


class Session:
    def __init__(self, hub: Callable[[], Hub], prefix: Key, observer: Observer | None) -> None:
        self._hub, self._prefix, self._observer = hub, prefix, observer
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
            acquiring = claim.acquire(call, terms.words(), _holding(outer), terms.keepalive)
            reply, deadline = await (observed(self._observer, "wait", keys, acquiring) if self._observer else acquiring)
            self._start(entry, Grant(claim, terms, reply, deadline), call)
        finally:
            self._calls.pop(call, None)

    async def take_over(self, entry: Entry, text: str) -> None:
        """After any exception, the caller must discard the entry."""
        hub, token = self._hub(), Token.parse(text)
        call = Call(hub, token.keys, RELEASE_WAIT_S)
        try:
            self._begin(call)
            claim = entry.claim = Claim(hub, token.keys, token.owner, token.ttl, self._ledger)
            self._start(entry, await passing.take_over(call, claim, token), call)
        finally:
            self._calls.pop(call, None)

    async def hand_over(self, entry: Entry) -> str:
        await entry.verify()
        return await passing.hand_over(entry.grant)

    def _start(self, entry: Entry, grant: Grant, call: Call) -> None:
        entry.join(grant)
        grant.claim.close = grant.close
        grant.start(call, self._observer)
        call.check_open()
        entry.check()

    def enter(self, entry: Entry) -> None:
        """Notes that the caller is inside the entry's block, until it leaves."""
        still = [pair for pair in _entered.get() if pair[1].is_at_work()][1 - _MOST_NESTED :]
        _entered.set((*still, (entry.grant.claim.hub.io.caller(), entry)))

    async def execute(self, entry: Entry, command: Command) -> Any:
        entry.check_ours()
        write = entry.grant.execute(guarded(command))
        reply = await (observed(self._observer, "execute", entry.grant.keys, write) if self._observer else write)
        return _decoded(reply, entry.grant.claim.hub.encoder.decode)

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

    async def look(self, name: Key, wait: float, look: Callable[[Call], Awaitable[Result]]) -> Result:
        hub = self._hub()
        call = Call(hub, self._keys(hub, [name]), wait)
        try:
            self._begin(call)
            return await look(call)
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
