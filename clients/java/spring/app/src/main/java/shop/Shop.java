package shop;

import io.micrometer.core.instrument.MeterRegistry;
import java.time.Duration;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import leaselock.LeaseLock;
import leaselock.spring.Locked;
import leaselock.spring.LockedCalls;
import net.javacrumbs.shedlock.core.LockExtender;
import net.javacrumbs.shedlock.spring.annotation.EnableSchedulerLock;
import net.javacrumbs.shedlock.spring.annotation.SchedulerLock;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.integration.support.locks.LockRegistry;
import org.springframework.scheduling.annotation.EnableScheduling;
import org.springframework.scheduling.annotation.Scheduled;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RestController;

/** It uses every part of the starter. Each line on stdin lets one order end. */
@SpringBootApplication
@EnableScheduling
@EnableSchedulerLock(defaultLockAtMostFor = "10m")
@RestController
public class Shop {
    private static final Semaphore MAY_END = new Semaphore(0);
    private static final AtomicInteger JOBS = new AtomicInteger();
    private static final AtomicInteger TICKS = new AtomicInteger();

    private final RedisConnectionFactory redis;
    private final LockRegistry<LeaseLock> registry;
    private final MeterRegistry meters;

    Shop(RedisConnectionFactory redis, LockRegistry<LeaseLock> registry, MeterRegistry meters) {
        this.redis = redis;
        this.registry = registry;
        this.meters = meters;
    }

    public static void main(String[] args) throws java.io.IOException {
        SpringApplication.run(Shop.class, args);
        while (System.in.read() >= 0) {
            MAY_END.release();
        }
    }

    @GetMapping("/client")
    public String client() {
        return redis.getClass().getSimpleName();
    }

    @GetMapping("/ship/{id}")
    @Locked(value = "order:#{#id}", waitUpTo = "60s")
    public String ship(@PathVariable long id) {
        MAY_END.acquireUninterruptibly();
        LockedCalls.currentHold().check();
        return String.valueOf(LockedCalls.currentHold().fence());
    }

    @GetMapping("/misspelt/{id}")
    @Locked("order:#{#di}")
    public String misspelt(@PathVariable long id) {
        return "ran";
    }

    @GetMapping("/registry")
    public String registry() throws InterruptedException {
        return registry.executeLocked("stock", () -> "" + registry.obtain("stock").isHeldByCurrentThread());
    }

    @GetMapping("/counts")
    public String counts() {
        long waits = meters.find("leaselock.wait").timers().stream().mapToLong(timer -> timer.count()).sum();
        return JOBS.get() + " " + TICKS.get() + " " + waits;
    }

    @Scheduled(fixedDelay = 100)
    @SchedulerLock(name = "job", lockAtLeastFor = "${shop.at-least:0s}")
    public void job() {
        LockExtender.extendActiveLock(Duration.ofMinutes(20), Duration.ZERO);
        JOBS.incrementAndGet();
    }

    @Scheduled(fixedDelay = 20)
    public void tick() {
        TICKS.incrementAndGet();
    }
}
