package leaselock;

import java.util.HashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Stream;

/** A lock command, as the fake reads it. */
final class FakeRequest {
    private static final Set<String> FLAGS =
            Set.of("WHY", "SHARED", "SEATS", "KEEPALIVE", "LEGACY", "UPTO", "NOW", "EXACT");

    final String verb;
    final List<String> keys;
    final String owner;
    final long ms;
    final Map<String, List<String>> options = new HashMap<>();
    final List<String> write;

    FakeRequest(String name, List<String> arguments) {
        Iterator<String> words = arguments.iterator();
        verb = name.replaceFirst("^M", "");
        keys = take(words, name.startsWith("M") ? Integer.parseInt(words.next()) : 1);
        String named = verb.matches("RENEW|RELEASE|CONVERT|EXEC") ? words.next() : null;
        ms = verb.matches("ACQUIRE|RENEW|AWAIT") ? Long.parseLong(words.next()) : 0;
        boolean isFenced = verb.equals("EXEC") && arguments.get(2).equals("FENCE");
        while (words.hasNext() && (!verb.equals("EXEC") || isFenced && options.isEmpty())) {
            String option = words.next();
            int count = FLAGS.contains(option) ? 0 : 1;
            options.put(option, take(words, option.equals("HOLDING") ? Integer.parseInt(words.next()) : count));
        }
        owner = named == null ? text("OWNER") : named;
        write = verb.equals("EXEC") ? List.copyOf(arguments.subList(isFenced ? 4 : 2, arguments.size())) : List.of();
    }

    boolean has(String option) {
        return options.containsKey(option);
    }

    String text(String option) {
        return has(option) ? options.get(option).get(0) : "";
    }

    long number(String option, long otherwise) {
        return has(option) ? Long.parseLong(text(option)) : otherwise;
    }

    private static List<String> take(Iterator<String> words, int count) {
        return Stream.generate(words::next).limit(count).toList();
    }
}
