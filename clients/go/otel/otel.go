// Package otel shows a Locks' waits, holds, losses and guarded writes in OpenTelemetry. It is a module of its own, so that
// leaselock itself needs only go-redis.
package otel

import (
	"context"
	"errors"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"leaselock"
)

// The default buckets are for milliseconds.
var buckets = metric.WithExplicitBucketBoundaries(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800)

// Observe is a Setting for leaselock.New. It uses the global providers.
func Observe() leaselock.Setting {
	tracer, meter := otel.Tracer("leaselock"), otel.Meter("leaselock")
	losses, errs := meter.Int64Counter("leaselock.losses")
	durations := map[string]metric.Float64Histogram{}
	for _, operation := range []string{"wait", "hold", "execute"} {
		histogram, err := meter.Float64Histogram("leaselock."+operation+".duration", metric.WithUnit("s"), buckets)
		durations[operation], errs = histogram, errors.Join(errs, err)
	}
	if errs != nil {
		otel.Handle(errs)
	}
	return leaselock.Observe(func(ctx context.Context, operation string, keys []string) (context.Context, func(string)) {
		start, names := time.Now(), make([]string, len(keys))
		for i, key := range keys {
			// An exporter would drop the whole batch over one key that is no text.
			names[i] = strings.ToValidUTF8(key, "\uFFFD")
		}
		ctx, span := tracer.Start(ctx, "leaselock."+operation, trace.WithAttributes(attribute.StringSlice("leaselock.keys", names)))
		return ctx, func(outcome string) {
			label := attribute.String("leaselock.outcome", outcome)
			if operation == "loss" {
				losses.Add(ctx, 1, metric.WithAttributes(label))
			} else {
				durations[operation].Record(ctx, time.Since(start).Seconds(), metric.WithAttributes(label))
			}
			if operation == "loss" || outcome == "lost" || outcome == "error" {
				span.SetStatus(codes.Error, outcome)
			}
			span.SetAttributes(label)
			span.End()
		}
	})
}
