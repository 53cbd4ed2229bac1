package otel_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"leaselock"
	"leaselock/leaselocktest"
	lockotel "leaselock/otel"
)

func TestEveryOperationShowsAndNoMetricHasAKey(t *testing.T) {
	spans, reader := tracetest.NewSpanRecorder(), metric.NewManualReader()
	otel.SetTracerProvider(trace.NewTracerProvider(trace.WithSpanProcessor(spans)))
	otel.SetMeterProvider(metric.NewMeterProvider(metric.WithReader(reader)))
	fake := leaselocktest.New(lockotel.Observe())
	err := fake.Do(t.Context(), "job", func(ctx context.Context, hold *leaselock.Hold) error {
		if _, err := fake.Acquire(t.Context(), "job"); !errors.Is(err, leaselock.ErrBusy) || hold.Exec(ctx, "PING").Err() != nil {
			t.Error(err)
		}
		fake.Lose("job")
		return hold.Exec(ctx, "PING").Err()
	})
	if !errors.Is(err, leaselock.ErrLost) {
		t.Fatal(err)
	}

	var seen []string
	for _, span := range spans.Ended() {
		seen = append(seen, span.Name()+" "+span.Attributes()[0].Value.AsStringSlice()[0]+" "+span.Attributes()[1].Value.AsString())
	}
	wanted := []string{
		"leaselock.wait job ok", "leaselock.wait job busy", "leaselock.execute job ok",
		"leaselock.loss job gone", "leaselock.hold job lost", "leaselock.execute job lost",
	}
	if !slices.Equal(seen, wanted) {
		t.Errorf("the spans are %q", seen)
	}

	var metrics metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &metrics); err != nil {
		t.Fatal(err)
	}
	points := 0
	for _, it := range metrics.ScopeMetrics[0].Metrics {
		histogram, _ := it.Data.(metricdata.Histogram[float64])
		for _, point := range histogram.DataPoints {
			if points++; point.Attributes.Len() != 1 || !point.Attributes.HasValue("leaselock.outcome") {
				t.Errorf("%s has %v", it.Name, point.Attributes)
			}
		}
	}
	if points != 5 || len(metrics.ScopeMetrics[0].Metrics) != 4 {
		t.Errorf("the metrics are %+v", metrics)
	}
}
