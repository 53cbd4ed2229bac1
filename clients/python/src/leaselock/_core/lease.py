"""A grant's life on this process's clock: when to renew it, and when to tell its holder that it is lost."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from redis import exceptions

from ..errors import LockLostError
from . import faults
from .call import Call
from .claim import RENEW_AFTER, Claim
from .inbox import Inbox
from .node import Node
from .router import RETRY_PAUSE_S, Router
from .runtime import Cancellable
from .terms import Command, describe

_NOTICE = 1 / 5  # of the lease: how long before it can end the holder is told to stop
_SHORT_LEASE_S = 30.0  # while a replica is away, the server renews a longer lease by only about this much
_PAUSE = 1 / 10  # of ttl: a timer that is this late shows that the process was paused
_BATCH = 256

_REASONS = {
    "gone": "the server no longer has the hold",
    "expired": "its lease is running out",
    "closed": "its Locks has been closed",
    "released": "it has been released",
    "forked": "it belongs to the parent process",
}


class Lease:
    def __init__(
        self, claim: Claim, node: Node, ttl_ms: int, deadline: float, keepalive: bool, on_lost: Callable[[], None]
    ) -> None:
        self.claim = claim
        self.node = node
        self.deadline = deadline
        """The monotonic time until which the hold is sure to last."""
        self.lost: str | None = None
        self.over = False
        self.reprieve: float | None = None
        """Until when a keep-alive hold may prove that it has outlasted a pause."""
        self.converted_fence: int | None = None
        """A failover can undo a conversion but keep the hold, which only the fence shows."""
        self._ttl_ms, self._ttl = ttl_ms, ttl_ms / 1000
        self._notice = self._ttl * _NOTICE
        self._keepalive = keepalive
        self._on_lost = on_lost
        self._inbox: Inbox | None = None
        self._renew_at = self._review_at = deadline - self._ttl * (1 - RENEW_AFTER)
        self._renewing = False
        self._failure: Exception | None = None
        self._timer: Cancellable | None = None
        self._mutex = threading.RLock()

    @property
    def inherited(self) -> bool:
        return self.claim.router.pid != os.getpid()

    def is_due(self) -> bool:
        return time.monotonic() >= self.deadline - self._notice

    def review(self) -> None:
        """Does what the clock calls for, and sets the timer for the next time that it will."""
        with self._mutex:
            if self.over:
                return
            now, notice_at = time.monotonic(), self.deadline - self._notice
            if now < notice_at:
                self.reprieve = None
            elif self._keepalive and not self.reprieve and now > self._review_at + self._ttl * _PAUSE:
                self.reprieve = now + self._ttl
            give_up_at = self.reprieve or notice_at
            if now >= give_up_at:
                self.lose("expired")
                return
            renew = not self._renewing and now >= self._renew_at
            self._renewing |= renew
            self._review_at = give_up_at if self._renewing else min(self._renew_at, give_up_at)
            if self._timer:
                self._timer.cancel()
            self._timer = self.claim.router.io.later(self._review_at - now, self.review)
        if renew:
            Renewer.of(self.claim.router, self.node).add(self)

    def renewal(self, *words: str) -> Command:
        return self.claim.command("RENEW", self.claim.owner, self._ttl_ms, "UPTO", *words)

    def renewed(self, sent_at: float, reply: int | Exception) -> None:
        with self._mutex:
            self._renewing = False
            if isinstance(reply, Exception):
                self._failure = reply
            elif reply / 1000 <= min(self._ttl, _SHORT_LEASE_S) * _NOTICE:
                self.lose("expired" if reply else "gone")
            else:
                self._failure, self.deadline = None, sent_at + reply / 1000
                self._notice = min(self._ttl, max(reply / 1000, _SHORT_LEASE_S)) * _NOTICE
            if self._failure or self.needs_binding:
                self._renew_at = time.monotonic() + min(RETRY_PAUSE_S, self._ttl * RENEW_AFTER)
            else:
                self._renew_at = sent_at + min(self._ttl, self.deadline - sent_at) * RENEW_AFTER
        self.review()

    @property
    def needs_binding(self) -> bool:
        inbox = self._inbox
        return self._keepalive and not self.over and (not inbox or inbox.closed or inbox is not self.node.inbox)

    def bind(self, inbox: Inbox | None) -> None:
        """Notes the connection that keeps the hold alive."""
        with self._mutex:
            if self._inbox:
                self._inbox.bound.discard(self._unbind)
            self._inbox = None if self.over else inbox
            if self._inbox:
                self._inbox.bound.add(self._unbind)
            if self.needs_binding:
                self._renew_at = 0

    def lose(self, reason: str) -> None:
        with self._mutex:
            if not self.over:
                self.lost = reason
                self.stop()
                self._on_lost()

    def stop(self) -> None:
        with self._mutex:
            self.over, self.reprieve = True, None
            if self._timer:
                self._timer.cancel()
                self._timer = None
            if self._inbox:
                self.bind(None)

    def error(self, reason: str, words: str | None = None) -> LockLostError:
        error = LockLostError(f"{describe(self.claim.keys)} is lost: {words or _REASONS[reason]}")
        error.reason, error.__cause__ = reason, self._failure
        return error

    def _unbind(self) -> None:
        self.bind(None)
        self.review()


class Renewer:
    """Pipelines one node's renewals. It runs only while some are due, and apart from the timer, since it can hang."""

    def __init__(self, router: Router, node: Node) -> None:
        self._router, self._node = router, node
        self._due: deque[Lease] = deque()
        self._running = False
        self._mutex = threading.RLock()

    @classmethod
    def of(cls, router: Router, node: Node) -> "Renewer":
        renewer: Renewer = router.renewers.get(node) or router.renewers.setdefault(node, cls(router, node))
        return renewer

    def add(self, lease: Lease) -> None:
        with self._mutex:
            self._due.append(lease)
            if not self._running:
                self._router.io.spawn(self._run())
                self._running = True

    async def _run(self) -> None:
        while True:
            with self._mutex:
                batch = [self._due.popleft() for _ in range(min(_BATCH, len(self._due)))]
                if not batch:
                    self._running = False
                    return
            try:
                if batch := [lease for lease in batch if not lease.over]:
                    await self._renew(batch)
            except BaseException:
                self._running = False  # These holders are told by the clock, and later ones get a new run.
                raise

    async def _renew(self, batch: list[Lease]) -> None:
        node, sent_at = self._node, time.monotonic()
        fences = {lease: fence for lease in batch if (fence := lease.converted_fence)}
        commands = [lease.renewal() for lease in batch]
        commands += [("LOCK.AWAIT", *lease.claim.keys, 0, "ENDED", fence) for lease, fence in fences.items()]
        try:
            replies = await node.exchange(commands, lane=node.renewal_lane)
        except Exception as error:
            replies = [error] * len(commands)
        for (lease, fence), ended in zip(fences.items(), replies[len(batch) :], strict=True):
            if ended == 1 and lease.converted_fence == fence:
                lease.lose("gone")
        if failure := next((it for it in replies if isinstance(it, Exception) and faults.is_passing(it)), None):
            await self._router.recover(node, failure)
        healthy = True
        for lease, reply in zip(batch, replies, strict=False):
            if isinstance(reply, Exception):
                with suppress(exceptions.SlotNotCoveredError):
                    lease.node = self._router.node_for(lease.claim.keys)
            moved = isinstance(reply, exceptions.AskError)
            if healthy and (moved or (lease.needs_binding and reply and not isinstance(reply, Exception))):
                try:
                    reply = await self._renew_alone(lease)
                except Exception:
                    healthy = False  # One timeout is enough. The others' turn comes again.
            lease.renewed(sent_at, reply)

    async def _renew_alone(self, lease: Lease) -> int:
        """Follows a redirect, or binds a keep-alive hold again."""
        call = Call(self._router, lease.claim.keys)
        binding = lease.needs_binding
        reply: int = await call.send((lambda _: lease.renewal("KEEPALIVE")) if binding else lease.renewal())
        lease.node = call.node
        if binding:
            lease.bind(call.inbox)
        return reply
