package leaselock.spring;

import java.lang.annotation.Annotation;
import java.lang.reflect.Method;
import java.util.function.BiConsumer;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.core.MethodIntrospector;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.core.annotation.AnnotationUtils;
import org.springframework.util.ClassUtils;

/** Stops the start of an application with an annotation that would fail on every call. */
record AnnotationCheck<A extends Annotation>(ListableBeanFactory beans, Class<A> kind, BiConsumer<Method, A> check)
        implements SmartInitializingSingleton {
    @Override
    public void afterSingletonsInstantiated() {
        MethodIntrospector.MetadataLookup<A> find = method -> AnnotatedElementUtils.findMergedAnnotation(method, kind);
        for (String name : beans.getBeanDefinitionNames()) {
            Class<?> type = beans.getType(name, false);
            if (type != null && AnnotationUtils.isCandidateClass(type, kind)) {
                MethodIntrospector.selectMethods(ClassUtils.getUserClass(type), find).forEach(check);
            }
        }
    }
}
