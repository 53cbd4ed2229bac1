package leaselock;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.lettuce.core.ClientOptions;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisConnectionException;
import io.lettuce.core.RedisURI;
import java.time.Duration;
import java.util.concurrent.Future;
import leaselock.LockLostException.Reason;
import org.junit.jupiter.api.Test;

/** Faults of servers and connections, beyond those of the conformance suite. */
class ConnectionsTest extends Fixture {
    @Test
    void aHoldOutlivesTheUsersClient() throws Exception {
        RedisClient client = RedisClient.create();
        Hold hold = open(Locks.builder(client, server.uri)).on("k").ttl(SHORT_TTL).hold();
        client.shutdown();
        server.awaitRenewal("k");
        hold.close();
        assertTrue(server.isFree("k"));
    }

    @Test
    void closingInsideABlockLeavesItItsLock() throws Exception {
        try (Hold hold = locks.on("k").ttl(SHORT_TTL).hold()) {
            assertTrue(locks.close(PATIENCE.multipliedBy(10)));
            assertEquals(Reason.CLOSED, hold.lost().get());
            server.awaitRenewal("k");
        }
        assertTrue(server.isFree("k"));
    }

    @Test
    void aTryRidesOutAnOutageIfTheClientsOwnCommandsDo() throws Exception {
        server.call("CONFIG SET maxclients 1");
        RedisClient hasty = RedisClient.create(Server.CLIENT.getResources());
        hasty.setOptions(ClientOptions.builder().autoReconnect(false).build());
        assertThrows(RedisConnectionException.class, open(Locks.builder(hasty, server.uri)).on("k")::acquire);
        Future<Hold> patient = locks.on("k").acquireAsync();
        Server.await(() -> !server.text("INFO stats").matches("(?s).*rejected_connections:[0-5]\r.*"));
        server.call("CONFIG SET maxclients 100");
        patient.get().close();
        hasty.shutdown();
    }

    @Test
    void aClusterLockIsInTheDatabaseOfTheUsersClient() throws Exception {
        Server node = startCluster(1, "")[0];
        openCluster(RedisURI.builder(node.uri).withDatabase(2).build(), ClientOptions.create()).on("k").acquire();
        assertFalse(node.isFree("k"));
    }

    @Test
    void aFailedReleaseEndsItsKeepAliveAlone() throws Exception {
        Hold failed = locks.on("k").keepAlive().maxHold(Duration.ofHours(1)).hold();
        locks.on("other").keepAlive().maxHold(Duration.ofHours(1)).hold();
        server.call("ACL SETUSER default -lock.release");
        assertThrows(LockReleaseException.class, failed::close);
        server.call("ACL SETUSER default +lock.release");
        Server.await(() -> server.text("LOCK.INFO k").contains("state, held"));
        Server.await(() -> server.text("LOCK.INFO other").contains("state, keepalive"));
    }

    @Test
    void aWrongPasswordIsFinal() {
        server.call("CONFIG SET requirepass right");
        RedisURI uri = RedisURI.builder(server.uri).withPassword("wrong".toCharArray()).build();
        LockRequest request = open(Locks.builder(Server.CLIENT, uri)).on("k").waitForever();
        assertTrue(assertThrows(RedisConnectionException.class, request::hold).getMessage().contains("WRONGPASS"));
    }

    @Test
    void aFullServerIsWaitedOutAndNeedsNoInboxToRenew() throws Exception {
        server.call("CONFIG SET maxclients 1");
        Future<Hold> waiter = locks.on("k").ttl(SHORT_TTL).waitForever().acquireAsync();
        Server.await(() -> !server.text("INFO stats").matches("(?s).*rejected_connections:[0-2]\r.*"));
        server.call("CONFIG SET maxclients 2");
        Hold hold = waiter.get();
        server.awaitRenewal("k");
        hold.close();
    }

    @Test
    void aServerThatHangsEndsATryAfterTheUsersTimeout() throws Exception {
        RedisURI uri = RedisURI.builder(server.uri).withTimeout(Duration.ofMillis(300)).build();
        LockRequest request = open(Locks.builder(Server.CLIENT, uri)).on("k");
        server.call("CLIENT PAUSE 600000 WRITE");
        assertThrows(RedisConnectionException.class, request::hold);
        server.call("CLIENT UNPAUSE");
        Server.await(() -> server.isFree("k"));
    }

    @Test
    void aServerThatIsDownIsALettuceErrorAndNotBusy() {
        server.kill();
        assertThrows(RedisConnectionException.class, locks.on("k").asLock()::tryLock);
    }

    @Test
    void whatAwaitsAFrozenReplicaDelaysNoRelease() throws Exception {
        Server replica = start("replicaof " + Server.HOST + " " + server.port, false);
        Server.await(() -> server.text("INFO replication").contains("state=online"));
        server.call("CONFIG SET lock.confirm-replicas 1 lock.confirm-timeout 60000");
        Locks patient = open(Locks.builder(Server.CLIENT, RedisURI.builder(server.uri)
                .withTimeout(Duration.ofMinutes(10)).build()));
        // Keep-alive has the inbox stay open, as it is in any busy client.
        Hold writer = patient.on("k").keepAlive().maxHold(Duration.ofHours(1)).waitForever().acquire();
        Hold other = patient.on("other").waitForever().acquire();
        replica.signal("STOP");
        Future<Object> write = writer.executeAsync("INCR", "count");
        Future<Hold> grant = patient.on("new").waitForever().acquireAsync();
        Server.await(() -> server.call("EXISTS count new").equals(2L));
        other.close();
        assertFalse(write.isDone() || grant.isDone());
        replica.signal("CONT");
        assertEquals(1L, write.get());
        grant.get().check();
    }

    @Test
    void sentinelAndPrimaryKeepTheirOwnPasswords() throws Exception {
        Server sentinel = start("sentinel monitor main %s %d 1".formatted(Server.HOST, server.port), true);
        sentinel.call("ACL SETUSER default >watcher");
        server.call("CONFIG SET requirepass primary");
        RedisURI uri = RedisURI.builder().withSentinelMasterId("main").withPassword("primary".toCharArray())
                .withSentinel(RedisURI.builder(sentinel.uri).withPassword("watcher".toCharArray()).build()).build();
        open(Locks.builder(Server.CLIENT, uri)).on("k").hold();
        assertFalse(server.isFree("k"));
    }

    @Test
    void aClusterIsFollowedThroughAskAndAFailover() throws Exception {
        Server[] nodes = startCluster(3, "");
        String source = nodes[0].text("CLUSTER MYID");
        String target = nodes[1].text("CLUSTER MYID");
        nodes[2].call("CLUSTER REPLICATE " + source);
        Server.await(() -> nodes[2].text("INFO replication").contains("master_link_status:up"));
        Locks cluster = openCluster(nodes[0]);

        String slot = "CLUSTER SETSLOT " + nodes[0].call("CLUSTER KEYSLOT moving");
        nodes[1].call(slot + " IMPORTING " + source);
        nodes[0].call(slot + " MIGRATING " + target);
        Hold moved = cluster.on("moving").waitForever().acquire();
        assertEquals(1L, nodes[1].call("DBSIZE"));
        moved.close();
        assertEquals(0L, nodes[1].call("DBSIZE"));

        Hold holder = cluster.on("k").ttl(Duration.ofMinutes(5)).acquire();
        Future<Hold> waiter = cluster.on("k").waitForever().acquireAsync();
        nodes[0].awaitWaiters("k", 1);
        Server.await(() -> nodes[2].call("DBSIZE").equals(1L));
        nodes[0].kill();
        nodes[2].call("CLUSTER FAILOVER TAKEOVER");
        nodes[2].awaitWaiters("k", 1);
        holder.close();
        assertTrue(waiter.get().fence() > holder.fence());
    }
}
