package leaselocktest

import (
	"errors"
	"math"
	"slices"
	"time"

	"leaselock/internal/clock"
	"leaselock/internal/protocol"
)

const shared = math.MaxInt64

// notYet is the reply of a conversion or a LOCK.AWAIT that must wait.
const notYet = "not yet"

var (
	errLost     = errors.New("LOCKLOST the owner does not hold this lock")
	errBadTerms = errors.New("ERR the weight must be from 1 to the limit, SEATS needs a LIMIT, and KEEPALIVE a MAXHOLD")
)

// A party holds a lock, or waits for one.
type party struct {
	owner, meta          string
	keys                 []string
	fence, limit, weight int64
	seats, holding       []any
	entries              map[string]bool
	// Its MinHold keeps it until keptUntil, and its MaxHold ends it at cappedAt.
	since, deadline, keptUntil, cappedAt clock.Moment
}

// A model is the server's rules for one request at one instant.
type model struct {
	holds     map[string][]*party
	queue     []*party
	lastFence int64
	now       clock.Moment
}

func (m *model) run(r *request, now clock.Moment) any {
	m.now = now
	for key, holds := range m.holds {
		m.holds[key] = slices.DeleteFunc(holds, func(it *party) bool { return max(it.deadline, it.keptUntil) <= now })
	}
	hold := m.holdOf(r, r.keys...)
	switch r.verb {
	case "ACQUIRE":
		return m.acquire(r, hold)
	case "RELEASE":
		return m.release(r)
	case "INFO":
		return m.info(r.keys[0])
	case "AWAIT":
		return m.await(r)
	case "RENEW":
		return m.renew(hold, r.ms)
	}
	if hold == nil {
		return errLost
	} else if r.verb == "CONVERT" {
		return m.convert(r, hold)
	}
	return nil
}

func (m *model) holdOf(r *request, keys ...string) (hold *party) {
	for _, key := range keys {
		at := slices.IndexFunc(m.holds[key], func(it *party) bool {
			return it.owner == r.owner && it.deadline > m.now && it.fence == r.number("FENCE", it.fence)
		})
		if at < 0 {
			return nil
		}
		hold = m.holds[key][at]
	}
	return hold
}

func (m *model) renew(hold *party, ttl time.Duration) int64 {
	if hold == nil {
		return 0
	}
	hold.deadline = max(hold.deadline, min(m.now.Add(ttl), hold.cappedAt))
	return time.Duration(hold.deadline - m.now).Milliseconds()
}

func (m *model) partyOf(r *request) *party {
	it := &party{owner: r.owner, meta: r.text("META"), keys: r.keys, since: m.now, holding: r.options["HOLDING"]}
	if it.limit, it.weight = r.number("LIMIT", 1), r.number("WEIGHT", 1); r.has("SHARED") {
		it.limit = shared
	}
	return it
}

func (m *model) acquire(r *request, hold *party) any {
	if hold == nil {
		hold = m.partyOf(r)
		if hold.weight < 1 || hold.weight > hold.limit || (r.has("SEATS") && r.has("SHARED")) || (r.has("KEEPALIVE") && !r.has("MAXHOLD")) {
			return errBadTerms
		}
		if reason := m.obstacle(hold); reason != "" {
			return m.refuse(r, hold, errors.New("LOCKBUSY "+reason+" retry=0 waiters=0"))
		}
		m.grant(r, hold)
	}
	hold.entries[r.text("ENTRY")] = true
	return []any{hold.owner, hold.fence, m.renew(hold, r.ms), hold.seats}
}

func (m *model) grant(r *request, hold *party) {
	m.leaveQueue(hold.owner)
	m.lastFence++
	hold.fence, hold.entries, hold.cappedAt = m.lastFence, map[string]bool{}, clock.Never
	hold.keptUntil = m.now.Add(protocol.Duration(r.number("MINHOLD", 0)))
	if r.has("MAXHOLD") {
		hold.cappedAt = m.now.Add(protocol.Duration(r.number("MAXHOLD", 0)))
	}
	for seat := int64(0); r.has("SEATS") && int64(len(hold.seats)) < hold.weight; seat++ {
		if !slices.ContainsFunc(m.holds[r.keys[0]], func(it *party) bool { return slices.Contains(it.seats, any(seat)) }) {
			hold.seats = append(hold.seats, seat)
		}
	}
	for _, key := range r.keys {
		m.holds[key] = append(m.holds[key], hold)
	}
}

// fits says whether there is room for it beside those holds that count.
func (m *model) fits(it *party, counts func(*party) bool) bool {
	return !slices.ContainsFunc(it.keys, func(key string) bool {
		weight, limit := it.weight, it.limit
		for _, other := range m.holds[key] {
			if other.owner != it.owner && counts(other) {
				weight, limit = weight+other.weight, min(limit, other.limit)
			}
		}
		return weight > limit
	})
}

func anybody(*party) bool { return true }

func (m *model) obstacle(it *party) string {
	if !m.fits(it, func(other *party) bool { return other.deadline > m.now }) {
		return "held"
	} else if !m.fits(it, anybody) {
		return "minhold"
	}
	for _, earlier := range m.queue {
		if earlier.owner == it.owner {
			break
		} else if slices.ContainsFunc(earlier.keys, func(key string) bool { return slices.Contains(it.keys, key) }) {
			return "queue"
		}
	}
	return ""
}

// refuse gives a request that waits its place in the queue, unless its wait could never end.
func (m *model) refuse(r *request, it *party, refusal any) any {
	if !r.has("WAIT") || slices.ContainsFunc(m.queue, func(other *party) bool { return other.owner == it.owner }) {
		return refusal
	}
	// A waiter is stuck if it does not fit beside the holds that stuck waiters are inside.
	stuck := append(slices.Clone(m.queue), it)
	for count := -1; count != len(stuck); {
		before := slices.Clone(stuck)
		isKept := func(hold *party) bool {
			return slices.ContainsFunc(before, func(waiter *party) bool {
				return waiter.owner == hold.owner || slices.Contains(waiter.holding, any(hold.owner))
			})
		}
		count, stuck = len(stuck), slices.DeleteFunc(stuck, func(waiter *party) bool { return m.fits(waiter, isKept) })
	}
	if slices.Contains(stuck, it) {
		return errors.New("LOCKDEADLOCK this request waits for holds that wait for it, on " + it.keys[0])
	}
	m.queue = append(m.queue, it)
	return refusal
}

func (m *model) leaveQueue(owner string) {
	m.queue = slices.DeleteFunc(m.queue, func(it *party) bool { return it.owner == owner })
}

func (m *model) convert(r *request, hold *party) any {
	wanted := m.partyOf(r)
	wanted.weight = hold.weight
	if wanted.limit < hold.limit {
		if !m.fits(wanted, anybody) {
			return m.refuse(r, wanted, notYet)
		}
		m.lastFence++
		hold.fence = m.lastFence
	}
	m.leaveQueue(hold.owner)
	hold.limit = wanted.limit
	return hold.fence
}

func (m *model) release(r *request) (count int64) {
	m.leaveQueue(r.owner)
	hold := (*party)(nil)
	for _, key := range r.keys {
		if own := m.holdOf(r, key); own != nil && (!r.has("ENTRY") || own.entries[r.text("ENTRY")]) {
			hold, count = own, count+1
		}
	}
	if hold != nil && r.has("ENTRY") {
		delete(hold.entries, r.text("ENTRY"))
	} else if hold != nil {
		if hold.deadline = 0; r.has("NOW") {
			hold.keptUntil = 0
		}
	}
	return count
}

func (m *model) await(r *request) any {
	isThere := slices.ContainsFunc(m.holds[r.keys[0]], func(it *party) bool {
		return it.deadline > m.now && it.fence > r.number("AFTER", 0) && it.fence == r.number("ENDED", it.fence)
	})
	if isThere != r.has("AFTER") {
		return notYet
	}
	return int64(1)
}

func (m *model) info(key string) any {
	var holders, queue []any
	for _, it := range m.holds[key] {
		holders = append(holders, m.describe(it))
	}
	for _, it := range m.queue {
		if slices.Contains(it.keys, key) {
			queue = append(queue, m.describe(it))
		}
	}
	if len(holders)+len(queue) == 0 {
		return nil
	}
	return map[any]any{"holders": holders, "queue": queue}
}

func (m *model) describe(it *party) map[any]any {
	age := time.Duration(m.now - it.since).Milliseconds()
	fields := map[any]any{
		"owner": it.owner, "meta": it.meta, "fence": it.fence, "weight": it.weight, "seats": it.seats, "state": "held",
		"age": age, "waited": age, "ttl": time.Duration(max(it.deadline, it.keptUntil) - m.now).Milliseconds(),
	}
	if it.limit != shared {
		fields["limit"] = it.limit
	}
	if it.deadline <= m.now {
		fields["state"] = "minhold"
	}
	return fields
}
