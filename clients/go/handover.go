package leaselock

import (
	"context"
	"crypto/rand"
	"errors"

	"leaselock/internal/clock"
	"leaselock/internal/link"
	"leaselock/internal/protocol"
)

// HandOver stops renewing, and gives a token with which one other process can take the hold over, in any language.
// The hold lasts its TTL more, and Release does nothing. After any error but ErrLost, the hold is still this one's.
func (h *Hold) HandOver(ctx context.Context) (string, error) {
	g := h.grant
	if err := h.Check(); err != nil {
		return "", err
	}
	g.mutex.Lock()
	token := &protocol.Token{Ticket: rand.Text(), Fence: g.tenure.Fence, SeatNumbers: g.seats}
	token.Claim = protocol.Claim{
		Keys: g.claim.Keys, Owner: g.claim.Owner, TTL: g.claim.TTL, Limit: g.tenure.Limit, Weight: g.claim.Weight, Seats: g.claim.Seats,
	}
	isFree := len(g.holds) == 1 && !g.claim.KeepAlive && g.tenure.IsSettled()
	g.mutex.Unlock()
	if !isFree {
		return "", errors.New("leaselock: a hold that is re-entered, is being converted or has keep-alive cannot be handed over")
	}
	call := &link.Call{Key: token.Keys[0], Kind: link.Try, Until: clock.Now().Add(protocol.ShortWait)}
	reply, err := g.locks.servers.Send(ctx, call, link.Fixed(token.Issue()))
	if err != nil && codeOf(err) != "LOCKBUSY" {
		return "", explain(err)
	}
	// Under another fence, the server has taken this for a new request.
	ending := protocol.Gone
	if protocol.GrantedOf(reply).Fence == token.Fence {
		ending = protocol.HandedOver
	}
	g.change(func() {
		g.lease.End(ending)
		ending = g.lease.Ended
	})
	if ending != protocol.HandedOver {
		if err == nil {
			(&release{locks: g.locks, claim: g.claim, until: clock.Now().Add(g.claim.TTL)}).retryInBackground(call.Land)
		}
		return "", &LostError{ending}
	}
	return token.String(), nil
}

// TakeOver gives the hold of a token from HandOver, renewed from now on. It gives ErrLost if that has lapsed, or if the
// token has been used already. The Prefix does not apply, since the token has the whole keys.
func (l *Locks) TakeOver(ctx context.Context, text string) (*Hold, error) {
	token, err := protocol.ParseToken(text)
	if err != nil {
		return nil, err
	}
	parent := context.WithoutCancel(ctx)
	ctx, finish := l.request(ctx)
	defer finish()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	call := &link.Call{Key: token.Keys[0], Kind: link.Urgent, Until: clock.Now().Add(protocol.ShortWait)}
	reply, err := l.servers.Send(ctx, call, link.Fixed(token.Redeem()))
	if err != nil {
		return nil, explain(err)
	}
	if protocol.Int(reply) != int64(len(token.Keys)) {
		return nil, &LostError{protocol.Gone}
	}
	call = &link.Call{Key: call.Key, Kind: link.Try, Until: clock.Now().Add(protocol.ShortWait)}
	reply, err = l.servers.Send(ctx, call, link.Fixed(token.Renew(token.Fence)))
	granted := protocol.Granted{Fence: token.Fence, Valid: protocol.Duration(reply), Seats: token.SeatNumbers}
	if err = explain(err); err == nil && granted.Valid == 0 {
		return nil, &LostError{protocol.Gone}
	}
	if err == nil {
		var hold *Hold
		if hold, err = l.begin(parent, &token.Claim, granted, call); err == nil {
			return hold, nil
		}
	}
	// The ticket is used, so nobody else can take the hold over.
	(&release{locks: l, claim: &token.Claim, until: clock.Now().Add(token.TTL)}).retryInBackground(call.Land)
	return nil, err
}
