package leaselock;

import static org.junit.jupiter.api.Assertions.assertEquals;

import io.lettuce.core.RedisURI;
import java.io.IOException;
import java.nio.file.Path;
import net.javacrumbs.shedlock.core.ExtensibleLockProvider;
import net.javacrumbs.shedlock.test.support.AbstractExtensibleLockProviderIntegrationTest;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Nested;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.io.TempDir;

/** ShedLock's own test kit, on each kind of deployment. */
class ShedLockKitTest {
    @TestInstance(TestInstance.Lifecycle.PER_CLASS)
    abstract static class Kit extends AbstractExtensibleLockProviderIntegrationTest {
        final Fixture fixture = new Fixture() { };
        private Locks locks;

        abstract Locks open() throws IOException;

        @BeforeAll
        void setUp(@TempDir Path folder) throws IOException, InterruptedException {
            fixture.folder = folder;
            fixture.setUp();
            locks = open();
            // The kit's leases are as short as 50 ms, which leaves no time to connect.
            locks.on("warm").waitForever().hold().close();
        }

        @AfterAll
        void tearDown() {
            fixture.tearDown();
        }

        /** The kit has one name for all the tests of an instance. */
        @AfterEach
        void free() {
            primary().call("FLUSHALL");
        }

        Server primary() {
            return fixture.server;
        }

        @Override
        protected ExtensibleLockProvider getLockProvider() {
            return new LeaseLockProvider(locks);
        }

        @Override
        protected void assertUnlocked(String name) {
            assertEquals(0L, primary().call("EXISTS job-lock:default:" + name));
        }

        @Override
        protected void assertLocked(String name) {
            assertEquals(1L, primary().call("EXISTS job-lock:default:" + name));
        }
    }

    @Nested
    class OnOneServer extends Kit {
        @Override
        Locks open() {
            return fixture.locks;
        }
    }

    @Nested
    class UnderSentinelWithAReplica extends Kit {
        @Override
        Locks open() throws IOException {
            String address = Server.HOST + " " + primary().port;
            fixture.start("replicaof " + address, false);
            Server.await(() -> primary().text("INFO lock").contains("lock_awaited_replicas:1"));
            Server sentinel = fixture.start("sentinel monitor main " + address + " 1", true);
            Server.await(() -> primary().text("INFO lock").matches("(?s).*lock_leads:1\\s+lock_witnesses:1.*"));
            RedisURI uri = RedisURI.Builder.sentinel(Server.HOST, sentinel.port, "main").build();
            return fixture.open(Locks.builder(Server.CLIENT, uri));
        }
    }

    @Nested
    class InACluster extends Kit {
        private Server node;

        @Override
        Locks open() throws IOException {
            node = fixture.startCluster(1, "")[0];
            return fixture.openCluster(node);
        }

        @Override
        Server primary() {
            return node;
        }
    }
}
