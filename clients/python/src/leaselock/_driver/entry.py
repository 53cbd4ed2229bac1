"""One caller's share of a hold, from before it is asked for until that caller has left."""

from collections.abc import Callable
from contextlib import suppress

from ..errors import LockLostError, LockReleaseError
from .claim import Claim
from .grant import Grant
from .runtime import Flag, now

_REPRIEVE_POLL_S = 0.005


class Entry:
    """Setting `left` is enough to end the renewals, so an exception handler does that before it calls anything."""

    left = False
    claim: Claim | None = None
    grant: Grant
    fence: int | None = None
    """This is for a RedisLock, which has no grant if it has a timeout."""
    scope: Callable[[], object] | None = None
    """A weak reference to something that lives exactly as long as the caller's block."""

    def __init__(self, lost: Flag | None, on_lost: Callable[[], object] | None) -> None:
        self._lost, self._on_lost = lost, on_lost

    def join(self, grant: Grant) -> None:
        self.grant = grant
        grant.holders.append(self)

    def is_at_work(self) -> bool:
        return not self.left and (self.scope is None or self.scope() is not None)

    def tell(self) -> None:
        if self._lost:
            self._lost.set()
        if self._on_lost:
            self.grant.claim.hub.io.notify(self._on_lost)

    def check_ours(self) -> None:
        if self.grant.is_inherited:
            if self._lost:
                self._lost.set()
            raise self.grant.error("forked")
        if self.left:
            raise self.grant.error(self.grant.lease.told or "released")

    def check(self) -> None:
        self.check_ours()
        lease = self.grant.lease
        if now() >= lease.notice_at:
            self.grant.catch_up(may_reprieve=False)
        if lease.told:
            raise self.grant.error(lease.told)

    async def verify(self) -> None:
        """As `check`, but first lets a keep-alive hold prove that it has outlasted a pause."""
        self.check_ours()
        grant, lease = self.grant, self.grant.lease
        while now() >= lease.notice_at and not lease.told and not lease.ended:
            grant.catch_up(may_reprieve=True)
            if lease.reprieve:
                await grant.claim.hub.io.mailbox().take(_REPRIEVE_POLL_S)
        if lease.told:
            raise grant.error(lease.told)

    async def leave(self, skip_min_hold: bool) -> None:
        has_left, self.left = self.left, True
        grant = self.grant
        if has_left or grant.is_inherited:
            return
        with grant.claim.hub.mutex:
            grant.holders = [holder for holder in grant.holders if holder.is_at_work()]
        if not grant.holders:
            await grant.end(skip_min_hold)
        elif grant.lease.ended or now() >= grant.lease.deadline:
            # The server is not asked, so the clock must vouch for this caller's work.
            raise grant.error(grant.lease.told or "expired")

    async def discard(self, failure: BaseException) -> None:
        """For a caller that is not going to get its hold."""
        if hasattr(self, "grant"):
            with self.grant.claim.hub.mutex:
                self.grant.holders = [holder for holder in self.grant.holders if holder.is_at_work()]
            if not self.grant.holders and not isinstance(failure, GeneratorExit):
                with suppress(LockLostError, LockReleaseError):
                    await self.grant.end(skip_min_hold=True)
        elif self.claim:
            await self.claim.withdraw(failure)
