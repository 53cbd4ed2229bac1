"""The one timer for all holds and background releases."""

import functools
import heapq
import math
from contextlib import AbstractContextManager
from typing import Protocol

from .runtime import NAP_S, Runtime, now

_TICKS_A_SECOND = 100


class Item(Protocol):
    bucket: "set[Item] | None"

    def review(self, at: float) -> None: ...


class Agenda:
    """Items wait in buckets by time, so that a short hold costs two set operations, and many are due together.

    Its callers hold the mutex.
    """

    def __init__(self, io: Runtime, mutex: AbstractContextManager[object]) -> None:
        self._io, self._mutex = io, mutex
        self._buckets: dict[int, set[Item]] = {}
        self._ticks: list[int] = []
        self._wake_at = math.inf

    def plan(self, item: Item, at: float, present: float) -> None:
        """In place of the time that it had. It is reviewed up to 10 ms late, or 100 ms if that is seconds away."""
        tick = int(at * _TICKS_A_SECOND) + 1
        if at - present > 3:
            tick += -tick % 10
        bucket = self._buckets.get(tick)
        if bucket is None:
            self._wake_by(tick)
            heapq.heappush(self._ticks, tick)
            bucket = self._buckets[tick] = set()
        if item.bucket is not bucket:
            bucket.add(item)
            self.drop(item)
            item.bucket = bucket

    def drop(self, item: Item) -> None:
        if item.bucket is not None:
            item.bucket.discard(item)
            item.bucket = None

    def _wake_by(self, tick: int) -> None:
        present = now()
        at = min(tick / _TICKS_A_SECOND, present + NAP_S)
        if at < self._wake_at:
            self._io.later(at - present, functools.partial(self._wake, at))
            self._wake_at = at

    def _wake(self, planned_for: float) -> None:
        with self._mutex:
            if planned_for == self._wake_at:
                self._wake_at = math.inf
            present, ticks = now(), self._ticks
            try:
                while ticks and (ticks[0] <= present * _TICKS_A_SECOND or not self._buckets.get(ticks[0])):
                    for item in list(self._buckets.pop(heapq.heappop(ticks), ())):
                        item.bucket = None
                        item.review(present)
            finally:
                if ticks:
                    self._wake_by(ticks[0])
