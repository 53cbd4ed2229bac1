package leaselock.spring;

import java.time.Duration;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;

/**
 * The settings under {@code leaselock}.
 *
 * @param prefix goes before every lock key
 * @param ttl the lease of {@link Locked}, of the LockRegistry and of ShedLock's jobs
 * @param environment ShedLock's, which is part of its keys
 * @param maxTtl the servers' lock.max-ttl, which limits lockAtLeastFor
 */
@ConfigurationProperties(value = "leaselock", ignoreUnknownFields = false)
public record LocksProperties(@DefaultValue("") String prefix, @DefaultValue("30s") Duration ttl,
        @DefaultValue("default") String environment, @DefaultValue("7d") Duration maxTtl) { }
