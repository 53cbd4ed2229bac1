package leaselock

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"leaselock/internal/clock"
	"leaselock/internal/link"
	"leaselock/internal/protocol"
)

// Reviews that are seconds away are rounded up to this, so that many renewals go out together.
const coarseTime = 100 * time.Millisecond

// A grant is one hold on the server. It has a Hold for each time that it was entered.
type grant struct {
	locks    *Locks
	claim    *protocol.Claim
	seats    []int
	hasStray bool
	// done closes once the release has been answered, or is left to the background, or will never be sent.
	done     chan struct{}
	finish   func(outcome string)
	observed context.Context

	mutex  sync.Mutex
	lease  protocol.Lease
	tenure protocol.Tenure
	holds  []*Hold
	timer  *time.Timer
	// verdict wakes the checks that wait for the end of a reprieve.
	verdict sync.Cond
	wasTold bool
	// ticket keeps the inbox open for a keep-alive hold.
	ticket *link.Ticket
	unbind func() bool
}

// begin starts renewing what the call was granted.
func (l *Locks) begin(parent context.Context, claim *protocol.Claim, granted protocol.Granted, call *link.Call) (*Hold, error) {
	g := &grant{locks: l, claim: claim, seats: granted.Seats, hasStray: call.IsUnsure, done: make(chan struct{})}
	g.lease = protocol.NewLease(claim, call.SentAt, granted.Valid)
	g.tenure = protocol.Tenure{Fence: granted.Fence, Limit: claim.Limit}
	g.verdict.L = &g.mutex
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if err := l.keep(g); err != nil {
		return nil, err
	}
	var observed func(string)
	g.observed, observed = l.observe(parent, "hold", claim.Keys)
	var once sync.Once
	g.finish = func(outcome string) {
		once.Do(func() {
			observed(outcome)
			l.forget(g)
			close(g.done)
		})
	}
	g.bind(call.Ticket)
	hold := g.addHold(g.observed)
	g.reviewLocked()
	return hold, nil
}

func (g *grant) addHold(parent context.Context) *Hold {
	hold := &Hold{grant: g}
	hold.outer, _ = parent.Value(innermostHold{}).(*Hold)
	hold.ctx, hold.cancel = context.WithCancelCause(context.WithValue(parent, innermostHold{}, hold))
	g.holds = append(g.holds, hold)
	return hold
}

func (g *grant) lacksKey(key string) bool { return !slices.Contains(g.claim.Keys, key) }

func (g *grant) reenter(parent context.Context, wanted *protocol.Claim) (*Hold, error) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if err := g.checkLocked(); err != nil {
		return nil, err
	}
	if g.tenure.Limit > wanted.Limit || g.claim.Weight < wanted.Weight || (wanted.Seats && !g.claim.Seats) {
		return nil, errors.New("leaselock: the outer hold has a higher limit, a lower weight or no seats")
	}
	return g.addHold(parent), nil
}

// checkLocked reads the clock itself, since a process that was paused may wake before its timers do.
func (g *grant) checkLocked() error {
	if now := clock.Now(); now >= g.lease.NoticeAt {
		g.reviewLocked()
	}
	for g.lease.Reprieve != 0 && g.lease.Told == "" {
		g.verdict.Wait()
	}
	if g.lease.Told != "" {
		return &LostError{g.lease.Told}
	}
	return nil
}

func (g *grant) review() { g.change(func() {}) }

// change makes a change under the mutex, and then does whatever the lease calls for.
func (g *grant) change(change func()) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	change()
	g.reviewLocked()
}

func (g *grant) reviewLocked() {
	now := clock.Now()
	g.lease.Review(now)
	g.verdict.Broadcast()
	if g.lease.Told != "" && !g.wasTold {
		g.tell()
	}
	if g.lease.Ended != "" {
		g.stop()
		return
	}
	if g.lease.BeginRenewal(now) {
		go g.renew(g.tenure.KnownFence(), g.lease.DueAt())
	}
	at := g.lease.Plan()
	delay := time.Duration(at - now)
	if delay > 3*time.Second {
		delay += coarseTime - time.Duration(at)%coarseTime
	}
	if g.timer == nil {
		g.timer = time.AfterFunc(delay, g.review)
	} else {
		g.timer.Reset(delay)
	}
}

func (g *grant) tell() {
	g.wasTold = true
	reason := g.lease.Told
	for _, hold := range g.holds {
		hold.cancel(&LostError{reason})
	}
	if reason == protocol.Gone || reason == protocol.Expired {
		_, observed := g.locks.observe(g.observed, "loss", g.claim.Keys)
		observed(reason)
	}
}

// stop ends the renewals. After a release, the ticket is the release's to return.
func (g *grant) stop() {
	if g.timer != nil {
		g.timer.Stop()
	}
	if g.lease.Ended == protocol.Released {
		return
	}
	ticket := g.takeTicket()
	// Or the connection would keep the hold until its MaxHold.
	if g.lease.Ended != protocol.Gone {
		ticket.CloseInbox()
	}
	ticket.Return()
	if g.lease.Ended == protocol.HandedOver {
		g.finish(protocol.HandedOver)
	} else {
		g.finish("lost")
	}
}

func (g *grant) renew(fence int64, dueAt clock.Moment) {
	call := &link.Call{Key: g.claim.Keys[0], Kind: link.Renewal, DueAt: dueAt, Binds: g.claim.KeepAlive}
	command := func(time.Duration) protocol.Words { return g.claim.Renew(fence) }
	reply, err := g.locks.servers.Send(context.Background(), call, command)
	g.change(func() {
		valid := protocol.Duration(reply)
		switch {
		case g.lease.Ended == protocol.Closed:
			// This renewal set out before the closing gave up, and may have bound the hold to a new inbox.
			call.Ticket.CloseInbox()
			call.Ticket.Return()
		case g.lease.Ended != "":
			call.Ticket.Return()
		case err != nil || (valid == 0 && g.tenure.IsOutdated(fence)):
			call.Ticket.Return()
			g.lease.Retry(clock.Now())
		default:
			g.lease.Renewed(call.SentAt, valid)
			g.bind(call.Ticket)
		}
	})
}

// bind notes the connection that keeps the hold alive. When that closes, the hold is renewed at once, to bind it again.
func (g *grant) bind(ticket *link.Ticket) {
	if !g.claim.KeepAlive {
		return
	}
	g.takeTicket().Return()
	if g.ticket = ticket; ticket == nil {
		g.lease.Retry(clock.Now())
	} else {
		g.unbind = ticket.OnClose(func() { g.change(g.lease.RenewNow) })
	}
}

func (g *grant) takeTicket() *link.Ticket {
	ticket := g.ticket
	if g.ticket = nil; ticket != nil {
		g.unbind()
	}
	return ticket
}

// leave gives up one Hold's share of the grant.
func (g *grant) leave(hold *Hold, now bool) error {
	endedAt := clock.Now()
	g.mutex.Lock()
	g.holds = slices.DeleteFunc(g.holds, func(other *Hold) bool { return other == hold })
	if len(g.holds) > 0 {
		defer g.mutex.Unlock()
		// The server is not asked, so the clock must vouch for this Hold's work.
		if err := g.checkLocked(); g.lease.Ended != "" {
			return err
		}
		return nil
	}
	g.lease.End(protocol.Released)
	g.reviewLocked()
	lease := g.lease
	r := &release{locks: g.locks, claim: g.claim, now: now, hasStray: g.hasStray, until: lease.Deadline, ticket: g.takeTicket()}
	g.mutex.Unlock()

	var (
		isSure, isWhole bool
		err             error
	)
	switch lease.Ended {
	case protocol.HandedOver:
		return nil
	case protocol.Closed:
		// The closing has given up on this holder, whose hold is never released.
	default:
		isSure, isWhole, err = r.send()
	}
	if reason := lease.LossAtRelease(endedAt, isSure, isWhole); reason != "" {
		err = &LostError{reason}
	}
	g.finish(outcomeOf(err))
	return err
}

func (g *grant) tellOfClosing(abandonAt clock.Moment) {
	g.change(func() {
		g.lease.Told = cmp.Or(g.lease.Told, protocol.Closed)
		g.lease.AbandonAt = min(g.lease.AbandonAt, abandonAt)
	})
}

// awaitEnd says whether the holder has released before the closing gave up on it.
func (g *grant) awaitEnd(ctx context.Context) (wasReleased bool) {
	select {
	case <-g.done:
	case <-ctx.Done():
	}
	g.change(func() {
		g.lease.End(protocol.Closed)
		wasReleased = g.lease.Ended == protocol.Released || g.lease.Ended == protocol.HandedOver
	})
	return wasReleased
}
