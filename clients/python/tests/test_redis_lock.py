"""RedisLock, blocking and asyncio. A test that takes `new` also runs on redis-py's own Lock, which must agree."""

import asyncio
import inspect
import threading
from contextlib import closing, contextmanager

import pytest
import redis.asyncio.lock
import redis.lock
from redis.exceptions import LockError, LockNotOwnedError

import leaselock
from leaselock import RedisLock
from leaselock import _tokens as tokens
from proxy import Proxy
from servers import HOST, PATIENCE_S, wait_until


class Blocking:
    """An asyncio lock, whose methods run on a loop in another thread."""

    def __init__(self, lock, loop):
        self._lock, self._loop = lock, loop

    def __getattr__(self, name):
        member = getattr(self._lock, name)

        async def call(args, options):
            return await member(*args, **options)

        def blocking(*args, **options):
            return asyncio.run_coroutine_threadsafe(call(args, options), self._loop).result()

        return blocking if callable(member) else member

    def __enter__(self):
        return self.__getattr__("__aenter__")()

    def __exit__(self, *failure):
        return self.__getattr__("__aexit__")(*failure)


@contextmanager
def maker(mode, port, lock_class, kind="Redis"):
    """Gives a function that makes locks."""
    if mode == "threads":
        client = getattr(redis, kind)(host=HOST, port=port)
        yield lambda name="job", **options: client.lock(name, lock_class=lock_class, **options)
        return
    client, loop = getattr(redis.asyncio, kind)(host=HOST, port=port), asyncio.new_event_loop()
    done = asyncio.Event()

    def serve():
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(done.wait())
            runner.run(getattr(client, "aclose", client.close)())

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    yield lambda name="job", **options: Blocking(
        client.lock(name, lock_class=lock_class, thread_local=False, **options), loop
    )
    loop.call_soon_threadsafe(done.set)
    thread.join()


@pytest.fixture(params=["threads", "asyncio"])
def mode(request):
    return request.param


@pytest.fixture(params=[None, RedisLock], ids=["theirs", "ours"])
def new(request, mode, server):
    with maker(mode, server.port, request.param) as make:
        yield make


@pytest.fixture
def ours(mode, server):
    with maker(mode, server.port, RedisLock) as make:
        yield make


@pytest.mark.parametrize(
    ("theirs", "ours"), [(redis.lock.Lock, RedisLock), (redis.asyncio.lock.Lock, leaselock.asyncio.RedisLock)]
)
def test_the_interface_is_the_same(theirs, ours):
    assert issubclass(ours, theirs)
    for name, method in inspect.getmembers(theirs, inspect.isfunction):
        expected = list(inspect.signature(method).parameters)
        assert list(inspect.signature(getattr(ours, name)).parameters)[: len(expected)] == expected


def test_acquire_and_release(server, new):
    lock, rival = new(timeout=100), new(timeout=100, blocking_timeout=0.05, sleep=0.01)
    assert (lock.locked(), lock.owned()) == (False, False)
    assert lock.acquire(blocking=False) is True
    assert (lock.locked(), lock.owned(), rival.locked(), rival.owned()) == (True, True, True, False)
    assert 50_000 < server.admin.pttl("job") <= 100_001
    assert (lock.acquire(blocking=False), rival.acquire(), rival.acquire(blocking_timeout=-1)) == (False,) * 3
    with pytest.raises(LockError, match="Unable to acquire"), rival:
        pass
    assert lock.release() is None
    assert (lock.local.token, server.admin.dbsize()) == (None, 0)


def test_errors(server, new):
    lock = new(timeout=100)
    uses = (lambda: lock.extend(1), lambda: lock.extend(1, replace_ttl=True), lock.reacquire, lock.release)
    for use in uses:
        with pytest.raises(LockError) as caught:
            use()
        assert not isinstance(caught.value, LockNotOwnedError)
    lock.acquire()
    server.admin.set("job", "somebody else")
    for use in uses:
        with pytest.raises(LockNotOwnedError, match="no longer owned"):
            use()
    assert server.admin.get("job") == "somebody else"


def test_extend_adds_and_a_refresh_can_shorten(server, new):
    lock = new(timeout=300)
    lock.acquire()
    for change, expected_s in [
        (lambda: lock.extend(100), 400),
        (lambda: lock.extend(-200), 200),
        (lambda: lock.extend(1000, replace_ttl=True), 1000),
        (lock.reacquire, 300),
        (lambda: lock.extend(5, replace_ttl=True), 5),
    ]:
        assert change() is True
        assert max(0, expected_s - PATIENCE_S) * 1000 < server.admin.pttl("job") <= expected_s * 1000 + 1


def test_a_timeout_is_not_renewed(server, new):
    lock = new(timeout=0.3)
    lock.acquire()
    wait_until(lambda: not server.admin.exists("job"))
    assert not lock.owned()


def test_one_token_lets_one_caller_in_and_can_be_handed_over(server, new):
    first, second = new(timeout=100), new(timeout=100, sleep=0.01)
    assert first.acquire(token="task-7")
    assert not second.acquire(token="task-7", blocking=False)
    assert not second.acquire(token="task-7", blocking_timeout=0.05)
    assert not second.do_acquire("task-7")
    assert first.owned()
    second.local.token = b"task-7"
    second.release()
    assert server.admin.dbsize() == 0


def test_callers_with_one_token_take_turns(server, ours, spawn):
    holder, waiters = ours(timeout=100), [ours(timeout=100), ours(timeout=100)]
    holder.acquire(token="same")

    def take(lock):
        lock.acquire(token="same")
        assert server.admin.incr("inside") == 1
        server.admin.decr("inside")
        lock.release()

    turns = [spawn(take, lock) for lock in waiters]
    wait_until(lambda: server.calls("lock.acquire") >= 5)
    assert not any(turn.done() for turn in turns)
    holder.release()
    for turn in turns:
        turn.result()


def test_it_and_redis_pys_lock_exclude_each_other(server, ours, spawn):
    old, lock = server.client().lock("job", timeout=100), ours(timeout=100)
    old.acquire()
    assert (lock.locked(), lock.acquire(blocking=False)) == (True, False)
    waiter = spawn(lock.acquire)
    wait_until(lambda: server.calls("lock.acquire") >= 2 and server.admin.info("lock")["lock_waiters"])
    old.release()
    assert waiter.result()
    assert not old.acquire(blocking=False)


def test_no_timeout_is_a_lease_that_is_renewed_until_the_release(server, ours, monkeypatch):
    monkeypatch.setattr(tokens, "DEFAULT_TTL_S", 1.5)
    with ours():
        wait_until(lambda: server.holders("job")[0]["age"] > 1600)
        assert 0 < server.admin.pttl("job") <= 1501
    assert server.admin.dbsize() == 0


@pytest.mark.parametrize("token", [None, "mine"])
def test_dropped_replies(server, mode, token):
    with closing(Proxy(server.port)) as proxy, maker(mode, proxy.port, RedisLock) as make:
        lock, proxy.drop = make(timeout=600), "grant"
        assert lock.acquire(token=token, blocking_timeout=PATIENCE_S)
        assert proxy.drop is None
        proxy.drop = "RELEASE"
        lock.release()
    assert (proxy.drop, server.admin.dbsize()) == (None, 0)


def test_a_doubtful_request_does_not_end_the_hold_of_another_caller_with_its_token(server, mode):
    with closing(Proxy(server.port)) as proxy, maker(mode, proxy.port, RedisLock) as make:
        first = make(timeout=600)
        first.acquire(token="same")
        proxy.drop = "ACQUIRE"
        with pytest.raises(redis.ConnectionError):
            make(timeout=600).acquire(token="same", blocking=False)
        assert first.owned()


def test_on_a_cluster(cluster, mode):
    with maker(mode, cluster[0].port, RedisLock, "RedisCluster") as make:
        for name in "abcdef":
            lock = make(f"{mode}:{name}", timeout=100)
            with lock:
                assert lock.extend(1)
                assert lock.locked()
            assert not lock.locked()
