package leaselock_test

// These test what the conformance suite cannot see: contexts, panics, goroutines, and go-redis's own settings.

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"leaselock"
	"leaselock/internal/clock"
)

func nothing(context.Context, *leaselock.Hold) error { return nil }

func TestAContextThatEndsAtAnyMomentLeavesNothing(t *testing.T) {
	client, locks := setUp(t)
	var workers sync.WaitGroup
	var inside, grants, refusals atomic.Int32
	work := func(context.Context, *leaselock.Hold) error {
		defer inside.Add(-1)
		if grants.Add(1); inside.Add(1) != 1 {
			t.Error("two holders")
		}
		return nil
	}
	for worker := range 8 {
		workers.Add(1)
		go func() {
			defer workers.Done()
			for random := rand.New(rand.NewPCG(1, uint64(worker))); grants.Load() < 200 || refusals.Load() < 200; {
				ctx, cancel := context.WithTimeout(t.Context(), time.Microsecond<<random.IntN(16))
				// No hold would lapse within the test's patience.
				err := locks.Do(ctx, "job", work, leaselock.TTL(time.Hour), leaselock.Wait(leaselock.Forever))
				if cancel(); errors.Is(err, context.DeadlineExceeded) {
					refusals.Add(1)
				} else if err != nil {
					t.Error(err)
					return
				}
			}
		}()
	}
	workers.Wait()
	until(t, "the lock is free", func() bool { return client.DBSize(t.Context()).Val() == 0 })
}

func TestWorkThatPanicsOrOutlivesItsContextStillReleases(t *testing.T) {
	client, locks := setUp(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	check(t, locks.Do(ctx, "job", func(inner context.Context, hold *leaselock.Hold) error {
		cancel()
		<-inner.Done()
		return hold.Check()
	}))
	defer func() {
		if recover() != "boom" || client.DBSize(t.Context()).Val() != 0 {
			t.Error("the panic was swallowed, or the lock is still held")
		}
	}()
	check(t, locks.Do(t.Context(), "job", func(context.Context, *leaselock.Hold) error { panic("boom") }))
}

func TestDoGivesBothTheLossAndTheErrorOfItsWork(t *testing.T) {
	client, locks := setUp(t)
	err := locks.Do(t.Context(), "job", func(ctx context.Context, _ *leaselock.Hold) error {
		client.Do(ctx, "LOCK.BREAK", "job", "ALL")
		<-ctx.Done()
		if !errors.Is(context.Cause(ctx), leaselock.ErrLost) {
			t.Error(context.Cause(ctx))
		}
		return os.ErrInvalid
	}, leaselock.TTL(2400*time.Millisecond))
	if !errors.Is(err, leaselock.ErrLost) || !errors.Is(err, os.ErrInvalid) {
		t.Error(err)
	}
}

func TestCloseDoesNotWaitForTheHoldThatItIsInside(t *testing.T) {
	client, locks := setUp(t)
	check(t, locks.Do(t.Context(), "job", func(ctx context.Context, _ *leaselock.Hold) error {
		return locks.Close(context.WithoutCancel(ctx))
	}, leaselock.TTL(time.Hour)))
	until(t, "only the user's connection is left", func() bool { return number(t, client, "Clients", "connected_clients") == 1 })
}

func TestWaitersTakeNoneOfTheUsersPool(t *testing.T) {
	client, locks := connect(t, &redis.Options{Addr: start(t), PoolSize: 1})
	gate, err := locks.Acquire(t.Context(), "job")
	check(t, err)
	outcomes := make(chan error)
	for range 60 {
		go func() { outcomes <- locks.Do(t.Context(), "job", nothing, leaselock.Wait(leaselock.Forever)) }()
	}
	until(t, "they all wait", func() bool { return number(t, client, "lock", "lock_waiters") == 60 })
	check(t, gate.Release())
	for range 60 {
		check(t, <-outcomes)
	}
}

func TestCredentialsComeFromTheUsersProvider(t *testing.T) {
	var password atomic.Value
	password.Store("first")
	provider := func() (string, string) { return "", password.Load().(string) }
	client, locks := connect(t, &redis.Options{Addr: start(t, "--requirepass", "first"), CredentialsProvider: provider})
	check(t, locks.Do(t.Context(), "job", nothing))
	check(t, client.ConfigSet(t.Context(), "requirepass", "second").Err())
	check(t, client.ClientKillByFilter(t.Context(), "TYPE", "normal").Err())
	if err := locks.Do(t.Context(), "job", nothing, leaselock.Wait(leaselock.Forever)); !strings.Contains(fmt.Sprint(err), "WRONGPASS") {
		t.Error(err)
	}
	password.Store("second")
	check(t, locks.Do(t.Context(), "job", nothing))
}

func TestMistakesAreNamedAtOnce(t *testing.T) {
	_, locks := setUp(t)
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	onRing := leaselock.New(ring)
	defer onRing.Close(t.Context())
	for words, err := range map[string]error{
		"time.Duration": locks.Do(t.Context(), "job", nothing, leaselock.TTL(30_000)),
		"*redis.Ring":   onRing.Do(t.Context(), "job", nothing, leaselock.Wait(leaselock.Forever)),
	} {
		if !strings.Contains(fmt.Sprint(err), words) {
			t.Errorf("%v does not say %s", err, words)
		}
	}
}

// The suite's machine sleeps only on a clock of the driver's, so this ties the real one to the kernel's time since boot.
func TestTheClockCountsFromBoot(t *testing.T) {
	uptime := func() (seconds float64) {
		text, err := os.ReadFile("/proc/uptime")
		check(t, err)
		_, err = fmt.Sscan(string(text), &seconds)
		check(t, err)
		return seconds
	}
	if before, now, after := uptime(), time.Duration(clock.Now()).Seconds(), uptime(); now < before || now > after+0.02 {
		t.Error(before, now, after)
	}
}
