package leaselock

import (
	"context"
	"fmt"
	"time"

	"leaselock/internal/clock"
	"leaselock/internal/link"
	"leaselock/internal/protocol"
)

// The time for an acquire that got no reply to arrive after all.
const strayTime = time.Second

// A release ends a hold, or a request for one. It never depends on a caller's context.
type release struct {
	locks *Locks
	claim *protocol.Claim
	// now ends what MinHold would keep. hasStray says that an acquire of this owner got no reply, and may yet arrive.
	now, hasStray bool
	// until is when the lease would have ended.
	until clock.Moment
	// ticket keeps a keep-alive hold's binding, which must end if the release fails.
	ticket *link.Ticket
}

func (r *release) sendUntil(until clock.Moment) (*link.Call, any, error) {
	call := &link.Call{Key: r.claim.Keys[0], Kind: link.Urgent, Until: until}
	reply, err := r.locks.servers.Send(context.Background(), call, link.Fixed(r.claim.Release(r.now)))
	return call, reply, err
}

// send says whether the reply can be relied on, and whether every key was still held.
func (r *release) send() (isSure, isWhole bool, err error) {
	call, reply, err := r.sendUntil(clock.Now().Add(protocol.ShortWait))
	switch {
	case isTransient(err):
		r.retryInBackground(func() {})
	case err == nil && r.hasStray:
		r.hasStray, r.until = false, clock.Now().Add(strayTime+r.claim.TTL)
		r.retryInBackground(func() { time.Sleep(strayTime) })
	default:
		r.finish(err)
	}
	if err != nil {
		return false, false, fmt.Errorf("%w: %w", ErrRelease, err)
	}
	return !call.IsUnsure, protocol.Int(reply) == int64(len(r.claim.Keys)), nil
}

// retryInBackground calls first before anything is sent.
func (r *release) retryInBackground(first func()) {
	c := r.locks.beginChore(func(error) {})
	go func() {
		defer r.locks.endChore(c)
		first()
		_, _, err := r.sendUntil(r.until)
		if err == nil && r.hasStray {
			time.Sleep(strayTime)
			_, _, err = r.sendUntil(r.until.Add(strayTime))
		}
		r.finish(err)
		if c.hasFailed = err != nil; c.hasFailed {
			r.locks.warn("a hold is left to lapse", r.claim, err)
		}
	}()
}

func (r *release) finish(err error) {
	if err != nil {
		r.ticket.CloseInbox()
	}
	r.ticket.Return()
}
