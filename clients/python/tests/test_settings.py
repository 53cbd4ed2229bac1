"""The user's client: locks follow its settings, and say at once if they cannot use it."""

import asyncio
import gc
import math
from contextlib import ExitStack, closing

import pytest
import redis
import redis.asyncio
from redis.backoff import ConstantBackoff, NoBackoff
from redis.retry import Retry

import leaselock
from deployments import certify
from leaselock import Locks
from leaselock._driver import link
from proxy import Proxy
from servers import HOST, PATIENCE_S, node_of, start_server, wait_until


def test_a_try_rides_out_an_outage_if_the_clients_retries_do(server, spawn):
    with closing(Proxy(server.port)) as proxy:
        proxy.refusing = True
        with pytest.raises(redis.ConnectionError):
            Locks(redis.Redis(HOST, proxy.port, retry=Retry(NoBackoff(), 0))).acquire("job")
        assert proxy.accepted == 2
        patient = spawn(Locks(redis.Redis(HOST, proxy.port, retry=Retry(ConstantBackoff(0.05), 600))).acquire, "job")
        wait_until(lambda: proxy.accepted > 8)
        proxy.refusing = False
        patient.result().release()


def test_a_health_check_finds_a_connection_that_died_in_silence(server):
    with closing(Proxy(server.port)) as proxy:
        locks = Locks(redis.Redis(HOST, proxy.port, health_check_interval=1, retry=Retry(NoBackoff(), 0)))
        hold = locks.acquire("first")
        wait_until(lambda: server.holders("first")[0]["age"] > 1100)
        proxy.dead |= proxy.open
        locks.acquire("job").release()
        hold.release()


def test_a_rotated_token_is_used(server, monkeypatch):
    class Tokens(redis.CredentialProvider):
        user = "first"

        def get_credentials(self):
            return self.user, "token"

        def is_streaming(self):
            return True

    for user in ("first", "second"):
        server.call("ACL", "SETUSER", user, "on", ">token", "~*", "+@all")
    monkeypatch.setattr(link, "TOKEN_CHECK_S", 0)
    locks, holders = Locks(server.client(credential_provider=(tokens := Tokens()))), []
    for tokens.user in ("first", "second"):
        with locks.hold("job"):
            holders += server.holders("job")
    assert [holder["user"] for holder in holders] == ["first", "second"]
    assert holders[0]["client"] == holders[1]["client"]


def test_a_certificate_that_is_not_trusted_is_not_waited_out():
    with ExitStack() as stack:
        server = stack.enter_context(start_server(certify(stack)[1]))
        with pytest.raises(redis.ConnectionError, match="CERTIFICATE_VERIFY_FAILED"):
            Locks(redis.Redis(HOST, server.peer_port, ssl=True)).acquire("job", wait=math.inf)


def test_a_plain_client_at_a_cluster_node_is_told_what_to_use(cluster):
    other = next(node for node in cluster if node is not node_of(cluster, "job"))
    with pytest.raises(redis.ResponseError, match="use RedisCluster"):
        Locks(other.client()).acquire("job", wait=math.inf)


def test_another_kind_of_client_is_named():
    class MultiDBClient:
        pass

    with pytest.raises(TypeError, match="not a MultiDBClient"):
        Locks(MultiDBClient())


def test_decoded_replies_do_not_make_pending_a_grant(server):
    async def main():
        locks = leaselock.asyncio.Locks(redis.asyncio.Redis(host=HOST, port=server.port, decode_responses=True))
        first = await locks.acquire("job")
        second = asyncio.create_task(locks.acquire("job", wait=PATIENCE_S))
        await asyncio.to_thread(wait_until, lambda: server.queue("job"))
        assert not second.done()
        await first.release()
        assert await (await second).execute("MGET", "none") == [None]
        assert await (await second).execute("ECHO", "text") == "text"

    asyncio.run(main())


def test_nothing_is_stored_in_the_client_and_its_connections_go_with_it(server):
    client = server.client()
    before = set(vars(client.connection_pool))
    Locks(client).acquire("job").release()
    assert set(vars(client.connection_pool)) == before
    del client
    wait_until(lambda: gc.collect() >= 0 and len(server.admin.client_list()) == 1)
