// Package leaselocktest has locks for unit tests: the real client, on a model of the server in memory.
package leaselocktest

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"leaselock"
	"leaselock/internal/clock"
	"leaselock/internal/link"
	"leaselock/internal/protocol"
)

const poll = 5 * time.Millisecond

// A Fake has every kind of lock, with fair waits, and needs no server. Pass its Locks to the code under test.
type Fake struct {
	*leaselock.Locks
	// OnExec, if it is set before the first lock, runs each guarded write whose hold is intact. The reply is otherwise OK.
	OnExec func(ctx context.Context, command ...any) (any, error)

	mutex  sync.Mutex
	model  model
	writes [][]any
}

// New has no lock held.
func New(settings ...leaselock.Setting) *Fake {
	fake := &Fake{model: model{holds: map[string][]*party{}}}
	fake.Locks = fake.Another(settings...)
	return fake
}

// Another is a second client of the same locks, as another process would have.
func (f *Fake) Another(settings ...leaselock.Setting) *leaselock.Locks {
	return leaselock.NewOn(servers{f}, settings...)
}

// Lose ends every hold of the key, with its prefix, as a fault would. A holder finds out as it does from a server: at its
// next guarded write, renewal or release. To have it told at once, give the hold a short TTL.
func (f *Fake) Lose(key string) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	delete(f.model.holds, key)
}

// Writes are the guarded writes that have run.
func (f *Fake) Writes() [][]any {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return slices.Clone(f.writes)
}

type servers struct{ *Fake }

func (servers) Disconnect() {}

func (s servers) Send(ctx context.Context, call *link.Call, command link.Command) (any, error) {
	for {
		call.SentAt = clock.Now()
		wait := min(call.Until.Left(), time.Minute)
		reply, write := s.run(command(wait))
		refusal, isRefusal := reply.(error)
		switch {
		case write != nil:
			return s.write(ctx, write)
		case wait > 0 && (call.Kind == link.Try || call.Kind == link.Wait) && isBusy(reply):
			call.WasQueued = true
			if err := link.Sleep(ctx, poll); err != nil {
				return nil, err
			}
		case isRefusal:
			return nil, protocol.Refusal(refusal)
		case reply == notYet:
			return nil, nil
		default:
			return reply, nil
		}
	}
}

func isBusy(reply any) bool {
	refusal, isRefusal := reply.(error)
	return reply == notYet || (isRefusal && strings.HasPrefix(refusal.Error(), "LOCKBUSY"))
}

// run gives the reply, or else a guarded write that may run.
func (f *Fake) run(words protocol.Words) (reply any, write []any) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	r := parse(words)
	if reply = f.model.run(r, clock.Now()); reply == nil && r.verb == "EXEC" {
		f.writes = append(f.writes, r.write)
		return nil, r.write
	}
	return reply, nil
}

func (f *Fake) write(ctx context.Context, command []any) (any, error) {
	if f.OnExec == nil {
		return "OK", nil
	}
	return f.OnExec(ctx, command...)
}

// A request is a lock command. Its options have their values, and the words before them are its arguments.
type request struct {
	verb, owner string
	keys        []string
	ms          time.Duration
	options     map[string][]any
	write       []any
}

func parse(words protocol.Words) *request {
	take := func(count int) (taken []any) {
		taken, words = words[:count], words[count:]
		return taken
	}
	r, count := &request{verb: strings.TrimPrefix(take(1)[0].(string), "LOCK."), options: map[string][]any{}}, 1
	if r.verb[0] == 'M' {
		r.verb, count = r.verb[1:], take(1)[0].(int)
	}
	for _, key := range take(count) {
		r.keys = append(r.keys, key.(string))
	}
	if slices.Contains([]string{"RENEW", "RELEASE", "CONVERT", "EXEC"}, r.verb) {
		r.owner = take(1)[0].(string)
	}
	if slices.Contains([]string{"ACQUIRE", "RENEW", "AWAIT"}, r.verb) {
		r.ms = protocol.Duration(take(1)[0])
	}
	for len(words) > 0 && (r.verb != "EXEC" || words[0] == "FENCE") {
		switch name := take(1)[0].(string); name {
		case "WHY", "SHARED", "SEATS", "KEEPALIVE", "LEGACY", "UPTO", "NOW":
			r.options[name] = []any{}
		case "HOLDING":
			r.options[name] = take(take(1)[0].(int))
		default:
			r.options[name] = take(1)
		}
	}
	r.owner, r.write = r.owner+r.text("OWNER"), words
	return r
}

func (r *request) has(name string) bool { return r.options[name] != nil }

func (r *request) text(name string) string { return fmt.Sprint(r.options[name]...) }

func (r *request) number(name string, otherwise int64) int64 {
	if number, err := strconv.ParseInt(r.text(name), 10, 64); err == nil {
		return number
	}
	return otherwise
}
