"""Runs the application in app/, which clients/java/test has built on the installed starter."""

import os
import signal
import subprocess
import urllib.error
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

import deployments
from servers import HOST, PATIENCE_S, free_ports, wait_until

CLASSPATH = Path(os.environ["SHOP_CLASSPATH"]).read_text().strip()
JAVA = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp"]
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def shop(*settings, classpath=CLASSPATH):
    (port,) = free_ports(1)

    def get(path):
        with suppress(ConnectionError):
            try:
                with OPENER.open(f"http://{HOST}:{port}/{path}", timeout=PATIENCE_S * 2) as response:
                    return response.read().decode()
            except urllib.error.URLError as error:
                return getattr(error, "code", None)

    own = [
        f"server.address={HOST}",
        f"server.port={port}",
        "leaselock.ttl=9s",
        "spring.lifecycle.timeout-per-shutdown-phase=2m",
    ]
    command = [*JAVA, classpath, "shop.Shop", *(f"--{it}" for it in [*own, *settings])]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as process:
        try:
            wait_until(lambda: process.poll() is not None or get("client"))
            yield process, get
        finally:
            process.kill()


def counts(get):
    """How many times the locked job and the plain one have run, and how many waits Micrometer has seen."""
    return [int(word) for word in get("counts").split()]


def test_on_jedis_under_sentinel_through_a_failover_and_a_shutdown(spawn):
    with ExitStack() as stack:
        group = deployments.sentinel(stack)
        sentinel = [
            "spring.data.redis.sentinel.master=main",
            f"spring.data.redis.sentinel.nodes={HOST}:{group.sentinel.port}",
        ]
        process, get = stack.enter_context(shop(*sentinel, "leaselock.prefix=shop:"))
        assert (get("client"), get("registry"), get("misspelt/7")) == ("JedisConnectionFactory", "true", 500)
        wait_until(lambda: all(counts(get)))

        first = spawn(get, "ship/7")
        wait_until(lambda: group.nodes[0].admin.exists("shop:order:7"))
        second = spawn(get, "ship/7")
        wait_until(lambda: group.nodes[0].queue("shop:order:7"))
        group.fail_over()
        jobs = counts(get)[0]
        wait_until(lambda: counts(get)[0] > jobs + 1)

        process.send_signal(signal.SIGTERM)
        wait_until(lambda: get("client") is None)
        primary = group.nodes[0]
        expiry = primary.call("PEXPIRETIME", "shop:order:7")
        wait_until(lambda: primary.call("PEXPIRETIME", "shop:order:7") > expiry)
        process.stdin.write(b"\n\n")
        assert int(first.result()) < int(second.result())
        process.wait(PATIENCE_S)
        assert not primary.admin.exists("shop:order:7")


def test_on_lettuce_with_tls_a_grace_holds_up_no_other_job():
    with ExitStack() as stack:
        tls = deployments.tls(stack)
        (server,) = tls.nodes
        settings = [
            f"spring.data.redis.host={HOST}",
            f"spring.data.redis.port={tls.settings['port']}",
            "spring.data.redis.database=2",
        ]
        bundle = [
            "spring.data.redis.ssl.bundle=redis",
            f"spring.ssl.bundle.pem.redis.truststore.certificate=file:{tls.settings['ca']}",
        ]
        _, get = stack.enter_context(shop(*settings, *bundle, classpath=f"{CLASSPATH}:{os.environ['LETTUCE_JAR']}"))
        assert get("client") == "LettuceConnectionFactory"
        wait_until(lambda: counts(get)[0])
        assert any(client["db"] == "2" for client in server.admin.client_list())

        server.call("CONFIG", "SET", "lock.failover-grace", 600_000)
        server.call("REPLICAOF", HOST, server.port)
        server.call("REPLICAOF", "NO", "ONE")
        refusals = server.admin.info("lock")["lock_refusals"]
        wait_until(lambda: server.admin.info("lock")["lock_refusals"] > refusals + 2)
        jobs, ticks, _ = counts(get)
        wait_until(lambda: counts(get)[1] > ticks + 20)
        assert counts(get)[0] == jobs
        server.call("LOCK.RESUME")
        wait_until(lambda: counts(get)[0] > jobs)


def test_in_a_cluster(cluster):
    with shop(f"spring.data.redis.cluster.nodes={HOST}:{cluster[0].port}") as (process, get):
        process.stdin.write(b"\n" * 8)
        assert all(int(get(f"ship/{order}")) for order in range(8))


@pytest.mark.parametrize(
    ("setting", "words"), [("shop.at-least=8d", "lockAtLeastFor"), ("leaselock.tll=5s", "leaselock.tll")]
)
def test_a_setting_that_could_never_work_stops_the_start(server, capfd, setting, words):
    with shop(f"spring.data.redis.host={HOST}", f"spring.data.redis.port={server.port}", setting) as (process, _):
        assert process.wait(PATIENCE_S) == 1
    assert words in capfd.readouterr().out
