package link

import (
	"context"
	"time"
)

// A time limit may be this much shorter than was asked for.
const limitSlack = 10 * time.Millisecond

// A timeLimit lets the round trips that closely follow each other share one context. A timer for each would wake
// another thread for each. It serves one round trip at a time.
type timeLimit struct {
	ctx      context.Context
	cancel   context.CancelFunc
	deadline time.Time
}

func (t *timeLimit) of(patience time.Duration) context.Context {
	if left := time.Until(t.deadline); left > patience || left < patience-min(limitSlack, patience/10) {
		if t.cancel != nil {
			t.cancel()
		}
		t.deadline = time.Now().Add(patience)
		t.ctx, t.cancel = context.WithDeadline(context.Background(), t.deadline)
	}
	return t.ctx
}
