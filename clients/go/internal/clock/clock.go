// Package clock is the clock that leases are judged by. Unlike Go's own, it counts the time for which the machine sleeps.
package clock

import (
	"math"
	"time"
)

// Moment is the time since some fixed start.
type Moment time.Duration

// Never is later than any other Moment.
const Never = Moment(math.MaxInt64)

// Read gives the time. The conformance driver replaces it before its first lock, to play a machine that sleeps.
var Read = sinceBoot

// Now is the present Moment.
func Now() Moment { return Moment(Read()) }

// Add stops at Never.
func (m Moment) Add(d time.Duration) Moment {
	if d > 0 && m > Never-Moment(d) {
		return Never
	}
	return m + Moment(d)
}

// Left is the time until m, and zero once it has come.
func (m Moment) Left() time.Duration { return max(0, time.Duration(m-Now())) }
