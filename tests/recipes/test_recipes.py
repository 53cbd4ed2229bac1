"""Runs the code of docs/recipes.md. Each test's name starts with the heading that it covers."""

import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from threading import Event, Semaphore
from typing import Any
from uuid import uuid4

import pytest
from redis import Redis, ResponseError

import page
from servers import PATIENCE_S, Server, wait_until

Spawn = Callable[..., Future[Any]]
recipes = page.load_python()


@pytest.fixture
def r(server: Server) -> Redis:
    return server.client(protocol=3, decode_responses=True)


class Gate:
    """A callback that holds its caller inside a recipe until the test opens it."""

    def __init__(self, result: Callable[..., Any] = lambda *_: None) -> None:
        self.entered, self.open, self.result = Event(), Event(), result

    def __call__(self, *args: Any) -> Any:
        self.entered.set()
        assert self.open.wait(PATIENCE_S)
        return self.result(*args)

    def wait_for_caller(self) -> None:
        assert self.entered.wait(PATIENCE_S)


def lapse(server: Server, key: str) -> None:
    """To the holder, a break is a lease that ran out, and the test need not wait for it."""
    assert server.call("LOCK.BREAK", key, "ALL") == 1


def wait_for_blocked(server: Server, count: int) -> None:
    wait_until(lambda: server.admin.info("clients")["blocked_clients"] == count)


def test_every_block_has_a_test() -> None:
    for heading, blocks in page.BLOCKS.items():
        assert any(name.startswith(f"test_{heading}") for name in globals()), heading
        assert {block.language for block in blocks} <= {"python", "redis", "sh", "sql"}, heading


def test_setup_waits_in_short_requests_and_cleans_up(server: Server, r: Redis) -> None:
    with recipes.locked(r, "job", 60_000) as (owner, fence):
        assert [(holder["owner"], holder["fence"]) for holder in server.holders("job")] == [(owner, fence)]
        with pytest.raises(recipes.Busy), recipes.locked(r, "job", 60_000, wait_ms=1900):
            pass
        assert server.calls("lock.acquire") == 3
    assert r.dbsize() == 0


def test_setup_keeps_a_fence_whole_in_lua(r: Redis) -> None:
    with recipes.locked(r, "job", 60_000) as (_, fence):
        script = 'local fence = tonumber(ARGV[1]); return {string.format("%.0f", fence), tostring(fence)}'
        whole, rounded = r.eval(script, 0, fence)
    assert whole == str(fence) != rounded


def test_cron_singleton_runs_once_even_for_a_late_host(r: Redis, spawn: Spawn) -> None:
    runs = []
    hosts = [spawn(recipes.run_once, r, lambda: runs.append("on time")) for _ in range(5)]
    assert sorted(host.result() for host in hosts) == [False] * 4 + [True]
    assert not recipes.run_once(r, lambda: runs.append("late"))
    assert runs == ["on time"]
    assert 0 < r.pttl("cron:report") <= 60_000


def test_long_job_outlives_its_ttl_with_no_renewal(server: Server) -> None:
    def slow(_fence: int) -> None:
        wait_until(lambda: server.holders("reindex")[0]["age"] > 300)

    fences = []
    recipes.long_job(server.client(single_connection_client=True), [slow, fences.append], ttl_ms=100)
    assert len(fences) == 1
    assert server.admin.dbsize() == 0


def test_long_job_is_tied_anew_after_a_reconnection(server: Server) -> None:
    own, states = server.client(single_connection_client=True), []

    def disconnect(_fence: int) -> None:
        own.connection.disconnect()
        wait_until(lambda: server.holders("reindex")[0]["state"] == "held")

    recipes.long_job(own, [disconnect, lambda _: states.append(server.holders("reindex")[0]["state"])])
    assert states == ["keepalive"]


@pytest.mark.parametrize("fate", ["dead", "hung"])
def test_long_job_loses_the_lock_and_stops(server: Server, fate: str) -> None:
    own, later = server.client(single_connection_client=True), []

    def fail(_fence: int) -> None:
        if fate == "dead":
            own.connection.disconnect()
        assert server.call("LOCK.ACQUIRE", "reindex", 60_000, "WAIT", 20_000)

    cap = {"max_hold_ms": 1000} if fate == "hung" else {}
    with pytest.raises(RuntimeError, match="cannot be kept"):
        recipes.long_job(own, [fail, later.append], ttl_ms=100, **cap)
    assert later == []


def test_leader_election_hands_over_and_followers_see_it(server: Server, r: Redis, spawn: Spawn) -> None:
    follower, terms = recipes.leaders(r), []
    first_seen = spawn(next, follower)
    wait_for_blocked(server, 1)
    a = spawn(recipes.lead, r, "a:80", lambda fence: terms.append(fence) or True)
    assert first_seen.result() == "a:80"
    wait_until(lambda: terms)

    b_duty, c_duty = Gate(terms.append), Gate(terms.append)
    b = spawn(recipes.lead, r, "b:80", b_duty)
    wait_until(lambda: server.queue("leader"))
    lapse(server, "leader")
    a.result()
    assert next(follower) == "b:80"

    c = spawn(recipes.lead, r, "c:80", c_duty)
    wait_until(lambda: server.queue("leader"))
    b_duty.open.set()
    b.result()
    assert next(follower) == "c:80"
    c_duty.open.set()
    c.result()
    assert terms == sorted(terms)
    assert len(set(terms)) == 3


def test_concurrency_limiter_admits_three(server: Server, r: Redis, spawn: Spawn) -> None:
    inside, leave = [], Semaphore(0)

    def call() -> bool:
        inside.append(1)
        return leave.acquire(timeout=PATIENCE_S)

    callers = [spawn(recipes.call_partner, r, call) for _ in range(5)]
    wait_until(lambda: len(server.queue("partner-api")) == 2 and len(inside) == 3)
    leave.release()
    wait_until(lambda: len(server.queue("partner-api")) == 1 and len(inside) == 4)
    leave.release(4)
    assert all(caller.result() for caller in callers)


BALANCES = ["{bank}:balance:a", "{bank}:balance:b"]


def test_transfer_between_two_accounts_in_both_directions(r: Redis, spawn: Spawn) -> None:
    def repeat(source: str, target: str, amount: int) -> bool:
        return all(recipes.transfer(r, source, target, amount) for _ in range(25))

    r.mset(dict.fromkeys(BALANCES, 1000))
    workers = [spawn(repeat, *route) for route in [("a", "b", 3), ("b", "a", 1)] * 2]
    assert all(worker.result() for worker in workers)
    assert not recipes.transfer(r, "a", "b", 901)
    for bad in [("a", "a", 1), ("a", "b", -1)]:
        with pytest.raises(ValueError, match="two accounts"):
            recipes.transfer(r, *bad)
    assert r.mget(BALANCES) == ["900", "1100"]
    assert r.dbsize() == 2


def test_transfer_between_two_accounts_refuses_a_stale_write(
    server: Server, r: Redis, monkeypatch: pytest.MonkeyPatch
) -> None:
    def slow_read(*keys: str) -> list[str]:
        lapse(server, "{bank}:lock:a")
        lapse(server, "{bank}:lock:b")
        return server.admin.mget(keys)

    r.mset(dict.fromkeys(BALANCES, 10))
    monkeypatch.setattr(r, "mget", slow_read)
    with pytest.raises(ResponseError, match="LOCKLOST"):
        recipes.transfer(r, "a", "b", 1)
    assert server.admin.mget(BALANCES) == ["10", "10"]


def test_cache_stampede_loads_once(server: Server, r: Redis, spawn: Spawn) -> None:
    loads = []
    load = Gate(lambda: loads.append(1) or "page")
    callers = [spawn(recipes.cached, r, "home", load) for _ in range(8)]
    wait_for_blocked(server, 7)
    load.open.set()
    assert [caller.result() for caller in callers] == ["page"] * 8
    assert loads == [1]
    assert r.ttl("cache:{home}") > 0


def test_cache_stampede_sleeps_through_a_grace(server: Server, r: Redis, spawn: Spawn) -> None:
    r.config_set("lock.failover-grace", 600_000)
    caller = spawn(recipes.cached, r, "home", lambda: "page")
    wait_for_blocked(server, 1)
    r.execute_command("LOCK.RESUME")
    assert caller.result() == "page"
    assert server.calls("lock.acquire") < 10


def test_pool_of_gpus_gives_each_job_its_own(server: Server, r: Redis, spawn: Spawn) -> None:
    def job(count: int) -> str:
        with recipes.gpus(r, count) as seats:
            return seats

    with recipes.gpus(r, 3) as first:
        assert (first, job(4)) == ("0,1,2", "3,4,5,6")
        large = spawn(job, 8)
        wait_until(lambda: server.queue("gpus"))
    assert large.result() == "0,1,2,3,4,5,6,7"


def test_worker_id_is_the_lowest_free_and_ends_with_its_hold(server: Server, r: Redis, spawn: Spawn) -> None:
    numbers, step = [], Gate()
    first = spawn(recipes.work_as_numbered, r, [numbers.append, step, numbers.append])
    step.wait_for_caller()
    recipes.work_as_numbered(r, [numbers.append])
    lapse(server, "workers")
    step.open.set()
    assert isinstance(first.exception(), recipes.Busy)
    assert numbers == [0, 1]


def test_a_read_that_becomes_a_write_is_written_once_by_two_readers(server: Server, r: Redis, spawn: Spawn) -> None:
    writes = []
    read = Gate(lambda: not writes)
    readers = [spawn(recipes.refresh, r, read, lambda: writes.append(1)) for _ in range(2)]
    wait_until(lambda: len(server.holders("doc")) == 2)
    read.open.set()
    assert [reader.result() for reader in readers] == [None, None]
    assert writes == [1]


def test_cache_stampede_survives_a_failed_filler(server: Server, r: Redis, spawn: Spawn) -> None:
    load = Gate(lambda: 1 / 0)
    filler = spawn(recipes.cached, r, "home", load)
    load.wait_for_caller()
    other = spawn(recipes.cached, r, "home", lambda: "page")
    wait_for_blocked(server, 1)
    load.open.set()
    assert isinstance(filler.exception(), ZeroDivisionError)
    assert other.result() == "page"


@pytest.mark.parametrize("filler_lapses", [False, True])
def test_cache_invalidation_leaves_no_old_row(server: Server, r: Redis, spawn: Spawn, filler_lapses: bool) -> None:
    rows, load = ["old"], Gate(lambda: "old")
    filler = spawn(recipes.cached, r, "home", load)
    load.wait_for_caller()
    writer = spawn(recipes.update, r, "home", lambda: rows.append("new"))
    wait_until(lambda: server.queue("fill:{home}"))
    if filler_lapses:
        lapse(server, "fill:{home}")
        writer.result()
    load.open.set()
    assert filler.result() == "old"
    writer.result()
    assert recipes.cached(r, "home", lambda: rows[-1]) == "new"


@pytest.fixture
def database(tmp_path: Path) -> Path:
    with closing(sqlite3.connect(tmp_path / "bank")) as db, db:
        db.executescript(*page.code("fenced_sql_update", "sql"))
        db.execute("INSERT INTO accounts (id, balance) VALUES (1, 100)")
    return tmp_path / "bank"


def run_sql(database: Path, statement: str) -> list[tuple[int, ...]]:
    with closing(sqlite3.connect(database)) as db, db:
        return db.execute(statement).fetchall()


def change_balance(r: Redis, database: Path, change: Callable[[int], int]) -> bool:
    with closing(sqlite3.connect(database)) as db:
        return recipes.change_balance(r, db, 1, change)


@pytest.mark.parametrize("first_to_write", ["stale", "current"])
def test_fenced_sql_update_loses_no_update(
    server: Server, r: Redis, spawn: Spawn, database: Path, first_to_write: str
) -> None:
    gates = {"stale": Gate(lambda balance: balance + 10), "current": Gate(lambda balance: balance + 1)}
    holders = {"stale": spawn(change_balance, r, database, gates["stale"])}
    gates["stale"].wait_for_caller()
    lapse(server, "account:1")
    holders["current"] = spawn(change_balance, r, database, gates["current"])
    gates["current"].wait_for_caller()
    for name in [first_to_write, *gates]:
        gates[name].open.set()
        assert holders[name].result() == (name == "current")
    assert run_sql(database, "SELECT balance FROM accounts") == [(101,)]


def test_fenced_sql_update_never_lowers_the_stamp(r: Redis, database: Path) -> None:
    run_sql(database, f"UPDATE accounts SET fence = {2**53}")
    assert not change_balance(r, database, lambda balance: balance + 1)
    assert run_sql(database, "SELECT balance, fence FROM accounts") == [(100, 2**53)]


def test_stuck_lock_from_a_shell(server: Server, tmp_path: Path) -> None:
    _, fence, _ = server.call("LOCK.ACQUIRE", "report", 600_000, "META", "web-1")
    result = page.shell(server, *page.code("stuck_lock", "sh"), tmp_path, fence)
    assert result.returncode == 0
    assert all(fact in result.stdout for fact in ["web-1", str(fence), "broken", "export hangs"])
    assert server.admin.dbsize() == 0


def test_moving_from_set_nx_lists_strings_with_no_ttl(server: Server, tmp_path: Path) -> None:
    server.admin.set("job:stuck", "old")
    server.admin.set("job:sound", "old", ex=600)
    result = page.shell(server, *page.code("moving_from_set_nx", "sh"), tmp_path)
    assert result.returncode == 1
    assert "job:stuck" in result.stdout
    assert "job:sound" not in result.stdout


def test_moving_from_set_nx_excludes_both_ways_and_heals(server: Server, r: Redis, spawn: Spawn) -> None:
    assert r.set("job", "old", nx=True)
    work = Gate()
    new = spawn(recipes.run_beside_set_nx, r, work)
    wait_for_blocked(server, 1)
    assert 0 < r.pttl("job") <= 600_000
    assert not work.entered.is_set()
    r.delete("job")
    work.wait_for_caller()
    assert not r.set("job", "old", nx=True, px=30_000)
    work.open.set()
    new.result()
    assert r.set("job", "old", nx=True, px=30_000)


def test_moving_from_a_lua_lock_command_by_command(server: Server) -> None:
    page.play(server, *page.code("moving_from_a_lua_lock", "redis"))
    assert server.admin.keys() == ["result"]


def test_moving_from_a_lua_lock_of_redis_py(server: Server, r: Redis, spawn: Spawn) -> None:
    old, work = r.lock("job", timeout=60), Gate()
    assert old.acquire(blocking=False)
    new = spawn(recipes.run_beside_set_nx, r, work)
    wait_for_blocked(server, 1)
    r.pexpire("job", 1)
    work.wait_for_caller()
    assert not r.lock("job", timeout=60).acquire(blocking=False)
    with pytest.raises(ResponseError, match="WRONGTYPE"):
        old.release()
    assert len(server.holders("job")) == 1
    work.open.set()
    new.result()


def test_moving_from_watch_and_multi_beside_an_old_writer(r: Redis, spawn: Spawn) -> None:
    r.set("{sku}:stock", 100)
    change = Gate(lambda stock: stock - 1)
    new = spawn(recipes.change_stock_first, r, change)
    change.wait_for_caller()
    r.set("{sku}:stock", 50)
    change.open.set()
    new.result()
    assert r.get("{sku}:stock") == "49"


def test_moving_from_watch_and_multi_beside_the_first_deployment(r: Redis, spawn: Spawn) -> None:
    def sell(recipe: Callable[..., None]) -> None:
        for _ in range(25):
            recipe(r, lambda stock: stock - 1)

    r.set("{sku}:stock", 100)
    for writer in [spawn(sell, recipe) for recipe in [recipes.change_stock_first, recipes.change_stock] * 2]:
        writer.result()
    assert r.get("{sku}:stock") == "0"


@contextmanager
def hash_lock(r: Redis, key: str) -> Iterator[None]:
    token = str(uuid4())
    take = "return redis.call('exists', KEYS[1]) == 0 and redis.call('hset', KEYS[1], ARGV[1], 1)"
    wait_until(lambda: r.eval(take, 1, key, token))
    yield
    r.hdel(key, token)


@pytest.mark.parametrize("neighbour", ["old", "new"])
def test_moving_from_redisson_excludes_each_neighbouring_stage(r: Redis, spawn: Spawn, neighbour: str) -> None:
    stages = {
        "old": lambda: hash_lock(r, "job"),
        "both": lambda: recipes.both_locks(r, hash_lock(r, "job"), "job"),
        "new": lambda: recipes.both_locks(r, nullcontext(), "job"),
    }

    def count(stage: str) -> None:
        for _ in range(25):
            with stages[stage]():
                r.set("count", int(r.get("count") or 0) + 1)

    for worker in [spawn(count, stage) for stage in ["both", neighbour] * 2]:
        worker.result()
    assert r.get("count") == "100"
