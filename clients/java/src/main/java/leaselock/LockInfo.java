package leaselock;

import static leaselock.ReplyOutput.field;

import java.time.Duration;
import java.util.List;
import java.util.OptionalLong;

/** Who holds a lock and who waits for it, oldest first. */
public record LockInfo(List<Holder> holders, List<Waiter> waiters) {
    /**
     * One hold of the lock.
     *
     * @param limit empty for a shared hold
     * @param ttl how long the hold is sure to last
     * @param state held, keepalive, draining, or minhold for a hold that has ended and that its minHold keeps
     */
    public record Holder(String owner, long fence, OptionalLong limit, long weight, List<Integer> seats, String meta,
            Duration ttl, Duration age, String state) { }

    /** One request in the lock's queue. Its limit is empty if it is shared. */
    public record Waiter(String owner, OptionalLong limit, long weight, String meta, Duration waited) { }

    static LockInfo of(Object reply) {
        return new LockInfo(list(reply, "holders").stream().map(LockInfo::holder).toList(),
                list(reply, "queue").stream().map(LockInfo::waiter).toList());
    }

    private static Holder holder(Object it) {
        List<Integer> seats = list(it, "seats").stream().map(seat -> ((Long) seat).intValue()).toList();
        return new Holder((String) field(it, "owner"), (Long) field(it, "fence"), limit(it), (Long) field(it, "weight"),
                seats, (String) field(it, "meta"), time(it, "ttl"), time(it, "age"), (String) field(it, "state"));
    }

    private static Waiter waiter(Object it) {
        return new Waiter((String) field(it, "owner"), limit(it), (Long) field(it, "weight"),
                (String) field(it, "meta"), time(it, "waited"));
    }

    private static List<?> list(Object map, String name) {
        return field(map, name) instanceof List<?> list ? list : List.of();
    }

    private static OptionalLong limit(Object map) {
        return field(map, "limit") instanceof Long limit ? OptionalLong.of(limit) : OptionalLong.empty();
    }

    private static Duration time(Object map, String name) {
        return Duration.ofMillis((Long) field(map, name));
    }
}
