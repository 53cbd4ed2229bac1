package leaselock.spring;

import io.micrometer.observation.ObservationRegistry;
import leaselock.LeaseLock;
import leaselock.Locks;
import leaselock.MicrometerObserver;
import org.springframework.aop.Advisor;
import org.springframework.aop.support.DefaultPointcutAdvisor;
import org.springframework.aop.support.annotation.AnnotationMatchingPointcut;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.boot.data.redis.autoconfigure.DataRedisAutoConfiguration;
import org.springframework.boot.data.redis.autoconfigure.DataRedisConnectionDetails;
import org.springframework.boot.data.redis.autoconfigure.DataRedisProperties;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.Role;
import org.springframework.core.Ordered;
import org.springframework.integration.support.locks.LockRegistry;
import org.springframework.util.function.SingletonSupplier;

/** Gives the application a Locks, {@link Locked}, and whichever adapters it has the libraries for. */
@AutoConfiguration(after = DataRedisAutoConfiguration.class)
@EnableConfigurationProperties(LocksProperties.class)
@Import(ShedLockConfiguration.class)
public class LocksAutoConfiguration {
    /** A transaction has the lowest precedence by default, and must commit before its lock is released. */
    private static final int OUTSIDE_TRANSACTIONS = Ordered.LOWEST_PRECEDENCE - 100;

    @Bean
    @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
    static Advisor lockedAdvisor(ObjectProvider<Locks> locks, ObjectProvider<LocksProperties> properties) {
        DefaultPointcutAdvisor advisor = new DefaultPointcutAdvisor(
                new AnnotationMatchingPointcut(null, Locked.class, true),
                new LockedCalls(SingletonSupplier.of(locks::getObject), SingletonSupplier.of(properties::getObject)));
        advisor.setOrder(OUTSIDE_TRANSACTIONS);
        return advisor;
    }

    @Bean
    AnnotationCheck<Locked> lockedCheck(ListableBeanFactory beans) {
        return new AnnotationCheck<>(beans, Locked.class, (method, locked) -> LockedCalls.Plan.of(method));
    }

    /** A test gives a fake in its place. */
    @Configuration(proxyBeanMethods = false)
    @ConditionalOnMissingBean(Locks.class)
    static class Connection {
        @Bean
        Connector leaseLockConnector(DataRedisConnectionDetails details, DataRedisProperties properties) {
            return new Connector(details, properties);
        }

        /** Spring closes it after it has stopped the web server and the schedulers, and let their work end. */
        @Bean
        Locks locks(Connector connector, LocksProperties properties, ObjectProvider<ObservationRegistry> registry) {
            Locks.Builder builder = connector.builder().prefix(properties.prefix());
            registry.ifUnique(observations -> builder.observer(new MicrometerObserver(observations)));
            return builder.build();
        }
    }

    /** For Spring Integration. */
    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(LockRegistry.class)
    static class Integration {
        @Bean
        @ConditionalOnMissingBean(LockRegistry.class)
        LockRegistry<LeaseLock> leaseLockRegistry(Locks locks, LocksProperties properties) {
            return key -> locks.on(key.toString()).ttl(properties.ttl()).asLock();
        }
    }
}
