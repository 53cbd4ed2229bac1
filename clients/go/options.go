package leaselock

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	"time"

	"leaselock/internal/protocol"
)

// Forever is a wait with no end but the context's.
const Forever = time.Duration(math.MaxInt64)

const defaultTTL = 30 * time.Second

// An Option is a term on which to take a lock. By default it is exclusive, has a TTL of 30 s, and is tried once.
type Option func(*terms)

type terms struct {
	protocol.Claim
	wait                            time.Duration
	isShared, hasLimit, isReentrant bool
}

// TTL is how long the lock outlives a holder that has died. It is renewed every third of that.
func TTL(d time.Duration) Option { return func(t *terms) { t.TTL = d } }

// Wait is how long to queue, and to try again through a failover. The context can end it sooner.
func Wait(d time.Duration) Option { return func(t *terms) { t.wait = d } }

// Shared asks for a read lock: any number of shared holders, and no other.
func Shared() Option { return func(t *terms) { t.isShared = true } }

// Limit asks for a semaphore: the holders' weights sum to at most n.
func Limit(n int) Option { return func(t *terms) { t.Limit, t.hasLimit = n, true } }

// Weight makes the hold count as n holders.
func Weight(n int) Option { return func(t *terms) { t.Weight = n } }

// Seats asks for Weight numbers below the Limit that no other holder has: see [Hold.Seats].
func Seats() Option { return func(t *terms) { t.Seats = true } }

// Meta is text for whoever inspects the lock, such as a leader's address.
func Meta(text string) Option { return func(t *terms) { t.Meta = text } }

// MinHold keeps the lock taken for this long after the grant, even once it is released.
func MinHold(d time.Duration) Option { return func(t *terms) { t.MinHold = d } }

// MaxHold lets nothing renew the hold past this long after the grant. It also caps the TTL.
func MaxHold(d time.Duration) Option { return func(t *terms) { t.MaxHold = d } }

// KeepAlive keeps the hold, up to MaxHold, through a pause of this process in which its connection stays open.
func KeepAlive() Option { return func(t *terms) { t.KeepAlive = true } }

// Legacy takes a string under the key for somebody's SET NX lock, such as redsync's, and waits for it.
func Legacy() Option { return func(t *terms) { t.Legacy = true } }

// Reentrant shares a hold of the same keys that the context is inside. The lock stays until the last of them ends.
func Reentrant() Option { return func(t *terms) { t.isReentrant = true } }

func termsOf(keys []string, prefix string, options []Option) (*terms, error) {
	t := &terms{Claim: protocol.Claim{TTL: defaultTTL, Limit: 1, Weight: 1}}
	for _, option := range options {
		option(t)
	}
	seen := make(map[string]bool, len(keys))
	for _, key := range keys {
		if !seen[key] {
			seen[key], t.Keys = true, append(t.Keys, prefix+key)
		}
	}
	switch {
	case len(keys) == 0:
		return nil, errors.New("leaselock: a lock needs at least one key")
	case t.TTL < time.Millisecond:
		return nil, errors.New("leaselock: the ttl is a time.Duration, and must be at least a millisecond")
	case t.wait < 0:
		return nil, errors.New("leaselock: the wait cannot be negative")
	case t.isShared && t.hasLimit:
		return nil, errors.New("leaselock: a hold is either Shared or has a Limit")
	case t.isShared:
		t.Limit = protocol.Shared
	}
	t.TTL = min(t.TTL, cmp.Or(t.MaxHold, Forever)).Truncate(time.Millisecond)
	return t, nil
}

// A Setting changes a Locks.
type Setting func(*Locks)

// Prefix goes before every lock's key, but not before the keys in [Hold.Exec].
func Prefix(prefix string) Setting { return func(l *Locks) { l.prefix = prefix } }

// Logger gets the warnings that have no caller to return to, such as a failed release at the end of [Locks.Do].
// By default they go to slog's default logger.
func Logger(logger *slog.Logger) Setting { return func(l *Locks) { l.logger = logger } }

// An Observer hears that an operation begins: a wait, a hold, an execute or a loss. It gives the context for that
// operation, and a function to call with its outcome. Neither may block. The package leaselock/otel has one.
type Observer func(ctx context.Context, operation string, keys []string) (context.Context, func(outcome string))

// Observe sets the Observer.
func Observe(observer Observer) Setting { return func(l *Locks) { l.observe = observer } }

func observeNothing(ctx context.Context, _ string, _ []string) (context.Context, func(string)) {
	return ctx, func(string) {}
}

func outcomeOf(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, ErrBusy):
		return "busy"
	case errors.Is(err, ErrLost):
		return "lost"
	}
	return "error"
}
