package link

import (
	"testing"
	"time"
)

func TestATimeLimitIsNeverLongerThanAskedNorMuchShorter(t *testing.T) {
	var limit timeLimit
	for _, patience := range []time.Duration{time.Hour, time.Hour, time.Minute, time.Minute + time.Second, time.Hour} {
		before := time.Now()
		ctx := limit.of(patience)
		deadline, _ := ctx.Deadline()
		if ctx.Err() != nil || time.Until(deadline) > patience || deadline.Sub(before) < patience-limitSlack {
			t.Errorf("a patience of %v has the limit %v, and the error %v", patience, deadline.Sub(before), ctx.Err())
		}
	}
}
