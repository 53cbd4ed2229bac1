package leaselock;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.codec.StringCodec;
import io.lettuce.core.protocol.CommandArgs;
import io.lettuce.core.protocol.ProtocolKeyword;
import java.util.Collection;
import java.util.List;

/** A command, as it is being put together. */
final class Words {
    private static final int FRAMING = 32;

    @SuppressWarnings("deprecation") // Lettuce has deprecated name(), which its older versions call.
    enum Verb implements ProtocolKeyword {
        ACQUIRE, MACQUIRE, RENEW, MRENEW, RELEASE, MRELEASE, CONVERT, EXEC, AWAIT, INFO, INBOX, ASKING, HELLO;

        private final String text = name().equals("ASKING") || name().equals("HELLO") ? name() : "LOCK." + name();
        private final byte[] bytes = text.getBytes(UTF_8);

        @Override
        public byte[] getBytes() {
            return bytes;
        }

        @Override
        public String toString() {
            return text;
        }
    }

    final Verb verb;
    final CommandArgs<String, String> args = new CommandArgs<>(StringCodec.UTF8);
    /** At least its length on the wire. */
    long bytes = 2 * FRAMING;

    Words(Verb verb) {
        this.verb = verb;
    }

    /** Starts the command for one key, or its twin for several. */
    static Words on(List<String> keys, Verb one, Verb several) {
        return keys.size() == 1 ? new Words(one).add(keys.get(0)) : new Words(several).counted(keys);
    }

    Words add(byte[] word) {
        args.add(word);
        bytes += word.length + FRAMING;
        return this;
    }

    Words add(String word) {
        return add(word.getBytes(UTF_8));
    }

    Words add(long number) {
        args.add(number);
        bytes += FRAMING;
        return this;
    }

    Words flag(String name, boolean isSet) {
        return isSet ? add(name) : this;
    }

    /** Zero leaves the option out. */
    Words option(String name, long value) {
        return value == 0 ? this : add(name).add(value);
    }

    Words limit(long limit) {
        return limit == Terms.SHARED ? add("SHARED") : option("LIMIT", limit);
    }

    Words waiting(long ms, List<String> holding) {
        option("WAIT", ms);
        return ms == 0 || holding.isEmpty() ? this : add("HOLDING").counted(holding);
    }

    private Words counted(Collection<String> words) {
        add(words.size());
        words.forEach(this::add);
        return this;
    }
}
