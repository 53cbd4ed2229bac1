// Package leaselock has fair, fenced locks that renew themselves, for go-redis and a server with the redis-lock module.
package leaselock

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"leaselock/internal/clock"
	"leaselock/internal/link"
	"leaselock/internal/protocol"
)

// Locks is a client for any number of locks and goroutines. Make one for the application, and close it at the end.
type Locks struct {
	servers link.Servers
	prefix  string
	logger  *slog.Logger
	observe Observer

	isClosed atomic.Bool

	mutex  sync.Mutex
	grants map[*grant]bool
	// chores are the requests and the background releases that are under way.
	chores       map[*chore]bool
	stopWatching func()
}

// A chore is something that closing waits for.
type chore struct {
	// Closing calls cancel.
	cancel context.CancelCauseFunc
	done   chan struct{}
	// hasFailed is set before done closes.
	hasFailed bool
}

// New takes the settings of a client from redis.NewClient, NewFailoverClient, NewClusterClient or NewUniversalClient.
// It opens connections of its own, when it first needs them.
func New(client redis.UniversalClient, settings ...Setting) *Locks {
	return NewOn(link.NewRouter(client), settings...)
}

// NewOn is for the package leaselocktest.
func NewOn(servers link.Servers, settings ...Setting) *Locks {
	l := &Locks{servers: servers, observe: observeNothing, grants: map[*grant]bool{}, chores: map[*chore]bool{}}
	for _, setting := range settings {
		setting(l)
	}
	return l
}

// Do holds the lock while work runs. The context of work is cancelled, with a *LostError as its cause, when the lock is
// lost. Do gives the error of work, joined with ErrLost if the hold may not have covered it.
func (l *Locks) Do(ctx context.Context, key string, work func(context.Context, *Hold) error, options ...Option) error {
	return l.DoAll(ctx, []string{key}, work, options...)
}

// DoAll is Do for all of the keys or none. In a cluster they must share a slot.
func (l *Locks) DoAll(ctx context.Context, keys []string, work func(context.Context, *Hold) error, options ...Option) (err error) {
	hold, err := l.enter(ctx, ctx, keys, options)
	if err != nil {
		return err
	}
	defer func() {
		if ended := hold.Release(); errors.Is(ended, ErrRelease) {
			l.warn("a release failed", hold.grant.claim, ended)
		} else if ended != nil && !errors.Is(err, ErrLost) {
			err = errors.Join(ended, err)
		}
	}()
	return work(hold.ctx, hold)
}

// Acquire gives a hold that is renewed until it is released. The context only ends the wait.
func (l *Locks) Acquire(ctx context.Context, key string, options ...Option) (*Hold, error) {
	return l.AcquireAll(ctx, []string{key}, options...)
}

// AcquireAll is Acquire for all of the keys or none. In a cluster they must share a slot.
func (l *Locks) AcquireAll(ctx context.Context, keys []string, options ...Option) (*Hold, error) {
	return l.enter(ctx, context.WithoutCancel(ctx), keys, options)
}

// Close fails the waits, tells the holders, and waits until they have released, except for the holds that ctx is inside.
//
// Work that is still running keeps its lock. When ctx ends, or without a deadline after the hold's TTL, that lock is left
// to lapse, and Close fails. The go-redis client stays open.
func (l *Locks) Close(ctx context.Context) error {
	start, own := clock.Now(), outerGrants(ctx)
	l.isClosed.Store(true)
	grants, chores := l.underWay()
	for _, c := range chores {
		c.cancel(ErrClosed)
	}
	for _, g := range grants {
		timeout := g.claim.TTL
		if deadline, ok := ctx.Deadline(); ok {
			timeout = time.Until(deadline)
		}
		g.tellOfClosing(start.Add(timeout))
	}
	lapsing := 0
	for _, g := range grants {
		if !own.has(g) && !g.awaitEnd(ctx) {
			lapsing++
		}
	}
	lapsing += l.awaitChores(ctx)
	l.disconnectIfUnused()
	if lapsing > 0 {
		return fmt.Errorf("%w: %d of this client's holds did not end before it closed", ErrRelease, lapsing)
	}
	return nil
}

// awaitChores gives how many have failed, or are still under way when ctx ends. A chore can begin another.
func (l *Locks) awaitChores(ctx context.Context) (failed int) {
	for _, chores := l.underWay(); len(chores) > 0; _, chores = l.underWay() {
		for _, c := range chores {
			select {
			case <-c.done:
				if c.hasFailed {
					failed++
				}
			case <-ctx.Done():
				return failed + 1
			}
		}
	}
	return failed
}

func (l *Locks) underWay() (grants []*grant, chores []*chore) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for g := range l.grants {
		grants = append(grants, g)
	}
	for c := range l.chores {
		chores = append(chores, c)
	}
	return grants, chores
}

func (l *Locks) beginChore(cancel context.CancelCauseFunc) *chore {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	c := &chore{cancel: cancel, done: make(chan struct{})}
	l.chores[c] = true
	return c
}

func (l *Locks) endChore(c *chore) {
	l.mutex.Lock()
	delete(l.chores, c)
	l.mutex.Unlock()
	l.disconnectIfUnused()
	close(c.done)
}

// request gives a context that closing cancels, and a function to call at the request's end.
func (l *Locks) request(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	c := l.beginChore(cancel)
	if l.isClosed.Load() {
		cancel(ErrClosed)
	}
	return ctx, func() {
		cancel(nil)
		l.endChore(c)
	}
}

// keep fails if the client has closed meanwhile, since closing would not know of the hold.
func (l *Locks) keep(g *grant) error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.isClosed.Load() {
		return ErrClosed
	}
	l.grants[g] = true
	if l.stopWatching == nil {
		ctx, cancel := context.WithCancel(context.Background())
		l.stopWatching = cancel
		go l.watchForSleep(ctx)
	}
	return nil
}

func (l *Locks) forget(g *grant) {
	l.mutex.Lock()
	delete(l.grants, g)
	l.mutex.Unlock()
	l.disconnectIfUnused()
}

func (l *Locks) disconnectIfUnused() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.isClosed.Load() && len(l.grants)+len(l.chores) == 0 {
		if l.stopWatching != nil {
			l.stopWatching()
		}
		l.servers.Disconnect()
	}
}

// watchForSleep reviews every hold when the machine has slept, since Go's timers stood still meanwhile.
func (l *Locks) watchForSleep(ctx context.Context) {
	for {
		before, awake := clock.Now(), time.Now()
		if link.Sleep(ctx, time.Second) != nil {
			return
		}
		if time.Duration(clock.Now()-before)-time.Since(awake) > protocol.RetryPause {
			grants, _ := l.underWay()
			for _, g := range grants {
				g.review()
			}
		}
		if l.stopWatchingIfIdle() {
			return
		}
	}
}

func (l *Locks) stopWatchingIfIdle() bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if len(l.grants) == 0 {
		l.stopWatching()
		l.stopWatching = nil
	}
	return l.stopWatching == nil
}

func (l *Locks) warn(message string, claim *protocol.Claim, err error) {
	logger := l.logger
	if logger == nil {
		logger = slog.Default()
	}
	logger.Warn("leaselock: "+message, "keys", claim.Keys, "error", err)
}
