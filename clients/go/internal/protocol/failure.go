// Package protocol is docs/client-protocol.md without its I/O: the commands, the table of errors, and a lease's life.
package protocol

import (
	"strings"
	"time"
)

const (
	// RetryPause is the time between two sends of a request that has failed.
	RetryPause = 100 * time.Millisecond
	// ShortWait is how long a caller waits for a command that has no wait of its own.
	ShortWait = 2 * time.Second
	// LeastPatience is the shortest time for which a request may go unanswered.
	LeastPatience = 500 * time.Millisecond
)

// Patience is how long a request may go unanswered, so that there is time left to send it again.
func Patience(left, timeout time.Duration) time.Duration {
	return min(timeout, max(LeastPatience, left/2))
}

// Fault is a row of the table of errors.
type Fault struct{ Transient, MayHaveRun, FindsPrimary bool }

var (
	later     = Fault{Transient: true}
	elsewhere = Fault{Transient: true, FindsPrimary: true}
	cutShort  = Fault{Transient: true, FindsPrimary: true, MayHaveRun: true}
)

// Of two rows that begin alike, the longer comes first.
var table = []struct {
	start string
	fault Fault
}{
	{"READONLY ", elsewhere},
	{"UNBLOCKED ", cutShort},
	{"LOCKNOINBOX ", elsewhere},
	{"NOREPLICAS ", elsewhere},
	{"TRYAGAIN Multiple keys", elsewhere},
	{"TRYAGAIN the locks are being restored", elsewhere},
	{"TRYAGAIN ", cutShort},
	{"CLUSTERDOWN ", elsewhere},
	{"MASTERDOWN ", elsewhere},
	{"LOADING ", later},
	{"BUSY ", later},
	{"ERR max number of clients", later},
	{"LOCKUNSAFE this node was out of step", later},
	{"LOCKUNSAFE the journal was damaged", later},
	{"LOCKUNCONFIRMED ", Fault{MayHaveRun: true}},
}

// Failure is why one send of a request failed.
type Failure struct {
	Fault
	Err error
	// Reply is the server's error. It is empty if the connection failed.
	Reply string
	// IsSilence says that the server did not answer in time.
	IsSilence bool
}

// Refusal is the Failure for the server's error.
func Refusal(err error) *Failure {
	failure := &Failure{Err: err, Reply: err.Error()}
	for _, row := range table {
		if strings.HasPrefix(failure.Reply, row.start) {
			failure.Fault = row.fault
			break
		}
	}
	return failure
}

// Broken is the Failure for a connection that broke after the request was sent.
func Broken(err error) *Failure { return &Failure{Fault: cutShort, Err: err} }

// Unsent is the same Failure, for a request that was not sent.
func (f Failure) Unsent() *Failure {
	f.MayHaveRun = false
	return &f
}

// Code is the first word of the server's error.
func (f *Failure) Code() string {
	code, _, _ := strings.Cut(f.Reply, " ")
	return code
}

// IsClosed says whether a new connection may be all that it takes.
func (f *Failure) IsClosed() bool { return f.Transient && f.Reply == "" && !f.IsSilence }

func (f *Failure) Error() string { return f.Err.Error() }

func (f *Failure) Unwrap() error { return f.Err }
