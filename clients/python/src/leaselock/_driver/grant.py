"""One hold on the server: renewing it, writing under it, converting it, and ending it."""

import math
import os
from collections.abc import Callable
from typing import Any, Protocol

from redis import ResponseError

from .._protocol import faults
from .._protocol.lease import Lease
from .._protocol.terms import Command, Terms, bound, bulk, describe
from ..errors import LockBusyError, LockLostError, LockReleaseError
from .agenda import Item
from .call import Call
from .claim import RELEASE_WAIT_S, Claim
from .inbox import Inbox
from .observing import Observer
from .runtime import Lane, log, now

_LONGEST_WRITE_WAIT_S = 30.0
_REASONS = {
    "gone": "the server no longer has the hold",
    "expired": "its lease is running out",
    "closed": "its Locks has been closed",
    "released": "it has been released",
    "handed_over": "it has been handed over",
    "forked": "it belongs to the parent process",
}


class Holder(Protocol):
    def is_at_work(self) -> bool: ...

    def tell(self) -> None: ...


class Grant:
    """With re-entry it has several holders. It is renewed only while one of them is at work."""

    takes_inbox = True
    _observer: Observer | None = None
    _observe_end: Callable[[str], None] | None = None

    def __init__(self, claim: Claim, terms: Terms, reply: list[Any], deadline: float) -> None:
        self.claim, self.keys, self.needs_inbox = claim, claim.keys, terms.keepalive
        self.lease = Lease(claim.ttl, terms.keepalive, deadline)
        self.fence: int = reply[1]
        self.seats: tuple[int, ...] = tuple(reply[3]) if terms.seats else ()
        self.limit, self.weight = bound(terms.shared, terms.limit), terms.weight or 1
        """The loosest limit that the server may have for it."""
        self.holders: list[Holder] = []
        self.bucket: set[Item] | None = None
        self.is_released = False
        self._known_fence: int | None = self.fence
        """None while a conversion may have changed it."""
        self._sent_fence: int | None = None
        self._strictest = 1.0
        """A conversion to this limit got no reply, and may yet arrive."""
        self._is_converting = self._has_told = False
        self._renewal: tuple[int, bytes] | None = None
        self._inbox: Inbox | None = None
        self._failure: Exception | None = None

    @property
    def is_inherited(self) -> bool:
        return self.claim.hub.pid != os.getpid()

    @property
    def is_settled(self) -> bool:
        """No conversion is under way, or may yet arrive."""
        return self._known_fence is not None and not self._is_converting and self._strictest <= self.limit

    def start(self, call: Call, observer: Observer | None = None) -> None:
        hub, at = self.claim.hub, now()
        if observer:
            self._observer, self._observe_end = observer, observer("hold", self.keys)
        with hub.mutex:
            if self.needs_inbox:
                self._bind(None if call.unsure else call.inbox)  # A resend keeps the first request's binding.
            hub.agenda.plan(self, self.lease.renew_at, at)

    def covers(self, keys: tuple[bytes, ...], terms: Terms) -> bool:
        """Whether it gives all that such a request would."""
        return (
            set(keys) <= set(self.keys)
            and self.limit <= bound(terms.shared, terms.limit)
            and self.weight >= (terms.weight or 1)
            and (bool(self.seats) or not terms.seats)
        )

    def error(self, reason: str, words: str | None = None) -> LockLostError:
        error = LockLostError(f"{describe(self.keys)} is lost: {words or _REASONS[reason]}")
        error.reason, error.__cause__ = reason, self._failure
        return error

    # The agenda and the courier call the next methods, with the mutex held.

    def review(self, at: float) -> None:
        hub, lease = self.claim.hub, self.lease
        if self.is_released:
            return
        if not any(holder.is_at_work() for holder in self.holders):
            # Its caller was interrupted just as it took the lock, or just as it left its block.
            self.stop()
            self._observe("error")
            self.claim.release_later(False, lease.deadline, self._let_lapse)
            return
        if lease.review(at):
            hub.courier.add(self)
        self._follow_lease(at)

    def time_left(self, at: float) -> float:
        return self.lease.time_left(at)

    def command(self, inbox: bytes | None, tag: bytes) -> bytes | None:
        if self.lease.ended:
            return None
        claim, fence = self.claim, self._known_fence
        if not self._renewal or fence != self._sent_fence:
            words = claim.command(b"RENEW", claim.owner, round(claim.ttl * 1000), b"UPTO", *_fenced(fence))
            self._renewal, self._sent_fence = (len(words), bulk(words, claim.hub.encoder.encode)), fence
        count, data = self._renewal
        if not inbox:
            return b"*%d\r\n%b" % (count, data)
        if self.needs_inbox:
            count, data = count + 1, data + b"$9\r\nKEEPALIVE\r\n"
        return b"*%d\r\n%b$7\r\nREPLYTO\r\n$%d\r\n%b\r\n$%d\r\n%b\r\n" % (
            count + 3,
            data,
            len(inbox),
            inbox,
            len(tag),
            tag,
        )

    def answered(self, sent_at: float, inbox: Inbox | None, reply: Any) -> None:
        lease, at = self.lease, now()
        if lease.ended:
            return
        if isinstance(reply, Exception):
            self._failure = reply
            lease.retry(at)
        elif not reply and self._is_outdated(self._sent_fence):
            lease.retry(at)
        else:
            self._failure = None
            lease.renewed(sent_at, reply / 1000)
            if self.needs_inbox:
                self._bind(inbox)
        if lease.review(at):
            self.claim.hub.courier.add(self)
        self._follow_lease(at)

    # The next methods are for any thread.

    def catch_up(self, may_reprieve: bool) -> None:
        """Reads the clock, since after a pause of the process the holder may wake before the timer does."""
        with self.claim.hub.mutex:
            lease, at = self.lease, now()
            if lease.review(at):
                # The timer sends it, as this thread may be interrupted.
                lease.retry(at, 0)
                lease.review_at = at
            if lease.reprieve and not may_reprieve:
                lease.tell("expired")
            self._follow_lease(at)

    def close(self, timeout: float) -> None:
        with self.claim.hub.mutex:
            if self.is_released:
                return
            self.lease.tell("closed")
            self.lease.abandon_at = min(self.lease.abandon_at, now() + timeout)
        self.catch_up(may_reprieve=True)

    def give_up(self, reason: str) -> str:
        """Ends the renewals, and sends nothing. Gives the reason that stands, which may be an earlier one."""
        with self.claim.hub.mutex:
            self.lease.end(reason)
            self._follow_lease(now())
            return self.lease.ended or reason

    def stop(self) -> None:
        """Ends the renewals. Whoever calls this sends the release."""
        with self.claim.hub.mutex:
            self.is_released, self.claim.close = True, None
            self.lease.end("released")
            self._follow_lease(0)

    async def execute(self, command: Command) -> Any:
        claim, lease = self.claim, self.lease
        wait = min(max(lease.notice_at - now(), RELEASE_WAIT_S), _LONGEST_WRITE_WAIT_S)
        call = Call(claim.hub, self.keys, wait, Lane.WRITES)
        call.once = True
        while not lease.ended:
            fence = self._known_fence
            try:
                return await call.send((b"LOCK.EXEC", self.keys[0], claim.owner, *_fenced(fence), *command))
            except ResponseError as error:
                if faults.code(error) != "LOCKLOST":
                    raise
                if not self._is_outdated(fence):
                    self.give_up("gone")
        raise self.error(lease.told or lease.ended)

    async def convert(self, call: Call, limit: float, holding: Command) -> None:
        if len(self.keys) > 1:
            raise ValueError("only a hold of one key can be converted")
        if limit > self.limit and len(self.holders) > 1:
            raise ValueError("a hold that is re-entered cannot be loosened")
        if limit < self._strictest:
            raise ValueError("an earlier conversion got no reply and may yet loosen the hold, so take a new one")
        with self.claim.hub.mutex:
            if self._is_converting:
                raise ValueError("the hold is being converted already")
            before, self._is_converting = (self.limit, self._known_fence), True
        try:
            # Whatever becomes of the conversion, the looser of the two limits is true.
            self.limit, self._known_fence = max(limit, self.limit), None
            may_try = True
            while (fence := await self._convert(call, limit, holding, may_try)) is None:
                if call.left() <= 0:
                    raise LockBusyError(f"{describe(self.keys)} is busy: held")
                may_try = False
            self.fence, self._known_fence, self.limit = fence, fence, limit
        except BaseException as error:
            if faults.code(error) == "LOCKLOST":
                self.give_up("gone")
                raise self.error(self.lease.told or "gone") from error
            if not (call.queued or call.unsure or faults.code(error) == "NOREPLICAS"):
                self.limit, self._known_fence = before
            elif not self.lease.ended and not isinstance(error, GeneratorExit):
                await self._settle()
            raise
        finally:
            self._is_converting = False

    async def end(self, skip_min_hold: bool) -> None:
        """Releases. Raises if the hold may not have covered the work, or if the server did not answer."""
        lease, is_whole, failure = self.lease, None, None
        with self.claim.hub.mutex:
            if self.is_released:
                return
            ended_at = now()
            self.stop()
        if lease.ended == "handed_over":
            return
        if lease.ended != "closed":
            try:
                is_whole = await self.claim.release(skip_min_hold, lease.deadline, give_up=self._let_lapse)
            except LockReleaseError as error:
                log.warning("%s", error)
                failure = error
        reason = lease.loss_at_release(ended_at, is_whole)
        self._observe("lost" if reason else "error" if failure else "ok")
        if reason:
            raise self.error(reason, "it ended before its release" if lease.ended == "released" else None)
        if failure:
            raise failure

    async def _convert(self, call: Call, limit: float, holding: Command, may_try: bool) -> int | None:
        claim = self.claim
        command = claim.command(b"CONVERT", claim.owner, *(("SHARED",) if limit == math.inf else ("LIMIT", limit)))
        try:
            fence: int | None = await call.send(
                lambda ms: (*command, b"WAIT", ms, *holding) if ms else command, may_try
            )
            return fence
        finally:
            if call.unsure:
                self._strictest = max(self._strictest, limit)

    async def _settle(self) -> None:
        """Asking for the looser limit withdraws a conversion that waits, and tells the fence."""
        try:
            if fence := await self._convert(Call(self.claim.hub, self.keys, RELEASE_WAIT_S), self.limit, (), True):
                self.fence = self._known_fence = fence
        except faults.FAILURES as error:
            if faults.code(error) == "LOCKLOST":
                self.give_up("gone")
                return
            log.warning("cannot take back the conversion of %s: %s", describe(self.keys), error)

    def _is_outdated(self, fence: int | None) -> bool:
        """Whether a conversion may explain a refusal of this fence."""
        return fence is not None and fence != self._known_fence

    def _observe(self, outcome: str) -> None:
        end, self._observe_end = self._observe_end, None
        if end:
            end(outcome)

    def _follow_lease(self, at: float) -> None:
        lease, claim = self.lease, self.claim
        if not lease.ended:
            claim.hub.agenda.plan(self, lease.review_at, at)
        else:
            claim.hub.agenda.drop(self)
            if self._inbox:
                self._inbox.bound.discard(self._unbind)
            if lease.ended == "closed":
                self._let_lapse()
        if lease.told and not self._has_told:
            self._has_told = True
            for holder in list(self.holders):
                holder.tell()
            if self._observer and lease.told in ("gone", "expired"):
                self._observer("loss", self.keys)(lease.told)
        if self._observe_end and lease.ended and lease.ended != "released":
            self._observe("handed_over" if lease.ended == "handed_over" else "lost")

    def _let_lapse(self) -> None:
        """Or the connection would keep the hold until its `max_hold`. Other holds bind themselves again."""
        inbox, self._inbox = self._inbox, None
        if inbox:
            inbox.close("a hold is left to lapse")

    def _bind(self, inbox: Inbox | None) -> None:
        if self._inbox:
            self._inbox.bound.discard(self._unbind)
        self._inbox = inbox
        if inbox:
            inbox.bound.add(self._unbind)
        if not inbox or inbox.failure:
            self.lease.retry(now())

    def _unbind(self) -> None:
        with self.claim.hub.mutex:
            self.lease.renew_at = 0
        self.catch_up(may_reprieve=True)


def _fenced(fence: int | None) -> Command:
    return () if fence is None else (b"FENCE", fence)
