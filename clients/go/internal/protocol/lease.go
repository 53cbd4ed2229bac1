package protocol

import (
	"cmp"
	"time"

	"leaselock/internal/clock"
)

// While a replica is away, the server renews a longer lease by only about this much.
const shortLease = 30 * time.Second

// The reasons for which a holder must stop.
const (
	Gone       = "gone"
	Expired    = "expired"
	Closed     = "closed"
	Released   = "released"
	HandedOver = "handed_over"
)

// Lease is a hold's life on this process's clock: when to renew it, and when to tell its holder that it is lost.
type Lease struct {
	// The hold is sure to last until Deadline. The client's closing gives up on the holder at AbandonAt.
	Deadline, NoticeAt, AbandonAt clock.Moment
	// Told is why the holder must stop. Its work may go on all the same, so that does not end the renewals; Ended does.
	Told, Ended string
	// Reprieve is until when a keep-alive hold may prove that it has outlasted a pause. It is 0 if there was none.
	Reprieve clock.Moment

	renewAt, reviewAt     clock.Moment
	ttl                   time.Duration
	keepAlive, isRenewing bool
}

// NewLease is for a hold whose request was sent at that time.
func NewLease(claim *Claim, sent clock.Moment, valid time.Duration) Lease {
	lease := Lease{ttl: claim.TTL, keepAlive: claim.KeepAlive, AbandonAt: clock.Never}
	lease.Renewed(sent, valid)
	// The time for which a request waited is part of valid.
	lease.renewAt = max(lease.renewAt, lease.Deadline.Add(-claim.TTL/3*2))
	lease.Plan()
	return lease
}

// Review tells the holder, or ends the lease, if the clock calls for it.
func (l *Lease) Review(now clock.Moment) {
	if l.Ended != "" {
		return
	}
	// A review that is this late shows that the process was paused.
	wasPaused := now > l.reviewAt.Add(l.ttl/10)
	if now < l.NoticeAt {
		l.Reprieve = 0
	} else if l.keepAlive && l.Told == "" && wasPaused && l.Reprieve == 0 {
		l.Reprieve = now.Add(l.ttl)
	}
	if now >= cmp.Or(l.Reprieve, l.NoticeAt) {
		l.Told = cmp.Or(l.Told, Expired)
	}
	if now >= cmp.Or(l.Reprieve, l.Deadline) {
		l.End(Expired)
	} else if now >= l.AbandonAt {
		l.End(Closed)
	}
}

// BeginRenewal says whether a renewal is to be sent.
func (l *Lease) BeginRenewal(now clock.Moment) bool {
	isDue := l.Ended == "" && !l.isRenewing && now >= l.renewAt
	l.isRenewing = l.isRenewing || isDue
	return isDue
}

// Plan gives the time of the next review.
func (l *Lease) Plan() clock.Moment {
	l.reviewAt = min(l.DueAt(), l.AbandonAt)
	if !l.isRenewing {
		l.reviewAt = min(l.reviewAt, l.renewAt)
	}
	return l.reviewAt
}

// DueAt is by when a renewal must have succeeded.
func (l *Lease) DueAt() clock.Moment {
	if l.Told != "" {
		return cmp.Or(l.Reprieve, l.Deadline)
	}
	return cmp.Or(l.Reprieve, l.NoticeAt)
}

// Renewed takes the reply to a renewal.
func (l *Lease) Renewed(sent clock.Moment, valid time.Duration) {
	l.isRenewing = false
	if valid == 0 {
		l.End(Gone)
		return
	}
	l.Deadline = sent.Add(valid)
	l.NoticeAt = l.Deadline.Add(-min(l.ttl, max(valid, shortLease)) / 5)
	l.renewAt = sent.Add(min(l.ttl/3, max(RetryPause, valid/3)))
}

// Retry follows a renewal that failed.
func (l *Lease) Retry(now clock.Moment) {
	l.isRenewing = false
	l.renewAt = now.Add(min(RetryPause, l.ttl/3))
}

// RenewNow brings the next renewal forward.
func (l *Lease) RenewNow() { l.renewAt = 0 }

// End stops the renewals. The first reason stands.
func (l *Lease) End(reason string) {
	l.Ended, l.Told, l.Reprieve = cmp.Or(l.Ended, reason), cmp.Or(l.Told, reason), 0
}

// LossAtRelease is why the hold may not have covered work that ended then, or empty. isSure says whether the release's
// reply can be relied on, and isWhole whether it counted every key.
func (l *Lease) LossAtRelease(endedAt clock.Moment, isSure, isWhole bool) string {
	isInTime := endedAt < l.Deadline
	switch {
	case l.Ended != Released:
		return l.Told
	case isWhole || (!isSure && isInTime):
		return ""
	case isInTime:
		return Gone
	default:
		return Expired
	}
}
