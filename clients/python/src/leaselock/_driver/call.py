"""Gets a command to the right server, through redirects and transient errors, for as long as the caller waits."""

import math
from collections.abc import Callable
from typing import Any

from redis import exceptions

from .._protocol import faults
from .._protocol.lease import LEAST_PATIENCE_S, RETRY_PAUSE_S, patience
from .._protocol.terms import Command, describe, pack
from ..errors import LockClosedError
from .courier import ASKING, MOST_REDIRECTS
from .hub import Hub
from .inbox import Inbox
from .node import Node
from .runtime import Lane, Mailbox, log, now

_LONGEST_WAIT_S = 30.0  # for one request; the server keeps an owner's turn between requests
Request = Callable[[int], Command]


class Call:
    once = False
    """Whether a command that may have run must not be sent again."""
    unsure = False
    """Whether a command may have run although its reply never came."""
    queued = False
    sent_at = 0.0
    inbox: Inbox | None = None
    _closed = False
    _mailbox: Mailbox | None = None
    _breaks = 0

    def __init__(self, hub: Hub, keys: tuple[bytes, ...], wait: float, lane: Lane = Lane.ORDINARY) -> None:
        if not wait >= 0:
            raise ValueError(f"wait must be 0 seconds or more, not {wait}")
        self.hub, self.keys, self._lane = hub, keys, lane
        self._until = now() + wait

    def left(self) -> float:
        return self._until - now()

    def close(self) -> None:
        """Ends the wait, from any thread."""
        self._closed = True
        if mailbox := self._mailbox:
            mailbox.put(None)

    def check_open(self) -> None:
        if self._closed:
            raise LockClosedError(f"the wait for {describe(self.keys)} was ended by close()")

    async def pause(self, seconds: float | None = None) -> None:
        self._mailbox = self.hub.io.mailbox()
        self.check_open()
        await self._mailbox.take(max(0, min(RETRY_PAUSE_S, self.left())) if seconds is None else seconds)

    async def send(self, request: Command | Request, may_try: bool = False) -> Any:
        """A request that is a function gets the milliseconds that it may wait, and is answered through the inbox.

        With `may_try` it is instead a plain try, if that would block nobody and save opening the inbox.
        """
        router, redirects, asking = self.hub.router, 0, False
        node = router.node_for(self.keys)
        while True:
            self.check_open()
            started_at, was_unsure = now(), self.unsure
            try:
                if not callable(request):
                    return await self._exchange(node, request, asking)
                if may_try and not node.has_inbox and node.lanes.is_idle():
                    return await self._exchange(node, request(0), asking)
                return await self._through_inbox(node, request, asking)
            except faults.FAILURES as error:
                fault = faults.classify(error)
                self.unsure = was_unsure or fault.may_have_run
                if target := router.redirect(node, error):
                    redirects += 1
                    node, asking = target, not isinstance(error, exceptions.MovedError)
                    if redirects <= MOST_REDIRECTS:
                        continue
                elif not fault.transient:
                    raise faults.explain(error, self.keys) from error.__cause__
                if fault.finds_primary:
                    node.reconnect(error, started_at)
                    router.doubt(node, self.keys)
                pause = self._pause_after(error, fault)
                if pause is None:
                    raise (error if target else faults.explain(error, self.keys)) from error.__cause__
                log.info("asking again about %s after: %s", describe(self.keys), error)
            if pause:
                await self.pause(pause)
            node, redirects, asking = router.node_for(self.keys), 0, False

    def _pause_after(self, error: Exception, fault: faults.Fault) -> float | None:
        """How long to wait before the command is sent again, or None if it is not."""
        if fault.may_have_run and self.once:
            return None
        is_closed = fault.is_broken and not isinstance(error, exceptions.TimeoutError)
        if is_closed or faults.code(error) in ("LOCKNOINBOX", "READONLY"):
            self._breaks += 1
            if self._breaks == 1:
                return 0
        if (left := self.left()) > 0:
            return min(RETRY_PAUSE_S, left)
        # redis-py 4.6 and 5 have no public way to read a policy.
        retry = self.hub.router.retry()
        if is_closed and self._lane is Lane.ORDINARY and retry and self._breaks <= retry._retries:
            return float(retry._backoff.compute(self._breaks))
        return None

    def _patience(self, node: Node) -> float:
        left = self.left()
        if self._lane is Lane.WRITES or (self._lane is Lane.ORDINARY and left < LEAST_PATIENCE_S):
            return node.timeout
        return patience(left, node.timeout)

    async def _exchange(self, node: Node, command: Command, asking: bool) -> Any:
        data, wait = pack(command, self.hub.encoder.encode), self._patience(node)
        # This stands if the caller is interrupted before the reply.
        was_unsure, self.unsure = self.unsure, True
        self.sent_at = now()
        lane = self._lane
        # Under contention, a release then shares one write with the next wait. With an inbox, nothing blocks that lane.
        if lane is Lane.RELEASES and node.has_inbox and node.lanes.is_gathering():
            lane = Lane.ORDINARY
        reply = (await node.lanes.exchange(lane, ASKING + data if asking else data, 1 + asking, wait))[-1]
        self.unsure = was_unsure
        if isinstance(reply, Exception):
            raise reply
        return reply

    async def _through_inbox(self, node: Node, request: Request, asking: bool) -> Any:
        self.inbox = inbox = node.inbox(self._patience(node))
        identity = await inbox.opened(node.timeout)
        self._mailbox = mailbox = self.hub.io.mailbox()
        self.check_open()
        wait_s = min(max(self.left(), 0), _LONGEST_WAIT_S)
        tag = inbox.expect(lambda reply: mailbox.put([reply]))
        try:
            reply = await self._exchange(node, (*request(math.ceil(wait_s * 1000)), b"REPLYTO", identity, tag), asking)
            if reply != b"PENDING":
                return reply
            self.queued = True
            letter = await mailbox.take(wait_s + node.timeout * 2)
            if letter is None:
                self.check_open()
                raise exceptions.TimeoutError("Timeout waiting for the server's reply")
            if isinstance(letter[0], Exception):
                raise letter[0]
            return letter[0]
        finally:
            inbox.forget(tag)
