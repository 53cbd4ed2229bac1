"""Decorators, nesting, signals, forks, and how few threads and connections it all takes."""

import ctypes
import functools
import math
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from tempfile import TemporaryDirectory

import pytest
import redis.asyncio

from leaselock import LockBusyError, LockClosedError, LockDeadlockError, LockLostError, Locks
from servers import HOST, PATIENCE_S, start_server, wait_until


@pytest.fixture
def locks(server):
    yield (locks := Locks(server.client()))
    locks.close(timeout=0)


def ours():
    return {thread for thread in threading.enumerate() if thread.name == "leaselock"}


def script(server, body, **options):
    head = f"import os, sys, redis, leaselock\nlocks = leaselock.Locks(redis.Redis({HOST!r}, {server.port}))\n"
    return subprocess.Popen([sys.executable, "-c", head + body], stdout=subprocess.PIPE, text=True, **options)


def test_a_decorator_holds_afresh_for_each_call(server, locks):
    @locks.hold("job", wait=PATIENCE_S)
    def work(number):
        """Doubles."""
        (holder,) = server.holders("job")
        return number * 2, holder["owner"]

    with ThreadPoolExecutor(4) as pool:
        results, owners = zip(*pool.map(work, range(8)), strict=True)
    assert (results, len(set(owners)), work.__doc__) == (tuple(range(0, 16, 2)), 8, "Doubles.")
    assert server.admin.dbsize() == 0


def test_a_decorator_refuses_what_would_run_unlocked(locks):
    async def coroutine():
        pytest.fail("it ran")

    def generator():
        yield

    async def stream():
        yield

    class Iterating:
        def __call__(self):
            yield

    for function in (
        coroutine,
        generator,
        stream,
        contextmanager(generator),
        functools.partial(generator),
        Iterating(),
    ):
        with pytest.raises(TypeError, match="after the lock is released"):
            locks.hold("job")(function)
    with pytest.raises(TypeError, match=r"leaselock\.asyncio"):
        locks.hold("job")(lambda: coroutine())()
    with pytest.raises(TypeError, match=r"leaselock\.asyncio"):
        Locks(redis.asyncio.Redis(host=HOST, port=1))


def test_one_block_is_not_entered_twice_at_once(server, locks):
    block = locks.hold("job", shared=True)
    with block, pytest.raises(RuntimeError, match="in use"), block:
        pass
    assert server.admin.dbsize() == 0


def test_a_busy_error_says_why_and_can_be_pickled(locks):
    with locks.hold("job", ttl=100), pytest.raises(LockBusyError) as caught:
        locks.acquire("job")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.reason, error.waiters) == ("held", 0)
    assert 50 < error.retry_after <= 100.001


def test_a_hold_is_of_no_use_after_its_release(locks):
    hold = locks.acquire("job")
    hold.release()
    hold.release()
    for use in (hold.check, hold.convert, lambda: hold.execute("PING")):
        with pytest.raises(LockLostError, match="has been released"):
            use()


def test_waiting_for_ones_own_hold_is_a_deadlock(locks):
    with locks.hold("job") as outer:
        with pytest.raises(LockDeadlockError, match="job"):
            locks.acquire("job", wait=math.inf)
        outer.check()


def test_re_entry_needs_the_same_caller_and_a_hold_that_is_strong_enough(locks, spawn):
    with locks.hold(["a", "b"], shared=True) as outer:
        with locks.hold("a", shared=True, reentrant=True) as inner:
            assert inner.owner == outer.owner
        with pytest.raises(LockBusyError):
            locks.acquire("a", reentrant=True)
    with locks.hold("job"), pytest.raises(LockBusyError):
        spawn(copy_context().run, locks.acquire, "job", reentrant=True).result()
    # As a web framework's thread does, which enters a dependency for one request and then serves the next.
    with ExitStack() as request:
        copy_context().run(request.enter_context, locks.hold("job"))
        with pytest.raises(LockBusyError):
            locks.acquire("job", reentrant=True)


def test_uncontended_holds_start_only_the_timer_and_share_one_connection(server):
    # In a process of its own, since the holds of earlier tests can start threads in this one.
    script = f"""
import _thread, leaselock, redis
pool = redis.ConnectionPool(host={HOST!r}, port={server.port})
for _ in range(100):
    with leaselock.Locks(redis.Redis(connection_pool=pool)).hold("job", wait=10):
        assert _thread._count() <= 1, "there is more than the timer"
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=PATIENCE_S)
    assert server.admin.info("stats")["total_connections_received"] == 2


def test_a_thousand_holds_are_renewed_by_a_few_threads(server, locks):
    before = ours()
    holds = [locks.acquire(f"job-{i}", ttl=6) for i in range(1000)]
    most = 0
    while server.calls("lock.renew") < 1000:
        most = max(most, len(ours() - before))
        assert not holds[-1].lost.wait(0.01)
    assert most <= 3
    for hold in holds:
        hold.release()


def test_four_hundred_waiters_use_a_few_connections(server, locks, spawn):
    with locks.hold("job"):
        waiters = [spawn(lambda: locks.acquire("job", wait=PATIENCE_S * 4).release()) for _ in range(400)]
        wait_until(lambda: server.admin.info("lock")["lock_waiters"] == 400)
    for waiter in waiters:
        waiter.result()
    assert len(server.admin.client_list()) <= 6


def test_a_slow_on_lost_does_not_hold_up_other_holds(server, locks):
    stuck = threading.Event()
    first = locks.acquire("first", ttl=1.5, on_lost=lambda: stuck.wait(PATIENCE_S))
    second = locks.acquire("second", ttl=1.5)
    server.call("LOCK.BREAK", "first", "ALL")
    assert first.lost.wait(PATIENCE_S)
    wait_until(lambda: server.holders("second")[0]["age"] > 2500)
    second.release()
    stuck.set()


def test_keepalive_outlasts_a_call_that_keeps_the_gil(server, locks):
    with locks.hold("job", ttl=1, max_hold=60, keepalive=True) as hold:
        ctypes.PyDLL(None).usleep(2_000_000)
        hold.check()
    assert server.call("LOCK.LOG") == []


def test_close_leaves_other_locks_of_the_same_client_alone(server, spawn):
    client = server.client()
    closing, staying = Locks(client), Locks(client)
    with staying.hold("job"):
        waiters = [spawn(locks.acquire, "job", wait=math.inf) for locks in (closing, staying)]
        wait_until(lambda: len(server.queue("job")) == 2)
        closing.close()
        assert isinstance(waiters[0].exception(), LockClosedError)
    waiters[1].result().release()
    staying.close()
    wait_until(lambda: len(server.admin.client_list()) == 1)


def test_close_inside_a_block_does_not_wait_for_it_and_leaves_it_its_lock(server, locks):
    with locks.hold("job", ttl=1.5) as hold:
        assert locks.close(timeout=PATIENCE_S * 10)
        assert hold.lost.is_set()
        wait_until(lambda: server.holders("job")[0]["age"] > 2000)
    assert server.admin.dbsize() == 0


def test_a_unix_socket():
    with TemporaryDirectory() as folder, start_server(f"unixsocket {folder}/socket"):
        locks = Locks(redis.Redis.from_url(f"unix://{folder}/socket"))
        with locks.hold("job"), pytest.raises(LockBusyError):
            locks.acquire("job", wait=0.01)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_a_wait_leaves_nothing(server, number):
    server.call("LOCK.ACQUIRE", "busy", 600_000, "OWNER", "rival")
    body = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, lambda *_: (locks.close(), os._exit(0)))
with locks.hold("job"), locks.hold("busy", wait=600):
    pass
"""
    with script(server, body, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: server.queue("busy"))
        process.send_signal(number)
    # After TERM the process ends inside its block, whose lock is therefore left to lapse.
    assert sorted(server.admin.keys()) == (["busy"] if number == signal.SIGINT else ["busy", "job"])
    server.call("LOCK.RELEASE", "busy", "rival")
    assert not server.admin.exists("busy")


def test_only_the_process_that_took_a_hold_ends_it(server):
    body = """
with locks.hold("job", ttl=1.5) as hold:
    if os.fork() == 0:
        try:
            hold.check()
        except leaselock.LockLostError as error:
            print(error.reason)
        with locks.hold("own", ttl=1.5) as own:
            print(own.lost.wait(2))
        locks.close()
        sys.exit()
    os.wait()
    print(hold.execute("INCR", "count"))
"""
    with script(server, body) as process:
        assert process.stdout.read().split() == ["forked", "False", "1"]
    assert (process.returncode, server.admin.keys()) == (0, ["count"])


def test_a_forked_child_does_not_keep_its_dead_parents_hold_alive(server):
    body = """
locks.acquire("job", ttl=1.5, max_hold=600, keepalive=True)
if os.fork() == 0:
    sys.stdin.read()
os._exit(0)
"""
    with script(server, body, stdin=subprocess.PIPE) as process:
        assert process.wait(PATIENCE_S) == 0
        wait_until(lambda: not server.holders("job"))
