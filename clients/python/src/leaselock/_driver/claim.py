"""One owner's commands on its keys: acquiring, and leaving nothing behind."""

import secrets
from collections.abc import Callable, Sequence
from typing import Any

from .._protocol import faults
from .._protocol.lease import RETRY_PAUSE_S, is_fresh
from .._protocol.terms import Argument, Command, describe, pack
from ..errors import LockBusyError, LockReleaseError
from .agenda import Item
from .call import Call
from .hub import Hub
from .inbox import Inbox
from .runtime import Lane, log, now

RELEASE_WAIT_S = 2.0
_STRAY_S = 1.0  # for an acquire that got no reply to arrive after all


def new_owner() -> bytes:
    return secrets.token_hex(16).encode()


class Claim:
    __slots__ = ("_source", "call", "close", "entry", "hub", "is_granted", "keys", "ledger", "owner", "ttl")

    def __init__(self, hub: Hub, keys: tuple[bytes, ...], owner: bytes, ttl: float, ledger: set["Claim"]) -> None:
        self.hub, self.keys, self.owner, self.ttl = hub, keys, owner, ttl
        self._source = hub.source()
        """A background release needs the user's settings, even if the user has dropped its client."""
        self.ledger = ledger
        """The claim is in this set for as long as it may have something on the server."""
        self.entry: Command = ()
        """`ENTRY` and a name, for an owner that other callers may use too."""
        self.call: Call | None = None
        self.is_granted = False
        self.close: Callable[[float], None] | None = None
        """Once there is a holder, this tells it of the closing, and sets the time that it has left."""

    def command(self, verb: bytes, *args: Argument) -> Command:
        if len(self.keys) == 1:
            return (b"LOCK." + verb, self.keys[0], *args)
        return (b"LOCK.M" + verb, len(self.keys), *self.keys, *args)

    async def acquire(
        self, call: Call, words: Sequence[Argument], holding: Command, keepalive: bool
    ) -> tuple[Any, float]:
        """Returns the grant and its deadline. After any exception, the caller must `withdraw`."""
        command = self.command(b"ACQUIRE", round(self.ttl * 1000), b"OWNER", self.owner, b"WHY", *words, *self.entry)
        self.call, may_try = call, not keepalive
        self.ledger.add(self)
        while True:
            try:
                grant = await call.send(lambda ms: (*command, b"WAIT", ms, *holding) if ms else command, may_try)
            except LockBusyError as busy:
                if call.left() <= 0 or busy.reason == "deadlock":
                    raise
                if not may_try and busy.reason == "owner":
                    await call.pause()  # Two callers with one token take over each other's turn.
                may_try = False
                continue
            is_resend, self.is_granted = self.is_granted, True
            call.check_open()
            deadline = call.sent_at + grant[2] / 1000
            # A slow reply, as after a reconnection, vouches for little of the lease. Asking again renews it.
            if is_resend or call.once or is_fresh(deadline - now(), self.ttl):
                return grant, deadline

    async def withdraw(self, failure: BaseException) -> None:
        """Takes back whatever the acquire may have left. NOW, since no work was done for MINHOLD to protect."""
        call, until = self.call, now() + self.ttl
        if not call or not (self.is_granted or call.queued or call.unsure):
            self.ledger.discard(self)
        elif isinstance(failure, GeneratorExit) or (
            isinstance(failure, Exception) and faults.classify(failure).is_broken
        ):
            # The caller cannot wait, or has waited for this server long enough.
            self.release_later(True, until)
        else:
            try:
                # The ordinary lane keeps the release behind a request that is still on its way.
                await self.release(True, until, Lane.ORDINARY if call.unsure else Lane.RELEASES)
            except LockReleaseError as error:
                log.warning("%s", error)

    async def release(
        self, skip_min_hold: bool, until: float, lane: Lane = Lane.RELEASES, give_up: Callable[[], None] | None = None
    ) -> bool | None:
        """Returns whether every key was still held, or None if an earlier send may have released them."""
        call = Call(self.hub, self.keys, RELEASE_WAIT_S, lane)
        try:
            count = await call.send(self.release_command(skip_min_hold))
        except faults.FAILURES as error:
            is_retried = faults.classify(error).transient
            self.release_later(skip_min_hold, until if is_retried else 0, give_up)
            outlook = "is being retried" if is_retried else "is left to lapse"
            raise LockReleaseError(f"cannot release {describe(self.keys)}, which {outlook}: {error}") from error
        except BaseException:
            self.release_later(skip_min_hold, until, give_up)
            raise
        self.released(skip_min_hold)
        return True if count == len(self.keys) else None if call.unsure else False

    def released(self, skip_min_hold: bool) -> None:
        """The server has answered a release, which may have overtaken an acquire that got no reply."""
        self.ledger.discard(self)
        call, self.call = self.call, None
        if call and call.unsure:
            self.release_later(skip_min_hold, now() + self.ttl + _STRAY_S, delay=_STRAY_S)

    def release_later(
        self, skip_min_hold: bool, until: float, give_up: Callable[[], None] | None = None, delay: float = 0
    ) -> None:
        release = _BackgroundRelease(self, skip_min_hold, until, give_up)
        with self.hub.mutex:
            self.hub.agenda.plan(release, now() + delay, now())

    def release_command(self, skip_min_hold: bool) -> Command:
        return self.command(b"RELEASE", self.owner, *self.entry, *[b"NOW"] * skip_min_hold)


class _BackgroundRelease:
    """It is sent until it is answered, or until the lease would have ended."""

    takes_inbox = needs_inbox = False

    def __init__(self, claim: Claim, skip_min_hold: bool, until: float, give_up: Callable[[], None] | None) -> None:
        self.keys = claim.keys
        self.bucket: set[Item] | None = None
        self._claim, self._skip_min_hold, self._until, self._give_up = claim, skip_min_hold, until, give_up

    def review(self, at: float) -> None:
        if at < self._until:
            self._claim.hub.courier.add(self)
            return
        self._claim.ledger.discard(self._claim)
        if self._give_up:
            self._give_up()

    def time_left(self, at: float) -> float:
        return self._until - at

    def command(self, inbox: bytes | None, tag: bytes) -> bytes:
        return pack(self._claim.release_command(self._skip_min_hold), self._claim.hub.encoder.encode)

    def answered(self, sent_at: float, inbox: Inbox | None, reply: Any) -> None:
        if not isinstance(reply, Exception):
            self._claim.released(self._skip_min_hold)
            return
        if not faults.classify(reply).transient:
            self._until = 0
        self._claim.hub.agenda.plan(self, now() + RETRY_PAUSE_S, now())
