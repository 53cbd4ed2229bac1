"""What is particular to asyncio. The conformance suite runs the rest."""

import asyncio
import functools
import gc
import inspect
import random
import time
import warnings

import pytest
from redis.asyncio import BlockingConnectionPool, Redis

from leaselock import LockBusyError, LockLostError, RedisLock
from leaselock.asyncio import Locks
from servers import HOST, PATIENCE_S, wait_until


def in_a_loop(test):
    """Runs the test with a `locks` of its own."""

    @functools.wraps(test)
    def run(server):
        async def main():
            await test(server, locks := Locks(Redis(host=HOST, port=server.port)))
            await locks.aclose(timeout=0)

        asyncio.run(main())

    run.__signature__ = inspect.signature(lambda server: None)
    return run


async def until(condition):
    await asyncio.to_thread(wait_until, condition)


def test_sixty_tasks_on_a_pool_of_twenty_all_get_their_turn_in_order(server):
    async def main():
        client = Redis(connection_pool=BlockingConnectionPool(host=HOST, port=server.port, max_connections=20))
        locks = Locks(client)

        async def work(number):
            async with locks.hold("job", wait=PATIENCE_S):
                await client.rpush("order", number)
                await asyncio.sleep(0.02)

        await asyncio.gather(*map(work, range(60)))
        await client.connection_pool.disconnect()

    asyncio.run(main())
    assert server.admin.lrange("order", 0, -1) == [str(number) for number in range(60)]
    assert server.admin.info("stats")["total_connections_received"] <= 7


@in_a_loop
async def test_a_decorator_holds_while_the_coroutine_runs(server, locks):
    @locks.hold("job", wait=PATIENCE_S)
    async def work():
        await asyncio.sleep(0.01)
        return server.holders("job")[0]["owner"]

    async def stream():
        yield

    assert len(set(await asyncio.gather(work(), work(), work()))) == 3
    for function in (stream, lambda: None):
        with pytest.raises(TypeError):
            locks.hold("job")(function)
    with pytest.raises(TypeError, match=r"redis\.asyncio"):
        Locks(server.client())


@in_a_loop
async def test_a_child_task_is_not_inside_its_parents_hold(server, locks):
    async with locks.hold("job"):
        with pytest.raises(LockBusyError):
            await asyncio.create_task(locks.acquire("job", reentrant=True))
        child = asyncio.create_task(locks.acquire("job", wait=PATIENCE_S))
        await until(lambda: child.done() or any(waiter["waited"] > 1200 for waiter in server.queue("job")))
    await (await child).release()


@pytest.mark.parametrize("seed", range(3))
def test_a_cancel_at_any_step_leaves_nothing(server, seed):
    dice, inside = random.Random(seed), []

    async def work(locks, key):
        async with locks.hold(key, ttl=600, wait=600):
            assert key not in inside
            inside.append(key)
            try:
                await asyncio.sleep(0)
            finally:
                inside.remove(key)

    async def disturb(task):
        for _ in range(dice.choice([1, 1, 2, 3])):
            for _ in range(dice.randrange(30)):
                await asyncio.sleep(0)
            task.cancel()

    async def main():
        locks = Locks(Redis(host=HOST, port=server.port))
        for _ in range(60):
            tasks = [asyncio.create_task(work(locks, dice.choice("ab"))) for _ in range(4)]
            await asyncio.gather(*map(disturb, tasks[:3]))
            done, _ = await asyncio.wait(tasks, timeout=PATIENCE_S)
            assert [task.cancelled() or task.result() is None for task in done] == [True] * 4
        await until(lambda: server.admin.dbsize() == 0)

    asyncio.run(main())
    assert server.calls("lock.release") > 60


@in_a_loop
async def test_a_cancelled_conversion_keeps_the_hold_and_bars_nobody(server, locks):
    first, _second = await locks.acquire("doc", shared=True), await locks.acquire("doc", shared=True)
    converting = asyncio.create_task(first.convert(wait=600))
    await until(lambda: server.queue("doc"))
    converting.cancel()
    await asyncio.wait([converting])
    await locks.acquire("doc", shared=True)
    assert [holder["limit"] for holder in server.holders("doc")] == [None] * 3


@in_a_loop
async def test_on_lost_can_cancel_the_work(server, locks):
    async def work():
        async with locks.hold("job", ttl=1.5, on_lost=asyncio.current_task().cancel):
            server.call("LOCK.BREAK", "job", "ALL")
            await asyncio.sleep(PATIENCE_S)

    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(work())


@in_a_loop
async def test_a_blocked_loop_loses_a_plain_hold_but_not_one_with_keepalive(server, locks):
    plain, kept = await locks.acquire("a", ttl=1), await locks.acquire("b", ttl=1, max_hold=60, keepalive=True)
    time.sleep(1.3)
    with pytest.raises(LockLostError):
        plain.check()
    await kept.verify()
    await kept.release()


def test_a_client_serves_one_loop_after_another_and_leaves_no_connection_open(server):
    client = Redis(host=HOST, port=server.port)

    async def work():
        async with client.lock("job", timeout=10, lock_class=RedisLock):
            assert not await client.lock("job", timeout=10, lock_class=RedisLock).acquire(blocking_timeout=0.05)

    gc.collect()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResourceWarning)
        for _ in range(2):
            asyncio.run(work())
            wait_until(lambda: len(server.admin.client_list()) == 1)
        gc.collect()
    assert [str(warning.message) for warning in caught if warning.category is ResourceWarning] == []
