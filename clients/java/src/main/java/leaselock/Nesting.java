package leaselock;

import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;

/** The holds that one thread is inside, oldest first, of whichever {@link Locks}. */
final class Nesting {
    private static final int MOST_HOLDING = 64;
    private static final ThreadLocal<Nesting> CURRENT = ThreadLocal.withInitial(Nesting::new);

    private final Set<Grant> grants = new LinkedHashSet<>();

    static Nesting current() {
        return CURRENT.get();
    }

    synchronized void enter(Grant grant) {
        grants.add(grant);
    }

    synchronized void leave(Grant grant) {
        grants.remove(grant);
    }

    synchronized List<Grant> grants() {
        return List.copyOf(grants);
    }

    /** For HOLDING. Leaving some out can only hide a deadlock, never invent one. */
    synchronized List<String> owners() {
        return grants.isEmpty() ? List.of()
                : grants.stream().limit(MOST_HOLDING).map(grant -> grant.claim.owner).toList();
    }

    /** A grant that gives all that the terms ask for, or null. */
    synchronized Grant covering(Session session, Terms terms) {
        for (Grant grant : grants) {
            if (grant.session == session && grant.limit <= terms.limit && grant.terms.keys.containsAll(terms.keys)
                    && grant.terms.weight >= terms.weight && (grant.terms.seats || !terms.seats)) {
                return grant;
            }
        }
        return null;
    }
}
