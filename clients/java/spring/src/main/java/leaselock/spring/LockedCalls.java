package leaselock.spring;

import java.lang.reflect.Method;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Future;
import java.util.function.Supplier;
import leaselock.Hold;
import leaselock.LockReleaseException;
import leaselock.LockRequest;
import leaselock.Locks;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.reactivestreams.Publisher;
import org.springframework.aop.support.AopUtils;
import org.springframework.boot.convert.DurationStyle;
import org.springframework.context.expression.MethodBasedEvaluationContext;
import org.springframework.core.DefaultParameterNameDiscoverer;
import org.springframework.core.ParameterNameDiscoverer;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.expression.Expression;
import org.springframework.expression.ParserContext;
import org.springframework.expression.spel.standard.SpelExpressionParser;

/** Runs the methods that are {@link Locked}. */
public final class LockedCalls implements MethodInterceptor {
    private static final ThreadLocal<Hold> CURRENT = new ThreadLocal<>();
    private static final ParameterNameDiscoverer NAMES = new DefaultParameterNameDiscoverer();

    private final Supplier<Locks> locks;
    private final Supplier<LocksProperties> properties;
    private final Map<Method, Plan> plans = new ConcurrentHashMap<>();

    /** One annotation, read. Its ttl is null if it names none. */
    record Plan(Locked locked, List<Expression> keys, Duration waitUpTo, Duration ttl) {
        static Plan of(Method method) {
            Locked locked = AnnotatedElementUtils.findMergedAnnotation(method, Locked.class);
            for (Class<?> kind : List.of(Future.class, CompletionStage.class, Publisher.class)) {
                if (kind.isAssignableFrom(method.getReturnType())) {
                    throw new IllegalStateException(method + " could still be at work when its lock is released");
                }
            }
            List<Expression> keys = Arrays.stream(locked.value())
                    .map(key -> new SpelExpressionParser().parseExpression(key, ParserContext.TEMPLATE_EXPRESSION))
                    .toList();
            Duration ttl = locked.ttl().isEmpty() ? null : DurationStyle.detectAndParse(locked.ttl());
            return new Plan(locked, keys, DurationStyle.detectAndParse(locked.waitUpTo()), ttl);
        }
    }

    /** A misspelt name would otherwise be null, and give every call the same key. */
    private static final class Arguments extends MethodBasedEvaluationContext {
        Arguments(Object target, Method method, Object[] arguments) {
            super(target, method, arguments, NAMES);
        }

        @Override
        public Object lookupVariable(String name) {
            Object value = super.lookupVariable(name);
            if (value == null) {
                throw new IllegalArgumentException("the lock's key needs #" + name + ", which is null or no parameter");
            }
            return value;
        }
    }

    LockedCalls(Supplier<Locks> locks, Supplier<LocksProperties> properties) {
        this.locks = locks;
        this.properties = properties;
    }

    /** The hold of the innermost {@link Locked} call on this thread, for its fence, its checks and guarded writes. */
    public static Hold currentHold() {
        Hold hold = CURRENT.get();
        if (hold == null) {
            throw new IllegalStateException("this thread is in no @Locked call");
        }
        return hold;
    }

    @Override
    public Object invoke(MethodInvocation call) throws Throwable {
        Hold outer = CURRENT.get();
        Object result = null;
        boolean hasReturned = false;
        try (Hold hold = request(call).hold()) {
            CURRENT.set(hold);
            result = call.proceed();
            hasReturned = true;
        } catch (LockReleaseException late) {
            if (!hasReturned) {
                throw late;
            }
            // The work is done and was covered, and the release goes on in the background.
            System.getLogger("leaselock").log(System.Logger.Level.WARNING, "a release is late", late);
        } finally {
            CURRENT.set(outer);
        }
        return result;
    }

    private LockRequest request(MethodInvocation call) {
        Method method = AopUtils.getMostSpecificMethod(call.getMethod(), AopUtils.getTargetClass(call.getThis()));
        Plan plan = plans.computeIfAbsent(method, Plan::of);
        Arguments arguments = new Arguments(call.getThis(), method, call.getArguments());
        List<String> keys = plan.keys().stream().map(key -> key.getValue(arguments, String.class)).toList();
        LockRequest request = locks.get().on(keys).reentrant().waitUpTo(plan.waitUpTo())
                .ttl(plan.ttl() == null ? properties.get().ttl() : plan.ttl());
        request = plan.locked().shared() ? request.shared() : request;
        return plan.locked().limit() == 1 ? request : request.limit(plan.locked().limit());
    }
}
