package protocol

import "errors"

// Tenure is what is known of a hold's limit and fence, which conversions change.
type Tenure struct {
	Fence int64
	// Limit is the loosest that the server may have for the hold.
	Limit int

	isFenceInDoubt bool
	// A conversion to this limit got no reply, and may yet arrive.
	strictest int
	// before is set while a conversion is under way.
	before *Tenure
}

// KnownFence is the fence to send with a renewal or a write, or 0.
func (t *Tenure) KnownFence() int64 {
	if t.isFenceInDoubt {
		return 0
	}
	return t.Fence
}

// IsOutdated says whether a conversion may explain a refusal of this fence.
func (t *Tenure) IsOutdated(sent int64) bool { return sent != 0 && sent != t.KnownFence() }

// IsSettled says that no conversion is under way, or may yet arrive.
func (t *Tenure) IsSettled() bool {
	return !t.isFenceInDoubt && t.before == nil && t.strictest <= t.Limit
}

// BeginConversion makes the looser of the two limits true, whatever becomes of the conversion.
func (t *Tenure) BeginConversion(limit int, isReentered bool) error {
	switch {
	case t.before != nil:
		return errors.New("leaselock: the hold is being converted already")
	case limit > t.Limit && isReentered:
		return errors.New("leaselock: a hold that is re-entered cannot be loosened")
	case limit < t.strictest:
		return errors.New("leaselock: an earlier conversion got no reply and may yet loosen the hold, so take a new one")
	}
	before := *t
	t.before, t.Limit, t.isFenceInDoubt = &before, max(t.Limit, limit), true
	return nil
}

// WentUnanswered notes a conversion that may yet arrive.
func (t *Tenure) WentUnanswered(limit int) { t.strictest = max(t.strictest, limit) }

// Converted takes the server's answer.
func (t *Tenure) Converted(limit int, fence int64) {
	t.Limit, t.Fence, t.isFenceInDoubt = limit, fence, false
}

// EndConversion with wasRefused says that the server has surely changed nothing.
func (t *Tenure) EndConversion(wasRefused bool) {
	if wasRefused {
		t.Limit, t.isFenceInDoubt = t.before.Limit, t.before.isFenceInDoubt
	}
	t.before = nil
}
