package leaselock;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertLinesMatch;
import static org.junit.jupiter.api.Assertions.assertNotNull;

import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import javax.tools.ToolProvider;
import org.junit.jupiter.api.Test;

/** Compiles the Java blocks of the README, and runs them on one server and on a cluster. */
class ReadmeTest extends Fixture {
    private static final String SOURCE = """
            import io.lettuce.core.*;
            import java.time.*;
            import leaselock.*;
            import net.javacrumbs.shedlock.core.*;

            public class Readme {
                public static void run(RedisClient client, RedisURI uri, Locks locks) throws Exception {
                    %s
                }
            }
            """;

    @Test
    void everyBlockRuns() throws Exception {
        String blocks = Pattern.compile("```java\n(.*?)```", Pattern.DOTALL)
                .matcher(Files.readString(Path.of("README.md"))).results()
                .map(block -> "{" + block.group(1) + "}").collect(Collectors.joining());
        Path source = Files.writeString(folder.resolve("Readme.java"), SOURCE.formatted(blocks));
        assertEquals(0, ToolProvider.getSystemJavaCompiler()
                .run(null, null, null, "-Xlint:all,-path", "-Werror", source.toString()));

        Server node = startCluster(1, "")[0];
        PrintStream console = System.out;
        try (URLClassLoader loader = new URLClassLoader(new URL[] {folder.toUri().toURL()})) {
            for (Locks each : List.of(locks, openCluster(node))) {
                ByteArrayOutputStream printed = new ByteArrayOutputStream();
                System.setOut(new PrintStream(printed));
                loader.loadClass("Readme").getMethod("run", RedisClient.class, RedisURI.class, Locks.class)
                        .invoke(null, Server.CLIENT, server.uri, each);
                assertLinesMatch(List.of("fence \\d+", "training on [0, 1, 2]", "following host-a:8080",
                        "lost after [[SET, text, first]]", "mails sent: 1",
                        "orders under \\d+", "nightly job"), printed.toString().lines().toList());
            }
        } finally {
            System.setOut(console);
        }
        for (Server each : List.of(server, node)) {
            assertEquals("first draft", each.call("GET {doc}:text"));
            assertEquals("70", each.call("GET {bank}alice:balance"));
            assertNotNull(each.call("GET {report}:fence"));
            assertEquals(List.of("0", List.of()), each.call("SCAN 0 COUNT 100 TYPE leaselock"));
        }
    }
}
