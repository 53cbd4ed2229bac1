package leaselock

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"leaselock/internal/link"
	"leaselock/internal/protocol"
)

// These work with errors.Is. Any other error is the context's cause, or wraps go-redis's own.
var (
	// ErrBusy says that there was no grant or conversion within the wait. It comes as a *BusyError.
	ErrBusy = errors.New("leaselock: the lock is busy")
	// ErrLost says that the hold may not have covered the work. It comes as a *LostError.
	ErrLost = errors.New("leaselock: the lock was lost")
	// ErrDeadlock says that nested holds wait for each other. The outer holds are kept.
	ErrDeadlock = errors.New("leaselock: deadlock")
	// ErrUnsafe says that the server cannot use its journal, or cannot confirm this lock.
	ErrUnsafe = errors.New("leaselock: the server cannot hold this lock safely")
	// ErrNoModule says that the server lacks the redis-lock module, or has one that is older than this client.
	ErrNoModule = errors.New("leaselock: no usable module")
	// ErrRelease says that the server did not answer the release, which is retried until the hold would lapse.
	ErrRelease = errors.New("leaselock: the lock is not released yet")
	// ErrClosed says that the Locks was closed.
	ErrClosed = errors.New("leaselock: the client is closed")
)

// BusyError says what was in the way.
type BusyError struct {
	// Reason is held, queue, minhold, grace, legacy or owner.
	Reason string
	// RetryAfter is the time until what is in the way could next lapse.
	RetryAfter time.Duration
	Waiters    int
}

func (e *BusyError) Error() string { return fmt.Sprintf("%v (%s)", ErrBusy, e.Reason) }

func (e *BusyError) Unwrap() error { return ErrBusy }

// LostError says why a hold can no longer be relied on.
type LostError struct {
	// Reason is gone, expired, closed, released or handed_over.
	Reason string
}

func (e *LostError) Error() string { return fmt.Sprintf("%v (%s)", ErrLost, e.Reason) }

func (e *LostError) Unwrap() error { return ErrLost }

// codeOf is the first word of the server's error, if err is one.
func codeOf(err error) string {
	var failure *protocol.Failure
	if errors.As(err, &failure) {
		return failure.Code()
	}
	return ""
}

func isTransient(err error) bool {
	var failure *protocol.Failure
	return errors.As(err, &failure) && failure.Transient
}

// explain turns a failed send into what its caller is told.
func explain(err error) error {
	var failure *protocol.Failure
	if !errors.As(err, &failure) {
		return err
	}
	switch code := failure.Code(); {
	case code == "LOCKBUSY":
		busy, ms := &BusyError{}, 0
		// A field that a later server leaves out stays zero.
		_, _ = fmt.Sscanf(failure.Reply, "LOCKBUSY %s retry=%d waiters=%d", &busy.Reason, &ms, &busy.Waiters)
		busy.RetryAfter = time.Duration(ms) * time.Millisecond
		return busy
	case code == "LOCKLOST":
		return &LostError{protocol.Gone}
	case code == "LOCKDEADLOCK":
		return fmt.Errorf("%w: %w", ErrDeadlock, failure.Err)
	case code == "LOCKUNSAFE":
		return fmt.Errorf("%w: %w", ErrUnsafe, failure.Err)
	case errors.Is(err, link.ErrOldModule):
		return fmt.Errorf("%w: %w", ErrNoModule, failure.Err)
	case strings.HasPrefix(failure.Reply, "ERR unknown command 'LOCK."):
		return fmt.Errorf("%w: the redis-lock module is not loaded on this server", ErrNoModule)
	case code == "MOVED" || code == "ASK":
		return fmt.Errorf("leaselock: the server is in a cluster, so use a redis.ClusterClient: %w", failure.Err)
	case failure.MayHaveRun:
		return fmt.Errorf("leaselock: %w; the request may have taken effect", failure.Err)
	}
	return fmt.Errorf("leaselock: %w", failure.Err)
}
