"""Takes turns on one of Python's locks. ../README.md has the protocol."""

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from math import inf
from time import perf_counter_ns as now

import redis
import redis.asyncio

import leaselock

TTL = 30
# A task's index, and when it asked, entered and left.
Holds = list[tuple[int, int, int, int]]


def rounds() -> Iterator[tuple[int, list[str], Holds]]:
    """Gives each round's end, its keys and a list to fill, which it then prints."""
    for line in sys.stdin:
        ms, *keys = line.split()
        holds: Holds = []
        start = now()
        yield start + int(ms) * 1_000_000, keys, holds
        words = (word for task, *times in holds for word in (task, *((time - start) / 1e3 for time in times)))
        print(*words, flush=True)


def in_one_thread(name: str, port: int) -> None:
    client = redis.Redis("127.0.0.1", port)
    locks = leaselock.Locks(client)
    choices: dict[str, Callable[[str], AbstractContextManager[object]]] = {
        "hold": lambda key: locks.hold(key, ttl=TTL, wait=inf),
        "RedisLock": lambda key: client.lock(key, timeout=TTL, lock_class=leaselock.RedisLock),
        "Lock": lambda key: client.lock(key, timeout=TTL),
    }
    lock = choices[name]
    for end, [key], holds in rounds():
        while (asked := now()) < end:
            with lock(key):
                entered = now()
            holds.append((0, asked, entered, entered))


async def in_tasks(name: str, port: int) -> None:
    client = redis.asyncio.Redis(host="127.0.0.1", port=port)
    locks = leaselock.asyncio.Locks(client)
    choices: dict[str, Callable[[str], AbstractAsyncContextManager[object]]] = {
        "asyncio.hold": lambda key: locks.hold(key, ttl=TTL, wait=inf),
        "asyncio.Lock": lambda key: client.lock(key, timeout=TTL),
    }
    lock = choices[name]

    async def take_turns(task: int, key: str, end: int, holds: Holds) -> None:
        while (asked := now()) < end:
            async with lock(key):
                entered = now()
                await asyncio.sleep(0)
                holds.append((task, asked, entered, now()))

    for end, keys, holds in rounds():
        await asyncio.gather(*(take_turns(task, key, end, holds) for task, key in enumerate(keys)))


if __name__ == "__main__":
    name, port = sys.argv[1], int(sys.argv[2])
    if name.startswith("asyncio."):
        asyncio.run(in_tasks(name, port))
    else:
        in_one_thread(name, port)
