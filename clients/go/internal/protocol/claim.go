package protocol

import (
	"math"
	"time"
)

const (
	// Shared is the limit of a shared hold.
	Shared = math.MaxInt
	// The most owners that HOLDING takes.
	maxHolding = 64
)

// Words are a command.
type Words = []any

// Claim is the hold that we ask for. The server judges its terms, and names what is wrong with them.
type Claim struct {
	// Keys has each key once, with its prefix.
	Keys                     []string
	Owner                    string
	TTL                      time.Duration
	Limit, Weight            int
	Meta                     string
	MinHold, MaxHold         time.Duration
	Seats, KeepAlive, Legacy bool
}

func (c *Claim) command(verb string, rest ...any) Words {
	words := make(Words, 0, len(c.Keys)+len(rest)+12)
	if len(c.Keys) == 1 {
		words = append(words, "LOCK."+verb)
	} else {
		words = append(words, "LOCK.M"+verb, len(c.Keys))
	}
	for _, key := range c.Keys {
		words = append(words, key)
	}
	return append(words, rest...)
}

func addIf(words Words, condition bool, more ...any) Words {
	if condition {
		return append(words, more...)
	}
	return words
}

func addLimit(words Words, limit int) Words {
	if limit == Shared {
		return append(words, "SHARED")
	}
	return append(words, "LIMIT", limit)
}

// Acquire is a try.
func (c *Claim) Acquire() Words {
	words := c.command("ACQUIRE", c.TTL.Milliseconds(), "OWNER", c.Owner, "WHY")
	if c.Limit != 1 {
		words = addLimit(words, c.Limit)
	}
	words = addIf(words, c.Weight != 1, "WEIGHT", c.Weight)
	words = addIf(words, c.Meta != "", "META", c.Meta)
	words = addIf(words, c.MinHold != 0, "MINHOLD", c.MinHold.Milliseconds())
	words = addIf(words, c.MaxHold != 0, "MAXHOLD", c.MaxHold.Milliseconds())
	words = addIf(words, c.Seats, "SEATS")
	words = addIf(words, c.KeepAlive, "KEEPALIVE")
	return addIf(words, c.Legacy, "LEGACY")
}

// Renew names the fence unless that is 0.
func (c *Claim) Renew(fence int64) Words {
	words := addIf(c.command("RENEW", c.Owner, c.TTL.Milliseconds(), "UPTO"), fence != 0, "FENCE", fence)
	return addIf(words, c.KeepAlive, "KEEPALIVE")
}

// Convert is a try.
func (c *Claim) Convert(limit int) Words { return addLimit(c.command("CONVERT", c.Owner), limit) }

// Guard runs the command under the first key. It names the fence unless that is 0.
func (c *Claim) Guard(fence int64, command Words) Words {
	return append(addIf(Words{"LOCK.EXEC", c.Keys[0], c.Owner}, fence != 0, "FENCE", fence), command...)
}

// Release with now also ends what MINHOLD would keep.
func (c *Claim) Release(now bool) Words { return addIf(c.command("RELEASE", c.Owner), now, "NOW") }

// Milliseconds rounds up, so that a wait is never cut short.
func Milliseconds(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

// Waiting makes a request queue, unless wait is zero. The owners are of the caller's outer holds, outermost first.
func Waiting(words Words, wait time.Duration, owners []string) Words {
	if wait <= 0 {
		return words
	}
	owners = owners[max(0, len(owners)-maxHolding):]
	words = addIf(append(words, "WAIT", Milliseconds(wait)), len(owners) > 0, "HOLDING", len(owners))
	for _, owner := range owners {
		words = append(words, owner)
	}
	return words
}
