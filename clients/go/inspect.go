package leaselock

import (
	"context"
	"time"

	"leaselock/internal/clock"
	"leaselock/internal/link"
	"leaselock/internal/protocol"
)

// Info is who holds a lock and who waits for it, oldest first.
type Info struct {
	Holders []Holder
	Waiters []Waiter
}

// A Holder has one hold of a lock.
type Holder struct {
	Owner, Meta string
	Fence       int64
	// Limit is 0 for a shared hold.
	Limit, Weight int
	Seats         []int
	// TTL is how long the hold is sure to last, and Age the time since its grant.
	TTL, Age time.Duration
	// State is held, keepalive, draining, or minhold for a hold that has ended and that its MinHold keeps.
	State string
}

// A Waiter is in a lock's queue.
type Waiter struct {
	Owner, Meta string
	// Limit is 0 for a shared request.
	Limit, Weight int
	Waited        time.Duration
}

// Info gives nil if nobody holds or waits.
func (l *Locks) Info(ctx context.Context, key string) (*Info, error) {
	ctx, finish := l.request(ctx)
	defer finish()
	return l.info(ctx, &link.Call{Key: l.prefix + key})
}

func (l *Locks) info(ctx context.Context, call *link.Call) (*Info, error) {
	call.Kind = link.Read
	for count := int64(100); ctx.Err() == nil; {
		reply, err := l.servers.Send(ctx, call, link.Fixed(protocol.Words{"LOCK.INFO", call.Key, "COUNT", count}))
		if reply == nil {
			return nil, explain(err)
		}
		fields := protocol.FieldsOf(reply)
		if most := max(protocol.Int(fields["holds"]), protocol.Int(fields["waiters"])); most > count {
			count = most * 2
			continue
		}
		return infoOf(fields), nil
	}
	return nil, context.Cause(ctx)
}

func infoOf(fields protocol.Fields) *Info {
	info := &Info{}
	for _, item := range protocol.List(fields["holders"]) {
		it := protocol.FieldsOf(item)
		info.Holders = append(info.Holders, Holder{
			Owner: protocol.Text(it["owner"]), Meta: protocol.Text(it["meta"]), Fence: protocol.Int(it["fence"]),
			Limit: int(protocol.Int(it["limit"])), Weight: int(protocol.Int(it["weight"])), Seats: protocol.Ints(it["seats"]),
			TTL: protocol.Duration(it["ttl"]), Age: protocol.Duration(it["age"]), State: protocol.Text(it["state"]),
		})
	}
	for _, item := range protocol.List(fields["queue"]) {
		it := protocol.FieldsOf(item)
		info.Waiters = append(info.Waiters, Waiter{
			Owner: protocol.Text(it["owner"]), Meta: protocol.Text(it["meta"]), Waited: protocol.Duration(it["waited"]),
			Limit: int(protocol.Int(it["limit"])), Weight: int(protocol.Int(it["weight"])),
		})
	}
	return info
}

// WaitFree waits up to wait, without queueing, until the present holds have ended. It says whether they have.
func (l *Locks) WaitFree(ctx context.Context, key string, wait time.Duration) (bool, error) {
	ctx, finish := l.request(ctx)
	defer finish()
	call := &link.Call{Key: l.prefix + key, Until: clock.Now().Add(wait)}
	info, err := l.info(ctx, call)
	if err != nil {
		return false, err
	}
	// With nobody there, a plain wait sees out a grace, in which a hold that a failover has lost may still be running.
	conditions := []protocol.Words{nil}
	if info != nil && len(info.Holders) > 0 {
		conditions = nil
		for _, holder := range info.Holders {
			conditions = append(conditions, protocol.Words{"ENDED", holder.Fence})
		}
	}
	for _, condition := range conditions {
		if isTrue, err := l.await(ctx, call, condition); !isTrue {
			return false, err
		}
	}
	return true, nil
}

// Leader waits up to wait, without queueing, for the key to have a holder whose fence is above after. Give 0 for any.
// It gives nil if there is none in time.
func (l *Locks) Leader(ctx context.Context, key string, after int64, wait time.Duration) (*Holder, error) {
	ctx, finish := l.request(ctx)
	defer finish()
	call := &link.Call{Key: l.prefix + key, Until: clock.Now().Add(wait)}
	for {
		info, err := l.info(ctx, call)
		if info != nil {
			for _, holder := range info.Holders {
				if holder.Fence > after && holder.State != "minhold" {
					return &holder, nil
				}
			}
		}
		if err != nil || call.Until.Left() == 0 {
			return nil, err
		}
		if _, err := l.await(ctx, call, protocol.Words{"AFTER", after}); err != nil {
			return nil, err
		}
	}
}

// await says whether the condition of LOCK.AWAIT came true in time.
func (l *Locks) await(ctx context.Context, call *link.Call, condition protocol.Words) (bool, error) {
	command := func(wait time.Duration) protocol.Words {
		return append(protocol.Words{"LOCK.AWAIT", call.Key, protocol.Milliseconds(wait)}, condition...)
	}
	for call.Kind = link.Try; ; call.Kind = link.Wait {
		reply, err := l.servers.Send(ctx, call, command)
		if err != nil || protocol.Int(reply) == 1 || call.Until.Left() == 0 {
			return protocol.Int(reply) == 1, explain(err)
		}
	}
}
