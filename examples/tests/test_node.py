"""Starts servers for the ioredis helper's own tests, and sets both helpers on one lock."""

import json
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest
from redis import RedisCluster

from locks import Locks
from servers import HOST, PATIENCE_S, Server, node_of, start_sentinel, wait_until

NODE_FOLDER = Path(__file__).parents[1] / "node"
ROUNDS = 25


@contextmanager
def node(*script: str, **settings: object) -> Iterator[None]:
    """Runs the script during the block, and then expects it to succeed and exit by itself."""
    environment = {**os.environ, "TEST_SETTINGS": json.dumps(settings)}
    process = subprocess.Popen(["node", "--import", "tsx", *script], cwd=NODE_FOLDER, env=environment)
    try:
        yield
        assert process.wait(PATIENCE_S * 4) == 0
    finally:
        process.kill()
        process.wait()


def test_with_lock(server: Server, protocol: int) -> None:
    with (
        start_sentinel(server) as sentinel,
        node("test/with-lock.test.ts", protocol=protocol, port=server.port, sentinelPort=sentinel.port),
    ):
        pass
    assert server.calls("lock.acquire") > 0


def test_with_lock_on_a_cluster(cluster: list[Server], protocol: int) -> None:
    with node("test/cluster.test.ts", protocol=protocol, port=cluster[0].port, cluster=True):
        pass
    assert all(server.calls("lock.acquire") > 0 for server in cluster)


@pytest.mark.parametrize("clustered", [False, True], ids=["standalone", "cluster"])
def test_both_languages_contend_for_one_lock(
    request: pytest.FixtureRequest, protocol: int, spawn: Callable[..., Future[Any]], clustered: bool
) -> None:
    prefix = f"{{both{protocol}}}:"
    if clustered:
        server = node_of(request.getfixturevalue("cluster"), prefix)
        client = RedisCluster(HOST, server.port, protocol=protocol)
    else:
        server = request.getfixturevalue("server")
        client = server.client(protocol=protocol)
    locks = Locks(client, prefix)

    def contend() -> None:
        for _ in range(ROUNDS):
            with locks.hold("lock", wait=PATIENCE_S) as hold:
                count = int(client.get(f"{prefix}count") or 0)
                client.rpush(f"{prefix}turns", f"python {hold.fence}")
                client.set(f"{prefix}count", count + 1)

    settings = {"protocol": protocol, "port": server.port, "cluster": clustered, "prefix": prefix, "rounds": ROUNDS}
    with node("test/contender.ts", **settings):
        # Nobody starts until two workers of each language are queued.
        with locks.hold("lock", wait=PATIENCE_S):
            workers = [spawn(contend) for _ in range(2)]
            server.admin.rpush(f"{prefix}start", 1)
            wait_until(lambda: len(server.queue(f"{prefix}lock")) == 4)
        for worker in workers:
            worker.result()

    languages, fences = zip(*(turn.split() for turn in server.admin.lrange(f"{prefix}turns", 0, -1)), strict=True)
    assert int(server.admin.get(f"{prefix}count")) == len(fences) == 4 * ROUNDS
    assert list(fences) == sorted(set(fences), key=int)
    assert set(languages[:4]) == {"python", "node"}
    assert not server.admin.exists(f"{prefix}lock")


def test_the_readme_in_both_languages(server: Server) -> None:
    readme = (NODE_FOLDER.parent / "README.md").read_text()
    snippets = dict(re.findall(r"^```(\w+)\n(.*?)^```", readme, re.MULTILINE | re.DOTALL))
    exec(snippets["python"], {"client": server.client()})
    setup = 'import { connect } from "./test/support.js"; const client = connect({ keyPrefix: "shop:" });'
    first = int(server.admin.get("shop:report:fence"))
    with node("--input-type=module", "--eval", f"{setup}{snippets['ts']}client.quit();", port=server.port, protocol=3):
        pass
    assert int(server.admin.get("shop:report:fence")) > first
