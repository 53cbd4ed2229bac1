package leaselock;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Predicate;
import java.util.stream.LongStream;

/** The server's rules for one request at one instant, in memory. Times are milliseconds. */
final class FakeModel {
    private static final long NEVER = Long.MAX_VALUE / 4;

    final Map<String, List<Party>> holds = new HashMap<>();
    private final Map<String, Party> queue = new LinkedHashMap<>();
    private long lastFence;
    private long now;

    /** It holds a lock, or waits for one. */
    private final class Party {
        private final FakeRequest request;
        private final long since = now;
        private final long weight;
        private final Set<String> entries = new HashSet<>();
        private List<Long> seats = List.of();
        private long limit;
        private long fence;
        private long deadline = -NEVER;
        private long keptUntil = -NEVER;

        Party(FakeRequest request, long weight) {
            this.request = request;
            this.weight = weight;
            limit = request.has("SHARED") ? Terms.SHARED : request.number("LIMIT", 1);
        }

        boolean isLive() {
            return deadline > now;
        }

        List<Object> describe() {
            return Arrays.asList("owner", request.owner, "meta", request.text("META"), "fence", fence, "seats", seats,
                    "limit", limit == Terms.SHARED ? null : limit, "weight", weight, "age", now - since, "waited",
                    now - since, "ttl", Math.max(deadline, keptUntil) - now, "state", isLive() ? "held" : "minhold");
        }
    }

    /** Gives null for a guarded write that may run. */
    Object run(FakeRequest request, long time) {
        now = time;
        List<Party> own = request.keys.stream().flatMap(key -> holdsOf(key).stream()).filter(Party::isLive)
                .filter(it -> it.request.owner.equals(request.owner) && it.fence == request.number("FENCE", it.fence))
                .toList();
        Party hold = own.size() == request.keys.size() ? own.get(0) : null;
        return switch (request.verb) {
            case "ACQUIRE" -> acquire(request, hold);
            case "RENEW" -> hold == null ? 0L : renew(hold, request);
            case "RELEASE" -> release(request, own);
            case "INFO" -> info(request.keys.get(0));
            case "AWAIT" -> await(request);
            default -> {
                if (hold == null) {
                    yield Failure.ofError("LOCKLOST the owner does not hold this lock");
                }
                yield request.verb.equals("CONVERT") ? convert(request, hold) : null;
            }
        };
    }

    private List<Party> holdsOf(String key) {
        List<Party> all = holds.computeIfAbsent(key, absent -> new ArrayList<>());
        all.removeIf(it -> Math.max(it.deadline, it.keptUntil) <= now);
        return all;
    }

    private long renew(Party hold, FakeRequest request) {
        long wanted = Math.min(now + request.ms, hold.since + hold.request.number("MAXHOLD", NEVER));
        hold.deadline = request.has("EXACT") ? wanted : Math.max(hold.deadline, wanted);
        return hold.deadline - now;
    }

    private Object acquire(FakeRequest request, Party own) {
        Party hold = own == null ? new Party(request, request.number("WEIGHT", 1)) : own;
        if (own == null) {
            if (hold.weight > hold.limit) {
                return Failure.ofError("ERR the weight must not be above the limit");
            }
            String reason = obstacle(hold);
            if (reason != null) {
                return refuse(hold, Failure.ofError("LOCKBUSY " + reason + " retry=0 waiters=0"));
            }
            queue.remove(request.owner);
            hold.fence = ++lastFence;
            hold.keptUntil = now + request.number("MINHOLD", 0);
            List<Party> others = holdsOf(request.keys.get(0));
            hold.seats = LongStream.iterate(0, seat -> seat + 1).boxed()
                    .filter(seat -> others.stream().noneMatch(it -> it.seats.contains(seat)))
                    .limit(request.has("SEATS") ? hold.weight : 0).toList();
            request.keys.forEach(key -> holdsOf(key).add(hold));
        }
        hold.entries.add(request.text("ENTRY"));
        return List.of(request.owner, hold.fence, renew(hold, request), hold.seats);
    }

    /** Whether there is room for it beside those holds that count. */
    private boolean fits(Party party, Predicate<Party> counts) {
        return party.request.keys.stream().allMatch(key -> {
            List<Party> crowd = holdsOf(key).stream()
                    .filter(counts.and(it -> !it.request.owner.equals(party.request.owner))).toList();
            long weight = party.weight + crowd.stream().mapToLong(it -> it.weight).sum();
            return weight <= party.limit && crowd.stream().allMatch(it -> weight <= it.limit);
        });
    }

    private String obstacle(Party party) {
        if (!fits(party, it -> true)) {
            return fits(party, Party::isLive) ? "minhold" : "held";
        }
        Party first = queue.values().stream().filter(it -> !Collections.disjoint(it.request.keys, party.request.keys))
                .findFirst().orElse(party);
        return first.request.owner.equals(party.request.owner) ? null : "queue";
    }

    /** Gives a request that waits its place in the queue, unless its wait could never end. */
    private Object refuse(Party party, Object refusal) {
        if (!party.request.has("WAIT") || queue.containsKey(party.request.owner)) {
            return refusal;
        }
        // A waiter is stuck if it does not fit beside the holds that stuck waiters are inside.
        List<Party> stuck = new ArrayList<>(queue.values());
        stuck.add(party);
        Set<String> kept = new HashSet<>();
        do {
            kept.clear();
            for (Party waiter : stuck) {
                kept.add(waiter.request.owner);
                kept.addAll(waiter.request.options.getOrDefault("HOLDING", List.of()));
            }
        } while (stuck.removeIf(waiter -> fits(waiter, hold -> kept.contains(hold.request.owner))));
        if (stuck.contains(party)) {
            return Failure.ofError("LOCKDEADLOCK this request waits for holds that wait for it: " + party.request.keys);
        }
        queue.put(party.request.owner, party);
        return refusal;
    }

    private Object convert(FakeRequest request, Party hold) {
        Party wanted = new Party(request, hold.weight);
        if (wanted.limit < hold.limit) {
            if (!fits(wanted, it -> true)) {
                return refuse(wanted, null);
            }
            hold.fence = ++lastFence;
        }
        queue.remove(request.owner);
        hold.limit = wanted.limit;
        return hold.fence;
    }

    private long release(FakeRequest request, List<Party> own) {
        queue.remove(request.owner);
        List<Party> ending = own.stream().filter(it -> it.entries.contains(request.text("ENTRY"))).toList();
        for (Party hold : ending) {
            hold.entries.remove(request.text("ENTRY"));
            hold.deadline = request.has("ENTRY") ? hold.deadline : now;
            hold.keptUntil = request.has("NOW") ? now : hold.keptUntil;
        }
        return ending.size();
    }

    private long await(FakeRequest request) {
        boolean isThere = holdsOf(request.keys.get(0)).stream().filter(Party::isLive)
                .anyMatch(it -> it.fence > request.number("AFTER", 0) && it.fence == request.number("ENDED", it.fence));
        return isThere == request.has("AFTER") ? 1 : 0;
    }

    private Object info(String key) {
        List<?> holders = holdsOf(key).stream().map(Party::describe).toList();
        List<?> waiters = queue.values().stream().filter(it -> it.request.keys.contains(key)).map(Party::describe)
                .toList();
        boolean isFree = holders.isEmpty() && waiters.isEmpty();
        return isFree ? null : List.of("holds", 0L, "waiters", 0L, "holders", holders, "queue", waiters);
    }
}
