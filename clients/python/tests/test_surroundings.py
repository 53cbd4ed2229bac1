"""Keys from arguments, hand-overs in blocks, telemetry, and the fakes as a user's test would use them."""

import asyncio
import subprocess
import sys

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from redis.exceptions import LockError, LockNotOwnedError

import leaselock.otel
from leaselock import LockBusyError, LockLostError, Locks, RedisLock
from leaselock.testing import AsyncFakeLocks, FakeLocks
from servers import start_server


def test_a_decorator_takes_its_key_from_the_arguments():
    locks = FakeLocks("shop:")

    @locks.hold(lambda order, **_: f"order:{order}")
    def ship(order, *, look_at):
        return locks.info(f"order:{look_at}")

    assert ship(7, look_at=7)
    assert not ship(order=7, look_at=8)
    with pytest.raises(TypeError, match="decorator"), locks.hold(lambda: "job"):
        pass


def test_the_same_in_asyncio_where_a_block_can_hand_its_hold_over():
    async def main():
        locks = AsyncFakeLocks()

        @locks.hold(lambda order: f"order:{order}")
        async def ship(order):
            return await locks.info("order:7")

        assert await ship(7)
        async with locks.hold("job") as hold:
            token = await hold.hand_over()
        async with await locks.another().take_over(token) as taken:
            assert taken.fence == hold.fence
        assert not await locks.info("job")

    asyncio.run(main())


def test_a_block_that_has_handed_over_releases_nothing(server):
    with Locks(server.client()).hold("job") as hold:
        token = hold.hand_over()
    assert server.admin.exists("job")
    with Locks(server.client(), "elsewhere:").take_over(token) as taken:
        taken.execute("SET", "done", taken.fence)
    assert server.admin.keys() == ["done"]


def test_every_operation_shows_in_opentelemetry_and_no_metric_has_a_key():
    spans, reader, tracing = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    locks = FakeLocks(observer=leaselock.otel.observer(tracing, MeterProvider([reader])))

    def work():
        with locks.hold("job") as hold:
            with pytest.raises(LockBusyError):
                locks.acquire("job")
            hold.execute("INCR", "n")
            locks.lose("job")
            hold.execute("INCR", "n")

    with pytest.raises(LockLostError):
        work()
    assert locks.writes == [("INCR", "n")]
    outcomes = ["wait ok", "wait busy", "execute ok", "loss gone", "hold lost", "execute lost"]
    assert [(span.name, *span.attributes.values()) for span in spans.get_finished_spans()] == [
        (f"leaselock.{name}", ("job",), outcome) for name, outcome in map(str.split, outcomes)
    ]
    metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    assert len(metrics) == 4
    assert [list(point.attributes) for it in metrics for point in it.data.data_points] == [["leaselock.outcome"]] * 6


def test_a_plain_lock_imports_no_optional_part():
    script = "import sys, leaselock; assert not {'leaselock.otel', 'leaselock.testing', 'django'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_redis_lock_has_a_fence_and_its_errors_are_lock_errors(server, tmp_path):
    lock = server.client().lock("job", timeout=10, lock_class=RedisLock)
    assert lock.fence is None
    with lock:
        assert lock.fence == Locks(server.admin).info("job").holders[0].fence
        assert server.admin.pttl("job") <= 10_000
    assert lock.fence is None
    (tmp_path / "redis-lock.journal").touch()
    with start_server(f'dir "{tmp_path}"') as unsafe, pytest.raises(LockError, match="LOCKUNSAFE"):
        unsafe.client().lock("job", lock_class=RedisLock).acquire()


def test_a_redis_lock_with_a_timeout_of_zero_cannot_be_extended_and_stays(server):
    with server.client().lock("job", timeout=0, lock_class=RedisLock) as lock:
        with pytest.raises(LockNotOwnedError):
            lock.extend(10)
        assert lock.reacquire()
