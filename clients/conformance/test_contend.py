"""All the drivers take turns on one lock, two workers each."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import pytest

from deployments import Deployment
from driver import Driver
from servers import HOST, PATIENCE_S, wait_until

ROUNDS = 20


def test_contend(
    pytestconfig: pytest.Config, deploy: Callable[[str], Deployment], start_driver: Callable[[str], Driver]
) -> None:
    (server,) = deploy("lone").nodes
    drivers = [start_driver(command) for command in pytestconfig.getoption("driver")]
    turns: list[tuple[int, int]] = []

    def work(worker: int, driver: Driver) -> None:
        for turn in range(ROUNDS):
            hold = f"contender-{worker}-{turn}"
            grant = driver.call("acquire", client="contender", hold=hold, keys=["one"], wait=PATIENCE_S * 1000)
            count = int(server.call("GET", "count") or 0)
            turns.append((grant["fence"], worker))
            driver.call("execute", hold=hold, command=["SET", "count", str(count + 1)])
            driver.call("release", hold=hold)

    for driver in drivers:
        driver.call("connect", client="contender", mode="standalone", host=HOST, port=server.port, protocol=2)
    workers = drivers * 2
    server.call("LOCK.ACQUIRE", "one", 600_000, "OWNER", "starter")
    with ThreadPoolExecutor(len(workers)) as pool:
        results = []
        for worker, driver in enumerate(workers):
            results.append(pool.submit(work, worker, driver))
            wait_until(lambda: len(server.queue("one")) == len(results))
        server.call("LOCK.RELEASE", "one", "starter")
        for result in results:
            result.result()

    fences, order = zip(*turns, strict=True)
    assert int(server.call("GET", "count")) == len(workers) * ROUNDS
    assert list(fences) == sorted(set(fences))
    assert order[: len(workers)] == tuple(range(len(workers)))
    assert server.call("LOCK.INFO", "one") is None


def test_a_hold_passes_through_every_driver(
    pytestconfig: pytest.Config, deploy: Callable[[str], Deployment], start_driver: Callable[[str], Driver]
) -> None:
    (server,) = deploy("lone").nodes
    drivers = [start_driver(command) for command in pytestconfig.getoption("driver")]
    for number, driver in enumerate(drivers):
        settings = {"mode": "standalone", "host": HOST, "port": server.port, "protocol": 2, "prefix": f"{number}:"}
        driver.call("connect", client="relay", **settings)
    keys = ["baton.é?>", "baton-2"]
    grant = drivers[0].call("acquire", client="relay", hold="leg-0", keys=keys, limit=3, weight=2, detached=True)
    for leg, (giver, taker) in enumerate(zip(drivers, [*drivers[1:], drivers[0]], strict=True)):
        token = giver.call("hand_over", hold=f"leg-{leg}")["token"]
        assert taker.call("take_over", client="relay", hold=f"leg-{leg + 1}", token=token) == grant
    assert server.call("EXISTS", *(f"0:{key}" for key in keys)) == 2
    drivers[0].call("release", hold=f"leg-{len(drivers)}")
    assert server.call("EXISTS", *(f"0:{key}" for key in keys)) == 0
