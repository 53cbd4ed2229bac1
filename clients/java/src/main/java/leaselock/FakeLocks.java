package leaselock;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.Unpooled;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Function;

/** Locks for unit tests: the real client, on a model of the server in memory. It has every kind of lock. */
public final class FakeLocks {
    /** It only lends its settings, and never connects. */
    private static final RedisClient UNUSED = RedisClient.create();

    private final FakeModel model = new FakeModel();
    private final List<List<String>> writes = new ArrayList<>();
    private final Function<List<String>, Object> onExecute;

    /** A guarded write is recorded, and gives "OK". */
    public FakeLocks() {
        this(command -> "OK");
    }

    /** {@code onExecute} runs each guarded write whose hold is intact, and gives its reply. It must be quick. */
    public FakeLocks(Function<List<String>, Object> onExecute) {
        this.onExecute = onExecute;
    }

    /** Each client that is built from one fake sees the same locks, as processes on one server would. */
    public Locks.Builder builder() {
        return Locks.builder(UNUSED, RedisURI.create("redis://fake")).standIn(this::answer);
    }

    /**
     * Ends every hold of the key, with its prefix, as a fault would. A holder finds out at its next guarded write,
     * renewal or release.
     */
    public synchronized void lose(String key) {
        model.holds.remove(key);
    }

    /** The guarded writes that have run. */
    public synchronized List<List<String>> writes() {
        return List.copyOf(writes);
    }

    private synchronized Object answer(Words words) {
        FakeRequest request = new FakeRequest(words.verb.name(), decode(words));
        Object reply = model.run(request, Time.now() / Time.MS);
        if (words.verb != Words.Verb.EXEC || reply != null) {
            return reply;
        }
        writes.add(request.write);
        try {
            return onExecute.apply(request.write);
        } catch (RuntimeException failure) {
            return failure;
        }
    }

    /** Lettuce shows a command's arguments only as RESP has them. */
    private static List<String> decode(Words words) {
        ByteBuf bytes = Unpooled.buffer();
        words.args.encode(bytes);
        List<String> decoded = new ArrayList<>();
        while (bytes.isReadable()) {
            String length = bytes.skipBytes(1).readCharSequence(bytes.bytesBefore((byte) '\r'), UTF_8).toString();
            decoded.add(bytes.skipBytes(2).readCharSequence(Integer.parseInt(length), UTF_8).toString());
            bytes.skipBytes(2);
        }
        return decoded;
    }
}
