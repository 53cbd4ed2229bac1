package leaselock.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Holds a lock for each call of a bean's method, outside its transaction. A call from within another that holds the
 * same keys shares that hold. {@link LockedCalls#currentHold} gives the hold.
 */
@Documented
@Target(ElementType.METHOD)
@Retention(RetentionPolicy.RUNTIME)
public @interface Locked {
    /** The keys, all or none. Each is a template over the arguments, such as {@code order:#{#order.id}}. */
    String[] value();

    /** How long to queue, such as {@code 10s}. By default it tries once. */
    String waitUpTo() default "0s";

    /** The lease. By default it is {@code leaselock.ttl}. */
    String ttl() default "";

    /** A read lock. */
    boolean shared() default false;

    /** A semaphore of this size. */
    int limit() default 1;
}
