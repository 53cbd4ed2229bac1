"""A cluster's slot map, which the user's client may lack or have wrong."""

import asyncio
from contextlib import contextmanager

import pytest
import redis.asyncio

import leaselock
from servers import HOST, PATIENCE_S, node_of, start_cluster, start_server, wait_until


@contextmanager
def replica_of(primary, nodes):
    primary.admin.config_set("repl-diskless-sync-delay", 0)
    with start_server("cluster-enabled yes") as replica:
        for node in nodes:
            replica.call("CLUSTER", "MEET", HOST, node.port, node.bus_port)
        primary_id = primary.call("CLUSTER", "MYID")
        wait_until(lambda: primary_id in replica.call("CLUSTER", "NODES"))
        replica.call("CLUSTER", "REPLICATE", primary_id)
        wait_until(lambda: replica.admin.info("replication").get("master_link_status") == "up")
        wait_until(lambda: "cluster_state:ok" in replica.call("CLUSTER", "INFO"))
        yield replica


def test_holders_and_waiters_of_both_kinds_follow_a_failover(spawn):
    with start_cluster() as nodes, replica_of(primary := node_of(nodes, "job"), nodes) as replica:
        locks = leaselock.Locks(redis.RedisCluster(HOST, nodes[0].port))

        async def wait_in_a_loop():
            async with (
                redis.asyncio.RedisCluster(HOST, nodes[0].port) as client,
                leaselock.asyncio.Locks(client).hold("job", wait=PATIENCE_S * 2) as hold,
            ):
                return hold.fence

        with locks.hold("job", ttl=12, max_hold=600, keepalive=True) as hold:
            waiter = spawn(asyncio.run, wait_in_a_loop())
            wait_until(lambda: primary.queue("job") and replica.admin.dbsize())
            primary.process.kill()
            primary.process.wait()
            replica.call("CLUSTER", "FAILOVER", "TAKEOVER")
            wait_until(lambda: replica.queue("job") and replica.holders("job")[0]["state"] == "keepalive")
        assert waiter.result() > hold.fence


@pytest.mark.filterwarnings("ignore:Unclosed")
def test_a_crowd_works_on_an_asyncio_client_that_has_not_read_the_slots(cluster):
    async def main():
        locks = leaselock.asyncio.Locks(redis.asyncio.RedisCluster(HOST, cluster[0].port))
        holds = await asyncio.gather(*(locks.acquire(f"crowd-{i}") for i in range(200)))
        assert all(node.admin.keys("crowd-*") for node in cluster)
        await asyncio.gather(*(hold.release() for hold in holds))

    asyncio.run(main())


def test_a_lock_that_retries_leaves_the_users_connections_alone(spawn):
    with start_cluster() as nodes:
        client, node = redis.RedisCluster(HOST, nodes[0].port), node_of(nodes, "job")
        before = client.client_id(target_nodes=client.get_node_from_key("job"))
        node.admin.config_set("min-replicas-to-write", 1)
        node.admin.config_resetstat()
        waiter = spawn(leaselock.Locks(client).acquire, "job", wait=PATIENCE_S)
        wait_until(lambda: node.admin.info("stats")["total_error_replies"] > 12)
        node.admin.config_set("min-replicas-to-write", 0)
        waiter.result().release()
        assert client.client_id(target_nodes=client.get_node_from_key("job")) == before
        assert node.calls("cluster|slots") == 0
