package leaselock

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"leaselock/internal/clock"
	"leaselock/internal/link"
	"leaselock/internal/protocol"
)

// innermostHold is the key under which a context carries the hold that it is inside.
type innermostHold struct{}

// nesting is the holds that a context is inside, outermost first.
type nesting []*grant

func outerGrants(ctx context.Context) (grants nesting) {
	for hold, _ := ctx.Value(innermostHold{}).(*Hold); hold != nil; hold = hold.outer {
		if !hold.hasLeft.Load() {
			grants = append(grants, hold.grant)
		}
	}
	slices.Reverse(grants)
	return grants
}

func (n nesting) has(g *grant) bool { return slices.Contains(n, g) }

func (n nesting) ownersBut(own *grant) (owners []string) {
	for _, g := range n {
		if g != own {
			owners = append(owners, g.claim.Owner)
		}
	}
	return owners
}

// enter gives a hold whose context descends from parent.
func (l *Locks) enter(ctx, parent context.Context, keys []string, options []Option) (*Hold, error) {
	t, err := termsOf(keys, l.prefix, options)
	if err != nil {
		return nil, err
	}
	isPatient := ctx.Done() == nil
	ctx, finish := l.request(ctx)
	defer finish()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	outer := outerGrants(ctx)
	for _, g := range slices.Backward(outer) {
		if t.isReentrant && g.locks == l && !slices.ContainsFunc(t.Keys, g.lacksKey) {
			return g.reenter(parent, &t.Claim)
		}
	}
	t.Owner = rand.Text()
	call := &link.Call{Key: t.Keys[0], Kind: link.Try, Until: clock.Now().Add(t.wait), Binds: t.KeepAlive, IsPatient: isPatient}
	_, observed := l.observe(ctx, "wait", t.Keys)
	granted, mayHold, err := l.obtain(ctx, call, &t.Claim, outer.ownersBut(nil))
	observed(outcomeOf(err))
	if err == nil {
		var hold *Hold
		if hold, err = l.begin(parent, &t.Claim, granted, call); err == nil {
			return hold, nil
		}
	}
	if mayHold || call.WasQueued || call.IsUnsure {
		l.withdraw(&t.Claim, call, errors.Is(err, ErrBusy))
	}
	return nil, err
}

// obtain also says whether the server has granted the claim at some point.
func (l *Locks) obtain(ctx context.Context, call *link.Call, claim *protocol.Claim, outer []string) (protocol.Granted, bool, error) {
	command := func(wait time.Duration) protocol.Words { return protocol.Waiting(claim.Acquire(), wait, outer) }
	if claim.KeepAlive {
		call.Kind = link.Wait
	}
	for wasGranted := false; ; {
		reply, err := l.servers.Send(ctx, call, command)
		if err == nil {
			granted := protocol.GrantedOf(reply)
			left := call.SentAt.Add(granted.Valid).Left()
			if left > claim.TTL/3*2 || (wasGranted && left > claim.TTL/2) {
				if wasGranted || call.IsUnsure {
					// A resend keeps the binding of the request that was granted.
					call.Ticket.Return()
					call.Ticket = nil
				}
				return granted, true, nil
			}
			// A slow reply vouches for little of the lease. Asking again renews it.
			if wasGranted && call.Until.Left() == 0 {
				return granted, true, errors.New("leaselock: the grant took more than half of its ttl to arrive")
			}
			wasGranted = true
			continue
		}
		var busy *BusyError
		if err = explain(err); !errors.As(err, &busy) || call.Until.Left() == 0 {
			return protocol.Granted{}, wasGranted, err
		}
		// The server refuses this at once, however long the request would wait.
		if busy.Reason == "owner" {
			if err := link.Sleep(ctx, protocol.RetryPause); err != nil {
				return protocol.Granted{}, wasGranted, err
			}
		}
		call.Kind = link.Wait
	}
}

// withdraw ends whatever a failed request has left on the server. No work was done, so MinHold has nothing to protect.
func (l *Locks) withdraw(claim *protocol.Claim, call *link.Call, isServerThere bool) {
	r := &release{locks: l, claim: claim, now: true, hasStray: call.IsUnsure, ticket: call.Ticket}
	r.until = clock.Now().Add(claim.TTL)
	if !isServerThere {
		// The caller has given up, or has waited for this server long enough.
		r.retryInBackground(call.Land)
	} else if _, _, err := r.send(); err != nil {
		l.warn("a request could not be withdrawn", claim, err)
	}
}
