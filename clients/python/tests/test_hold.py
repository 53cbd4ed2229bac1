"""`Locks.hold` with threads. The conformance suite has what all the clients share."""

import math
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing
from typing import Any

import pytest
from redis import AuthenticationError, ConnectionError, Redis, RedisCluster, ResponseError
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException
from redis.retry import Retry

from leaselock import LockBusyError, LockLostError, LockReleaseError, Locks
from proxy import Proxy
from servers import (
    HOST,
    PATIENCE_S,
    Server,
    as_map,
    move_slot,
    moving_slot,
    node_of,
    sentinel_client,
    speaking,
    start_sentinel,
    wait_until,
)

Spawn = Callable[..., Future[Any]]
NO_RETRY = Retry(NoBackoff(), 0)
TTL_S = 1.5  # Short enough to outlive, and long enough for a loaded machine.


@pytest.fixture
def locks(server: Server, protocol: int) -> Locks:
    return Locks(server.client(protocol=protocol))


def take(locks: Locks, keys: Any = "job", **options: Any) -> int:
    with locks.hold(keys, **options) as hold:
        return hold.fence


def occupy(server: Server, key: str = "job") -> Callable[[], object]:
    """Takes the lock as somebody else, and returns its release."""
    owner, _, _ = server.call("LOCK.ACQUIRE", key, 600_000)
    return lambda: server.call("LOCK.RELEASE", key, owner)


def test_holds_for_the_block_with_a_fresh_owner(server: Server, locks: Locks, protocol: int) -> None:
    with locks.hold("job", meta="web-1") as first:
        (holder,) = server.holders("job")
        assert (holder["owner"], holder["fence"], holder["meta"]) == (first.owner, first.fence, "web-1")
        assert server.admin.client_list(client_id=[str(holder["client"])])[0]["resp"] == str(protocol)
        with pytest.raises(LockBusyError, match="'job' is busy"):
            take(locks)
    with locks.hold("job") as second:
        assert second.owner != first.owner
        assert second.fence > first.fence
    assert server.admin.dbsize() == 0
    assert not first.lost.is_set()


def test_releases_when_the_block_raises(server: Server, locks: Locks) -> None:
    with pytest.raises(KeyboardInterrupt), locks.hold("job"):
        raise KeyboardInterrupt
    assert server.admin.dbsize() == 0


def test_passes_on_each_kind_of_lock(server: Server, locks: Locks) -> None:
    with locks.hold("doc", shared=True), locks.hold("doc", limit=2):
        assert [holder["limit"] for holder in server.holders("doc")] == [None, 2]
    with locks.hold(["a", b"b", "b"]) as hold:
        assert [server.holders(key)[0]["fence"] for key in "ab"] == [hold.fence] * 2
    take(locks, "cron", min_hold=60)
    assert server.admin.keys() == ["cron"]
    assert 30_000 < server.admin.pttl("cron") <= 60_000


def test_bad_input_fails_at_once(server: Server, locks: Locks) -> None:
    server.admin.set("text", "data")
    for keys, options, error, message in [
        ("job", {"ttl": 0}, ResponseError, "ttl"),
        ("job", {"shared": True, "limit": 2}, ResponseError, "LIMIT"),
        ("job", {"ttl": math.inf}, ValueError, "ttl"),
        ("job", {"tll": 1}, TypeError, "tll"),
        ("job", {"ttl": "5"}, TypeError, "ttl must be a number"),
        ("job", {"shared": "no"}, TypeError, "shared must be True or False"),
        ("job", {"limit": True}, TypeError, "limit must be a whole number"),
        ("job", {"on_lost": 1}, TypeError, "on_lost must be a function"),
        ("job", {"wait": math.nan}, ValueError, "wait"),
        ([], {}, ValueError, "keys"),
        ("text", {}, ResponseError, "WRONGTYPE"),
    ]:
        with pytest.raises(error, match=message):
            take(locks, keys, **{"wait": math.inf, **options})
    assert server.admin.keys() == ["text"]


def test_a_wrong_password_or_a_full_queue_is_not_waited_out(server: Server, protocol: int, spawn: Spawn) -> None:
    with pytest.raises(AuthenticationError):
        take(Locks(server.client(protocol=protocol, username="no", password="no", retry=NO_RETRY)), wait=math.inf)
    server.admin.config_set("lock.max-waiters", 1)
    locks, release = Locks(server.client(protocol=protocol)), occupy(server)
    first = spawn(take, locks, wait=PATIENCE_S)
    wait_until(lambda: server.queue("job"))
    with pytest.raises(ResponseError, match="LOCKFULL"):
        take(locks, wait=math.inf)
    release()
    first.result()


def test_a_wait_times_out_and_leaves_nothing(server: Server, locks: Locks) -> None:
    release, started_at = occupy(server), time.monotonic()
    with pytest.raises(LockBusyError):
        take(locks, wait=0.1)
    assert time.monotonic() - started_at >= 0.1
    release()
    assert server.admin.dbsize() == 0


def test_waiters_leave_the_callers_connection_free(server: Server, protocol: int, spawn: Spawn) -> None:
    client = server.client(protocol=protocol, single_connection_client=True, max_connections=1)
    locks = Locks(client)
    with locks.hold("job") as hold:
        waiters = [spawn(take, locks, wait=PATIENCE_S) for _ in range(3)]
        queue = wait_until(lambda: len(queue := server.queue("job")) == 3 and queue)
        assert client.client_id() not in [waiter["client"] for waiter in queue]
    assert all(waiter.result() > hold.fence for waiter in waiters)


def test_a_wait_uses_the_prefix_database_and_user(server: Server, protocol: int, spawn: Spawn) -> None:
    server.call("ACL", "SETUSER", "app", "on", ">secret", "~app:*", "+@all")
    client = server.client(protocol=protocol, db=3, username="app", password="secret", decode_responses=True)
    locks = Locks(client, prefix="app:")
    with locks.hold(b"\xff\r\n"):
        assert client.exists(b"app:\xff\r\n")
        waiter = spawn(take, locks, b"\xff\r\n", wait=PATIENCE_S)
        (blocked,) = wait_until(lambda: [c for c in server.admin.client_list() if "b" in c["flags"]])
        assert (blocked["db"], blocked["user"], blocked["resp"]) == ("3", "app", str(protocol))
    waiter.result()


def test_waits_and_renewals_survive_dropped_connections(server: Server, protocol: int, spawn: Spawn) -> None:
    locks = Locks(server.client(protocol=protocol, retry=NO_RETRY))
    with locks.hold(["job", "other"], ttl=TTL_S) as hold:
        waiter = spawn(take, locks, wait=PATIENCE_S)
        (before,) = wait_until(lambda: server.queue("job"))
        server.call("CLIENT", "KILL", "TYPE", "normal")
        wait_until(lambda: server.holders("other")[0]["age"] > TTL_S * 1000)
        (after,) = wait_until(lambda: server.queue("job"))
        assert after["owner"] == before["owner"]
        assert after["client"] != before["client"]
    assert waiter.result() > hold.fence


def test_a_slow_grant_still_starts_with_a_full_lease(server: Server, locks: Locks) -> None:
    server.call("CLIENT", "PAUSE", int(TTL_S * 1000), "WRITE")
    with locks.hold("job", ttl=TTL_S) as hold:
        assert server.call("LOCK.CHECK", "job", hold.owner) > 0


def test_a_break_is_signalled_once(server: Server, locks: Locks) -> None:
    calls, block = [], ExitStack()
    hold = block.enter_context(locks.hold("job", ttl=TTL_S, on_lost=lambda: calls.append(1)))
    server.call("LOCK.BREAK", "job", "ALL")
    occupy(server)
    assert hold.lost.wait(PATIENCE_S)
    for step in [hold.check, block.close]:
        with pytest.raises(LockLostError, match="no longer has the hold"):
            step()
    assert wait_until(lambda: calls) == [1]
    assert len(server.holders("job")) == 1


def test_a_loss_that_no_renewal_saw_is_raised_at_the_end(server: Server, locks: Locks) -> None:
    with pytest.raises(LockLostError, match="before its release"), locks.hold(["a", "b"]):
        server.call("LOCK.BREAK", "b", "ALL")
    assert server.admin.dbsize() == 0


def test_a_hung_server_is_signalled_and_does_not_hang_the_exit(server: Server, protocol: int) -> None:
    block, client = ExitStack(), server.client(protocol=protocol, socket_timeout=1, retry=NO_RETRY)
    hold = block.enter_context(Locks(client).hold("job", ttl=TTL_S))
    with server.frozen():
        assert hold.lost.wait(PATIENCE_S)
        wait_until(lambda: hold._entry.grant.lease.ended)
        with pytest.raises(LockLostError, match="running out"):
            block.close()


def test_a_failed_release_does_not_fail_finished_work(
    server: Server, protocol: int, caplog: pytest.LogCaptureFixture
) -> None:
    with Locks(server.client(protocol=protocol, retry=NO_RETRY)).hold("job") as hold:
        server.process.kill()
        server.process.wait()
    assert isinstance(hold.release_error, LockReleaseError)
    assert "cannot release lock 'job'" in caplog.text


def test_a_hold_that_is_open_at_exit_does_not_hang_the_process(server: Server) -> None:
    script = f"import leaselock, redis; leaselock.Locks(redis.Redis({HOST!r}, {server.port})).acquire('job')"
    subprocess.run([sys.executable, "-c", script], timeout=PATIENCE_S, check=True)
    assert server.admin.pttl("job") > 0


def test_execute_writes_only_while_held(server: Server, locks: Locks) -> None:
    block = ExitStack()
    hold = block.enter_context(locks.hold("job"))
    assert hold.execute("INCRBY", "count", 5) == 5
    with pytest.raises(ResponseError, match="WRONGTYPE"):
        hold.execute("LPUSH", "count", 1)
    hold.check()
    server.call("LOCK.BREAK", "job", "ALL")
    for step in [lambda: hold.execute("INCR", "count"), block.close]:
        with pytest.raises(LockLostError):
            step()
    assert server.admin.get("count") == "5"


def test_sentinel(server: Server, protocol: int, spawn: Spawn) -> None:
    with start_sentinel(server) as sentinel:
        locks = Locks(sentinel_client(sentinel, protocol))
        with locks.hold("job") as hold:
            waiter = spawn(take, locks, wait=PATIENCE_S)
            wait_until(lambda: server.queue("job"))
        assert waiter.result() > hold.fence


def test_cluster_routes_by_the_prefixed_key(cluster: list[Server], protocol: int, spawn: Spawn) -> None:
    locks, used = Locks(RedisCluster(HOST, cluster[0].port, **speaking(protocol)), prefix="py:"), set()
    for node in cluster:
        node.admin.config_resetstat()
    for name in "abcdef":
        node = node_of(cluster, f"py:{name}")
        with locks.hold(name) as hold:
            waiter = spawn(take, locks, name, wait=PATIENCE_S)
            wait_until(lambda node=node, name=name: node.queue(f"py:{name}"))
        assert waiter.result() > hold.fence
        used.add(node.port)
    assert len(used) == 3
    assert not any("errorstat_MOVED" in node.admin.info("errorstats") for node in cluster)
    with locks.hold(["{x}a", "{x}b"]) as hold:
        assert hold.execute("EXISTS", "py:{x}a", "py:{x}b") == 2
    with pytest.raises(RedisClusterException, match="same key slot"):
        take(locks, ["a", "b"], wait=math.inf)


def test_cluster_follows_a_slot_that_moves(cluster: list[Server], protocol: int, spawn: Spawn) -> None:
    key = f"py:moving:{protocol}"
    holding, waiting = (Locks(RedisCluster(HOST, cluster[0].port, **speaking(protocol))) for _ in range(2))
    with holding.hold(key, ttl=TTL_S) as hold:
        waiter = spawn(take, waiting, key, wait=PATIENCE_S)
        wait_until(lambda: node_of(cluster, key).queue(key))
        target = move_slot(cluster, key)
        moved_at_ms = target.holders(key)[0]["age"]
        wait_until(lambda: target.queue(key) and target.holders(key)[0]["age"] > moved_at_ms + TTL_S * 1000)
    assert waiter.result() > hold.fence


def test_a_wait_outlasts_the_read_timeout_and_keeps_its_turn(server: Server, protocol: int, spawn: Spawn) -> None:
    release = occupy(server)
    first = spawn(take, Locks(server.client(protocol=protocol, socket_timeout=0.7)), wait=PATIENCE_S)
    wait_until(lambda: server.queue("job"))
    second = spawn(take, Locks(server.client(protocol=protocol)), wait=PATIENCE_S)
    wait_until(lambda: len(queue := server.queue("job")) == 2 and queue[0]["waited"] > 1200)
    release()
    assert first.result() < second.result()


def test_a_grant_whose_replies_are_all_lost_is_taken_back(server: Server, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(Proxy, "drop", property(lambda _: "grant", lambda *_: None), raising=False)
    with closing(Proxy(server.port)) as proxy:
        client = Redis(HOST, proxy.port, retry=NO_RETRY)
        with pytest.raises(ConnectionError):
            take(Locks(client), min_hold=60)
        assert server.calls("lock.acquire") == 2
        wait_until(lambda: server.admin.dbsize() == 0)


def test_a_guarded_write_is_not_failed_by_a_connection_that_died_while_idle(server: Server, locks: Locks) -> None:
    with locks.hold("job") as hold:
        server.call("CLIENT", "KILL", "TYPE", "normal")
        wait_until(lambda: server.holders("job")[0]["age"] > 1200)
        assert hold.execute("INCR", "count") == 1


def test_cluster_follows_a_slot_that_is_half_moved(cluster: list[Server], protocol: int, spawn: Spawn) -> None:
    key, locks = f"py:asking:{protocol}", Locks(RedisCluster(HOST, cluster[0].port, **speaking(protocol)))
    with locks.hold(key, ttl=TTL_S) as hold, moving_slot(cluster, key) as target:
        waiter = spawn(take, locks, key, wait=PATIENCE_S)
        wait_until(lambda: as_map(asking(target, "LOCK.INFO", key))["waiters"])
        wait_until(lambda: as_map(as_map(asking(target, "LOCK.INFO", key))["holders"][0])["age"] > TTL_S * 1500)
        assert hold.execute("EXISTS", key) == 1
        hold.release()
        assert waiter.result() > hold.fence


def asking(node: Server, *command: object) -> Any:
    return node.admin.pipeline(transaction=False).execute_command("ASKING").execute_command(*command).execute()[1]
