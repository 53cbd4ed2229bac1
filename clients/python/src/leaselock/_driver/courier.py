"""Sends what no caller waits for, which is renewals and background releases, in one pipeline for each node."""

import functools
from collections import deque
from contextlib import AbstractContextManager
from typing import Any, Protocol

from redis import exceptions

from .._protocol import faults
from .._protocol.lease import patience
from .._topology.router import Router
from .inbox import Inbox
from .node import Node
from .runtime import Lane, Runtime, now

_BATCH = 1024
ASKING = b"*1\r\n$6\r\nASKING\r\n"


class Chore(Protocol):
    keys: tuple[bytes, ...]
    takes_inbox: bool
    """Whether its command can be answered through an inbox."""
    needs_inbox: bool

    def time_left(self, at: float) -> float: ...

    def command(self, inbox: bytes | None, tag: bytes) -> bytes | None:
        """None if it is no longer wanted."""

    def answered(self, sent_at: float, inbox: Inbox | None, reply: Any) -> None:
        """The reply may be an exception."""


# A chore, and how often in a row it has been redirected. It is negative if that was by ASK.
_Job = tuple[Chore, int]
MOST_REDIRECTS = 5


class Courier:
    """A node has a thread or a task only while it has chores, and one that hangs holds up only its own."""

    def __init__(self, io: Runtime, mutex: AbstractContextManager[object], router: Router[Node]) -> None:
        self._io, self._mutex, self._router = io, mutex, router
        self._backlogs: dict[Node, deque[_Job]] = {}

    def add(self, chore: Chore) -> None:
        """For the agenda's own thread, with the mutex held."""
        self._add(self._router.node_for(chore.keys), (chore, 0))

    def _add(self, node: Node, job: _Job) -> None:
        if node not in self._backlogs:
            self._io.spawn(functools.partial(self._work, node))
            self._backlogs[node] = deque()
        self._backlogs[node].append(job)

    async def _work(self, node: Node) -> None:
        while True:
            with self._mutex:
                backlog = self._backlogs[node]
                if not backlog:
                    del self._backlogs[node]
                    return
                batch = [backlog.popleft() for _ in range(min(_BATCH, len(backlog)))]
            await self._send(node, batch)

    async def _send(self, node: Node, batch: list[_Job]) -> None:
        started_at = now()
        wait = patience(min(chore.time_left(started_at) for chore, _ in batch), node.timeout)
        inbox = failure = None
        # Where replicas confirm, a pipeline without an inbox would wait for them once for each renewal.
        if any(chore.needs_inbox or (chore.takes_inbox and len(batch) > 1) for chore, _ in batch):
            try:
                await (inbox := node.inbox(wait)).opened(wait)
            except Exception as error:
                # A server that has no room for one more connection can still renew.
                inbox, failure = None, error if faults.classify(error).is_broken else None

        sent_at, sent, parts, count = now(), [], [], 0
        for job in batch:
            chore, own_inbox, tag = job[0], inbox if job[0].takes_inbox else None, b""
            if own_inbox:
                tag = own_inbox.expect(functools.partial(self._answer, node, job, sent_at, own_inbox))
            if command := chore.command(own_inbox.id if own_inbox else None, tag):
                parts.append(ASKING + command if job[1] < 0 else command)
                count += 2 if job[1] < 0 else 1
                sent.append((job, own_inbox, tag, count - 1))
            elif own_inbox:
                own_inbox.forget(tag)
        replies: list[Any] = [failure] * count
        if sent and not failure:
            try:
                replies = await node.lanes.exchange(Lane.RENEWALS, b"".join(parts), count, wait)
            except Exception as error:
                replies = [error] * count
        for job, own_inbox, tag, place in sent:
            if own_inbox and replies[place] == b"PENDING":
                own_inbox.hurry(wait)
            elif not own_inbox or own_inbox.forget(tag):
                self._answer(node, job, sent_at, own_inbox, replies[place])

    def _answer(self, node: Node, job: _Job, sent_at: float, inbox: Inbox | None, reply: Any) -> None:
        chore, redirects = job[0], abs(job[1]) + 1
        if isinstance(reply, Exception):
            if redirects <= MOST_REDIRECTS and (target := self._router.redirect(node, reply)):
                with self._mutex:
                    self._add(target, (chore, redirects if isinstance(reply, exceptions.MovedError) else -redirects))
                return
            if faults.classify(reply).finds_primary:
                node.reconnect(reply, sent_at)
                self._router.doubt(node, chore.keys)
        with self._mutex:
            chore.answered(sent_at, inbox, reply)
