"""The conformance driver. Usage: drive.py threads|asyncio

Each outermost hold has a thread or a task of its own, on which the calls from inside it are made too.
"""

import asyncio
import functools
import inspect
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import redis
import redis.asyncio

import leaselock
import leaselock.testing

THREADS = sys.argv[1] == "threads"
library, package = (redis, leaselock) if THREADS else (redis.asyncio, leaselock.asyncio)
TIMES = {"ttl", "wait", "min_hold", "max_hold", "timeout"}
KINDS = {
    leaselock.LockDeadlockError: "deadlock",
    leaselock.LockBusyError: "busy",
    leaselock.LockLostError: "lost",
    leaselock.LockUnsafeError: "unsafe",
    leaselock.ModuleNotLoadedError: "no_module",
    leaselock.LockReleaseError: "release",
    leaselock.LockClosedError: "closed",
    asyncio.CancelledError: "cancelled",
}
clients, callers, holds, losses, cancels, own_locks, fakes = ({} for _ in range(7))


class Caller:
    def __init__(self):
        self.thread, self.jobs = ThreadPoolExecutor(1), asyncio.Queue()
        self.task = asyncio.create_task(self.serve())

    async def serve(self):
        while True:
            function, answer = await self.jobs.get()
            try:
                result = asyncio.wrap_future(self.thread.submit(function)) if THREADS else function()
                answer.set_result((await result if inspect.isawaitable(result) else result, None))
            except BaseException as error:
                answer.set_result((None, error))

    async def call(self, function):
        answer = asyncio.get_running_loop().create_future()
        self.jobs.put_nowait((function, answer))
        result, error = await answer
        if error:
            raise error
        return result


async def anywhere(function):
    result = await asyncio.to_thread(function) if THREADS else function()
    return await result if inspect.isawaitable(result) else result


class Client:
    def __init__(self, connection, make):
        self.connection, self.main, self.others, self.make = connection, make(), [], make

    def for_one_wait(self):
        """A thread's wait is cancelled by closing its Locks."""
        if not THREADS or self.others is None:
            return self.main
        self.others.append(self.make())
        return self.others[-1]


def in_the_same_process(fake):
    """Two Locks on one Redis client know which holds are nested in which, and so must two fakes here."""
    other = fake.another()
    other._client = fake._client
    return other


async def connect(
    client, mode, host, port, protocol, service=None, ca=None, prefix="", plain_sentinels=False, fake=None, **settings
):
    settings["decode_responses"] = True
    if redis.VERSION >= (5,):
        settings["protocol"] = protocol
    tls = {"ssl": True, "ssl_ca_certs": ca} if ca else {}
    settings |= tls
    if mode == "sentinel":
        sentinels = [(host, port), *([(host, settings.pop("spare_port"))] if "spare_port" in settings else [])]
        # A connection that skipped discovery would use this address, and find no locks there.
        group = library.Sentinel(sentinels, sentinel_kwargs={} if plain_sentinels else tls, **settings)
        connection = group.master_for(service, host=host, port=port)
    else:
        connection = (library.RedisCluster if mode == "cluster" else library.Redis)(host=host, port=port, **settings)
    make = functools.partial(package.Locks, connection, prefix)
    if fake:
        kind = leaselock.testing.FakeLocks if THREADS else leaselock.testing.AsyncFakeLocks
        process = fakes.setdefault(fake, kind(prefix, on_execute=connection.execute_command)).another()
        make = functools.partial(in_the_same_process, process)
    clients[client] = Client(connection, make)


async def acquire(client, hold, keys, inside=None, detached=False, **options):
    loop, losses[hold] = asyncio.get_running_loop(), asyncio.Event()
    locks = clients[client].for_one_wait() if options.get("wait") and not detached else clients[client].main
    if locks is not clients[client].main:
        own_locks[hold] = clients[client], locks
    options["on_lost"] = functools.partial(loop.call_soon_threadsafe, losses[hold].set)
    if detached:
        held = holds[hold] = await anywhere(lambda: clients[client].main.acquire(keys, **options))
        return {"owner": held.owner, "fence": held.fence, "seats": held.seats}
    caller = callers[hold] = callers[inside] if inside else Caller()
    cancels[hold] = functools.partial(locks.close, 0) if THREADS else caller.task.cancel
    block = locks.hold(keys, **options)
    try:
        held = holds[hold] = await caller.call(block.__enter__ if THREADS else block.__aenter__)
    except leaselock.LockClosedError:
        if hold in cancels:
            raise
        raise asyncio.CancelledError from None
    return {"owner": held.owner, "fence": held.fence, "seats": held.seats}


async def cancel(hold):
    await anywhere(cancels.pop(hold))


async def release(hold, now=False):
    try:
        await anywhere(lambda: holds[hold].release(now=now))
    finally:
        if hold not in callers:
            del holds[hold]
            losses.pop(hold).set()


async def forget(hold):
    caller = callers.pop(hold)
    caller.task.cancel()
    caller.thread.shutdown(wait=False)
    for named in (holds, losses, cancels):
        named.pop(hold, None)
    if hold in own_locks:
        client, locks = own_locks.pop(hold)
        client.others.remove(locks)


async def convert(hold, **options):
    call = callers[hold].call if hold in callers else anywhere
    return {"fence": await call(lambda: holds[hold].convert(**options))}


async def execute(hold, command):
    return {"reply": await anywhere(lambda: holds[hold].execute(*command))}


async def check(hold):
    await anywhere(holds[hold].check if THREADS else holds[hold].verify)


async def lost(hold):
    held = holds[hold]
    await losses[hold].wait()
    try:
        held.check()
    except leaselock.LockLostError as error:
        return {"reason": error.reason}


async def leader(client, key, **options):
    found = await anywhere(lambda: clients[client].main.leader(key, **options))
    return found._asdict() if found else {"meta": None, "fence": None}


async def hand_over(hold):
    return {"token": await anywhere(holds[hold].hand_over)}


async def take_over(client, hold, token):
    losses[hold] = asyncio.Event()
    on_lost = functools.partial(asyncio.get_running_loop().call_soon_threadsafe, losses[hold].set)
    held = holds[hold] = await anywhere(lambda: clients[client].main.take_over(token, on_lost=on_lost))
    return {"owner": held.owner, "fence": held.fence, "seats": held.seats}


async def look(client, key):
    if not (info := await anywhere(lambda: clients[client].main.info(key))):
        return {"info": None}
    holders = [it._asdict() | {"ttl": it.ttl * 1000, "age": it.age * 1000} for it in info.holders]
    return {"info": {"holders": holders, "queue": [it._asdict() for it in info.waiters]}}


async def wait_free(client, key, wait=0):
    return {"free": await anywhere(lambda: clients[client].main.wait_free(key, wait))}


async def lose(client, key):
    clients[client].main.lose(key)


async def use(client, key):
    await anywhere(lambda: clients[client].connection.get(key))


async def close(client, timeout=None):
    others, clients[client].others = clients[client].others or [], None
    closers = [locks.close if THREADS else locks.aclose for locks in [*others, clients[client].main]]
    return {"complete": all(await asyncio.gather(*(anywhere(functools.partial(it, timeout)) for it in closers)))}


async def answer(id, op, **fields):
    try:
        fields = {name: value / 1000 if name in TIMES else value for name, value in fields.items()}
        outcome = {"ok": await globals()["look" if op == "inspect" else op](**fields) or {}}
    except BaseException as error:
        kind = next((name for kind, name in KINDS.items() if isinstance(error, kind)), "other")
        outcome = {"error": {"kind": kind, "reason": getattr(error, "reason", None), "message": str(error)}}
    print(json.dumps({"id": id, **outcome}), flush=True)


async def main():
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1000))
    async with asyncio.TaskGroup() as answers:
        while line := await asyncio.to_thread(sys.stdin.readline):
            answers.create_task(answer(**json.loads(line)))
        os._exit(0)


asyncio.run(main())
