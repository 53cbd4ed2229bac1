package link

import (
	"context"
	"errors"
	"time"

	"leaselock/internal/clock"
	"leaselock/internal/protocol"
)

const (
	// The longest that one request waits on the server, which bounds the harm of a reply that went astray.
	longestTurn   = 30 * time.Second
	mostRedirects = 5
)

// Servers is where commands go: a Router, or a fake.
type Servers interface {
	// Send gives the reply, a *protocol.Failure that is final or has outlasted the call, or the cause of ctx.
	Send(ctx context.Context, call *Call, command Command) (any, error)
	Disconnect()
}

// Command is given the time that it may wait on the server.
type Command func(wait time.Duration) protocol.Words

// Fixed is a Command that does not wait.
func Fixed(words protocol.Words) Command {
	return func(time.Duration) protocol.Words { return words }
}

// Kind says which lane a call takes, and whether it is answered through the inbox.
type Kind int

const (
	// Read is on the ordinary lane.
	Read Kind = iota
	// Try is a plain try if that blocks nobody and saves opening the inbox, and otherwise a Wait.
	Try
	// Wait is on the ordinary lane, and answered through the inbox.
	Wait
	// Urgent is on the urgent lane.
	Urgent
	// Renewal is on the urgent lane, and answered through the inbox if that can be opened.
	Renewal
	// Write is never sent again once it may have run.
	Write
)

// Call is the state of one caller's sends.
type Call struct {
	Key  string
	Kind Kind
	// Nothing is sent again after Until. The patience follows from DueAt if that is set, and otherwise from Until.
	Until, DueAt clock.Moment
	// Binds says to keep the Ticket of the last send that may have run, which the caller must then return.
	Binds  bool
	Ticket *Ticket
	// IsPatient says that only the client's closing can end ctx, and that waits for a request on its way anyhow.
	IsPatient bool

	SentAt clock.Moment
	// IsUnsure says that some send may have run although its reply never came.
	IsUnsure, WasQueued bool

	onItsWay *request
	breaks   int
	// wasRefusedInbox says that the last send failed because the inbox could not be opened.
	wasRefusedInbox bool
}

// Land waits for a request that the caller has abandoned, so that a release cannot overtake it.
func (c *Call) Land() {
	if c.onItsWay != nil {
		<-c.onItsWay.done
	}
}

// Send follows redirections, and waits out transient failures.
func (r *Router) Send(ctx context.Context, call *Call, command Command) (any, error) {
	for {
		reply, failure := r.route(ctx, call, command)
		if failure == nil {
			return reply, nil
		}
		call.IsUnsure = call.IsUnsure || failure.MayHaveRun
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		pause, mayResend := r.pauseAfter(call, failure)
		if !mayResend {
			return nil, failure
		}
		if err := Sleep(ctx, pause); err != nil {
			return nil, err
		}
	}
}

// Sleep ends early with the cause of ctx.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (r *Router) pauseAfter(call *Call, failure *protocol.Failure) (time.Duration, bool) {
	if !failure.Transient || (call.Kind == Write && failure.MayHaveRun) {
		return 0, false
	}
	if failure.IsClosed() || failure.Code() == "LOCKNOINBOX" || failure.Code() == "READONLY" {
		if call.breaks++; call.breaks == 1 {
			return 0, true
		}
	}
	if left := call.Until.Left(); left > 0 {
		return min(left, protocol.RetryPause), true
	}
	// The user's own commands would be sent again, so a request with no wait is too.
	if failure.IsClosed() && call.Kind <= Wait && call.breaks <= r.retries {
		return min(r.backoff[0]<<min(call.breaks, 20), r.backoff[1]), true
	}
	return 0, false
}

func (r *Router) route(ctx context.Context, call *Call, command Command) (any, *protocol.Failure) {
	target, failure := r.nodeFor(ctx, call.Key)
	if failure != nil {
		return nil, failure
	}
	for redirects, isAsking := 0, false; redirects <= mostRedirects; redirects++ {
		triedAt := clock.Now()
		reply, failure := call.sendOnce(ctx, target, command, isAsking)
		if failure == nil || ctx.Err() != nil {
			return reply, failure
		}
		next := r.redirect(target, failure)
		if next == nil {
			if failure.FindsPrimary {
				target.reconnect(failure, triedAt)
				r.doubt()
			}
			return nil, failure
		}
		target, isAsking = next, failure.Code() == "ASK"
	}
	return nil, protocol.Broken(errors.New("the cluster's nodes disagree on who serves the key")).Unsent()
}

func (c *Call) patience(timeout time.Duration) time.Duration {
	left := max(c.Until, c.DueAt).Left()
	if c.Kind == Write || (c.Kind <= Wait && left < protocol.LeastPatience) {
		return timeout
	}
	return protocol.Patience(left, timeout)
}

func (c *Call) sendOnce(ctx context.Context, target *node, command Command, isAsking bool) (any, *protocol.Failure) {
	send := &request{isAsking: isAsking, patience: c.patience(target.timeout)}
	if c.Kind == Wait || c.Kind == Renewal || (c.Kind == Try && !target.isQuiet()) {
		reply, failure := c.throughInbox(ctx, target, command, send)
		// A server that has no room for the inbox's connection can still renew.
		if !c.wasRefusedInbox || c.Kind != Renewal || c.Binds || failure.IsSilence {
			return reply, failure
		}
	}
	send.words = command(0)
	return c.exchange(ctx, target, send)
}

func (c *Call) exchange(ctx context.Context, target *node, send *request) (any, *protocol.Failure) {
	lane := target.lane(c.Kind)
	if isOpen, _ := lane.state(); ctx.Done() == nil || (c.IsPatient && isOpen && ctx.Err() == nil) {
		lane.carry(send)
	} else {
		lane.submit(send)
	}
	select {
	case <-send.done:
		c.SentAt = send.sentAt
		return send.reply, send.failure
	case <-ctx.Done():
		send.isAbandoned.Store(true)
		c.onItsWay = send
		return nil, protocol.Broken(ctx.Err())
	}
}

func (c *Call) throughInbox(ctx context.Context, target *node, command Command, send *request) (reply any, failure *protocol.Failure) {
	ticket := target.inbox.join(send.patience)
	defer func() {
		if c.Binds && (failure == nil || failure.MayHaveRun) {
			c.Ticket, ticket = ticket, c.Ticket
		}
		ticket.Return()
	}()
	c.wasRefusedInbox = false
	select {
	case <-ticket.reading.opened:
	case <-ticket.reading.ended.Done():
		c.wasRefusedInbox = true
		return nil, ticket.failure().Unsent()
	case <-ctx.Done():
		return nil, protocol.Broken(ctx.Err()).Unsent()
	}
	wait := min(c.Until.Left(), longestTurn)
	send.words = append(command(wait), "REPLYTO", ticket.reading.id, ticket.tag)
	if reply, failure = c.exchange(ctx, target, send); reply != "PENDING" {
		return reply, failure
	}
	c.WasQueued = true
	if c.Kind == Renewal {
		target.inbox.hurry(ticket.reading, send.patience)
	}
	select {
	case letter := <-ticket.letters:
		if text := protocol.Text(letter[2]); text != "" {
			return nil, protocol.Refusal(errors.New(text))
		}
		return letter[1], nil
	case <-ticket.reading.ended.Done():
		return nil, ticket.failure()
	case <-time.After(wait + 2*target.timeout):
		return nil, silence("the inbox had no reply in time")
	case <-ctx.Done():
		// The request has arrived, so the release that follows cannot overtake it.
		return nil, protocol.Broken(ctx.Err()).Unsent()
	}
}
