package leaselock;

import io.lettuce.core.codec.StringCodec;
import io.lettuce.core.output.CommandOutput;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;

/** Decodes any reply. A map is a flat list, as in RESP2. Lettuce's own outputs each expect one shape. */
final class ReplyOutput extends CommandOutput<String, String, Object> {
    private record Unfinished(List<Object> items, int size) { }

    private final Deque<Unfinished> lists = new ArrayDeque<>(2);

    ReplyOutput() {
        super(StringCodec.UTF8, null);
    }

    static Object field(Object map, String name) {
        List<?> flat = (List<?>) map;
        for (int at = 0; at + 1 < flat.size(); at += 2) {
            if (name.equals(flat.get(at))) {
                return flat.get(at + 1);
            }
        }
        return null;
    }

    @Override
    public void set(ByteBuffer bytes) {
        put(bytes == null ? null : codec.decodeValue(bytes));
    }

    @Override
    public void set(long integer) {
        put(integer);
    }

    @Override
    public void set(double number) {
        put(number);
    }

    @Override
    public void set(boolean value) {
        put(value);
    }

    @Override
    public void multi(int count) {
        if (count > 0) {
            lists.push(new Unfinished(new ArrayList<>(), count));
        } else {
            put(count == 0 ? List.of() : null);
        }
    }

    @Override
    public void multiMap(int count) {
        multi(2 * count);
    }

    private void put(Object value) {
        Unfinished list = lists.peek();
        if (list == null) {
            output = value;
            return;
        }
        list.items().add(value);
        if (list.items().size() == list.size()) {
            put(lists.pop().items());
        }
    }
}
