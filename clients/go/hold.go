package leaselock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"leaselock/internal/clock"
	"leaselock/internal/link"
	"leaselock/internal/protocol"
)

const longestWriteWait = 30 * time.Second

// A Hold is a lock that is held, and renewed until it is released. Any goroutine may use it.
type Hold struct {
	grant *grant
	// outer is the hold that this one was taken inside.
	outer   *Hold
	ctx     context.Context
	cancel  context.CancelCauseFunc
	hasLeft atomic.Bool
}

// Owner is the name of this hold on the server.
func (h *Hold) Owner() string { return h.grant.claim.Owner }

// Fence rises with every grant, so that another store can reject the writes of an earlier holder.
func (h *Hold) Fence() int64 {
	h.grant.mutex.Lock()
	defer h.grant.mutex.Unlock()
	return h.grant.tenure.Fence
}

// Seats is empty unless the option Seats asked for them.
func (h *Hold) Seats() []int { return slices.Clone(h.grant.seats) }

// Context is cancelled when the hold is lost or released, with a *LostError as its cause. A request that is made with it
// is inside this hold: it can be Reentrant, and the server can find a deadlock.
func (h *Hold) Context() context.Context { return h.ctx }

// Check gives a *LostError if the work must stop. It reads the clock, and sends nothing. Only for a KeepAlive hold, after
// a pause, does it wait for a renewal.
func (h *Hold) Check() error {
	if h.hasLeft.Load() {
		return context.Cause(h.ctx)
	}
	h.grant.mutex.Lock()
	defer h.grant.mutex.Unlock()
	return h.grant.checkLocked()
}

// Release ends the hold. It fails if the hold may not have covered the work, or if the server did not answer.
// A second Release does nothing.
func (h *Hold) Release() error { return h.leave(false) }

// ReleaseNow is Release, and ends MinHold too, so that a failed job can be tried again.
func (h *Hold) ReleaseNow() error { return h.leave(true) }

func (h *Hold) leave(now bool) error {
	h.cancel(&LostError{protocol.Released})
	if h.hasLeft.Swap(true) {
		return nil
	}
	return h.grant.leave(h, now)
}

// Exec is a guarded write: it runs the command only if the server finds the hold of the first key intact at that instant.
// It never runs twice. In a cluster its keys must share the lock's slot.
func (h *Hold) Exec(ctx context.Context, command ...any) *redis.Cmd {
	ctx, observed := h.grant.locks.observe(ctx, "execute", h.grant.claim.Keys)
	reply, err := h.exec(ctx, command)
	observed(outcomeOf(err))
	if err == nil && reply == nil {
		err = redis.Nil
	}
	return redis.NewCmdResult(reply, err)
}

func (h *Hold) exec(ctx context.Context, command []any) (any, error) {
	g := h.grant
	// The server would take these two names for options of LOCK.EXEC itself.
	if len(command) == 0 || slices.Contains([]string{"RELEASE", "FENCE"}, strings.ToUpper(fmt.Sprintf("%s", command[0]))) {
		return nil, errors.New("leaselock: a guarded write begins with the name of a Redis command")
	}
	for ctx.Err() == nil {
		g.mutex.Lock()
		lease, fence := g.lease, g.tenure.KnownFence()
		g.mutex.Unlock()
		if lease.Ended != "" {
			return nil, &LostError{lease.Told}
		}
		wait := min(max(lease.NoticeAt.Left(), protocol.ShortWait), longestWriteWait)
		call := &link.Call{Key: g.claim.Keys[0], Kind: link.Write, Until: clock.Now().Add(wait)}
		reply, err := g.locks.servers.Send(ctx, call, link.Fixed(g.claim.Guard(fence, command)))
		if codeOf(err) != "LOCKLOST" {
			return reply, explain(err)
		}
		g.change(func() {
			if !g.tenure.IsOutdated(fence) {
				g.lease.End(protocol.Gone)
			}
		})
	}
	return nil, context.Cause(ctx)
}

// ConvertToExclusive makes the hold the only one, with no gap, waiting up to wait for the others to leave. It gives the
// new fence. The hold must have one key.
func (h *Hold) ConvertToExclusive(ctx context.Context, wait time.Duration) (int64, error) {
	return h.ConvertToLimit(ctx, 1, wait)
}

// ConvertToShared lets other shared holders in.
func (h *Hold) ConvertToShared(ctx context.Context) (int64, error) {
	return h.ConvertToLimit(ctx, protocol.Shared, 0)
}

// ConvertToLimit is ConvertToExclusive for any limit. After an error, the looser of the two limits counts.
func (h *Hold) ConvertToLimit(ctx context.Context, limit int, wait time.Duration) (fence int64, err error) {
	g := h.grant
	if len(g.claim.Keys) != 1 || limit < 1 {
		return 0, errors.New("leaselock: a conversion needs a hold of one key, and a limit of at least 1")
	}
	if err = h.Check(); err != nil {
		return 0, err
	}
	looser := 0
	g.change(func() {
		err = g.tenure.BeginConversion(limit, len(g.holds) > 1)
		looser = g.tenure.Limit
	})
	if err != nil {
		return 0, err
	}
	ctx, finish := g.locks.request(ctx)
	defer finish()
	call := &link.Call{Key: g.claim.Keys[0], Kind: link.Try, Until: clock.Now().Add(wait)}
	fence, err = g.convert(ctx, call, limit)
	mayHaveLeftTraces := call.WasQueued || call.IsUnsure || isTransient(err)
	if codeOf(err) == "LOCKLOST" {
		g.change(func() { g.lease.End(protocol.Gone) })
	} else if err != nil && mayHaveLeftTraces {
		// Asking for the looser limit withdraws a conversion that waits, and tells the fence. If that fails too, the
		// fence stays in doubt, and is left out of the renewals.
		call.Land()
		back := &link.Call{Key: call.Key, Kind: link.Try, Until: clock.Now().Add(protocol.ShortWait)}
		_, _ = g.convert(context.Background(), back, looser)
	}
	g.change(func() { g.tenure.EndConversion(err != nil && !mayHaveLeftTraces) })
	return fence, explain(err)
}

func (g *grant) convert(ctx context.Context, call *link.Call, limit int) (int64, error) {
	others := outerGrants(ctx).ownersBut(g)
	command := func(wait time.Duration) protocol.Words { return protocol.Waiting(g.claim.Convert(limit), wait, others) }
	for ; ; call.Kind = link.Wait {
		reply, err := g.locks.servers.Send(ctx, call, command)
		fence := protocol.Int(reply)
		g.change(func() {
			if call.IsUnsure {
				g.tenure.WentUnanswered(limit)
			}
			if fence != 0 {
				g.tenure.Converted(limit, fence)
			}
		})
		if err != nil || fence != 0 {
			return fence, err
		}
		if call.Until.Left() == 0 {
			return 0, &BusyError{Reason: "held"}
		}
	}
}
