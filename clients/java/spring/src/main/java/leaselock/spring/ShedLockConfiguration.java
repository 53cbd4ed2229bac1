package leaselock.spring;

import java.util.List;
import leaselock.LeaseLockProvider;
import leaselock.Locks;
import net.javacrumbs.shedlock.core.LockProvider;
import net.javacrumbs.shedlock.spring.annotation.SchedulerLock;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.convert.DurationStyle;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.env.Environment;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;

/** ShedLock's provider, unless the application has one. */
@Configuration(proxyBeanMethods = false)
@ConditionalOnClass(SchedulerLock.class)
@ConditionalOnMissingBean(LockProvider.class)
class ShedLockConfiguration {
    @Bean
    LockProvider leaseLockProvider(Locks locks, LocksProperties properties,
            ObjectProvider<ThreadPoolTaskScheduler> schedulers) {
        return new LeaseLockProvider(locks, "job-lock", properties.environment(), properties.ttl()) {
            /** A scheduler has one thread by default, and its other jobs must go on meanwhile. */
            @Override
            protected Runnable beginWait() {
                List<ThreadPoolTaskScheduler> all = schedulers.stream().toList();
                all.forEach(scheduler -> resize(scheduler, 1));
                return () -> all.forEach(scheduler -> resize(scheduler, -1));
            }
        };
    }

    @Bean
    AnnotationCheck<SchedulerLock> schedulerLockCheck(ListableBeanFactory beans, Environment environment,
            LocksProperties properties) {
        return new AnnotationCheck<>(beans, SchedulerLock.class, (method, job) -> {
            String atLeast = environment.resolvePlaceholders(job.lockAtLeastFor());
            // An expression has no value before the job runs.
            boolean isKnown = !atLeast.isEmpty() && !atLeast.startsWith("#");
            if (isKnown && DurationStyle.detectAndParse(atLeast).compareTo(properties.maxTtl()) > 0) {
                throw new IllegalStateException("the lockAtLeastFor of " + method + " is above the servers' limit of "
                        + properties.maxTtl() + ": raise their lock.max-ttl, and leaselock.max-ttl to match");
            }
        });
    }

    private static synchronized void resize(ThreadPoolTaskScheduler scheduler, int change) {
        scheduler.setPoolSize(scheduler.getScheduledThreadPoolExecutor().getCorePoolSize() + change);
    }
}
