package protocol

import (
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var tokenForm = regexp.MustCompile(
	`^lock1\.([\w-]+)\.([\w-]+)\.(\d{1,18})\.(\d{1,12})\.(\d{1,10})\.(\d{1,10})\.((?:\d{1,10}(?:-\d{1,10})*)?)((?:\.[\w-]*)+)$`)

var errNoToken = errors.New("leaselock: this is not a token from a hand-over")

// Token is a hold on its way to another process.
type Token struct {
	Claim
	// Ticket is an entry of the hold. Whoever releases it first has taken the hold over.
	Ticket      string
	Fence       int64
	SeatNumbers []int
}

// Issue adds the ticket to the hold, and renews that.
func (t *Token) Issue() Words { return append(t.Acquire(), "ENTRY", t.Ticket) }

// Redeem takes the ticket out of the hold.
func (t *Token) Redeem() Words { return append(t.Release(false), "ENTRY", t.Ticket) }

func (t *Token) String() string {
	seats := make([]string, len(t.SeatNumbers))
	for i, seat := range t.SeatNumbers {
		seats[i] = strconv.Itoa(seat)
	}
	limit := t.Limit
	if limit == Shared {
		limit = 0
	}
	parts := []string{fmt.Sprintf("lock1.%s.%s.%d.%d.%d.%d.%s",
		t.Owner, t.Ticket, t.Fence, t.TTL.Milliseconds(), limit, t.Weight, strings.Join(seats, "-"))}
	for _, key := range t.Keys {
		parts = append(parts, base64.RawURLEncoding.EncodeToString([]byte(key)))
	}
	return strings.Join(parts, ".")
}

// ParseToken reads what String wrote, in any language.
func ParseToken(text string) (*Token, error) {
	parts := tokenForm.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		return nil, errNoToken
	}
	// The pattern lets through only numbers that fit.
	number := func(digits string) int64 {
		value, _ := strconv.ParseInt(digits, 10, 64)
		return value
	}
	token := &Token{Ticket: parts[2], Fence: number(parts[3])}
	token.Claim = Claim{
		Owner:  parts[1],
		TTL:    time.Duration(number(parts[4])) * time.Millisecond,
		Limit:  int(number(parts[5])),
		Weight: int(number(parts[6])),
		Seats:  parts[7] != "",
	}
	if token.Limit == 0 {
		token.Limit = Shared
	}
	for _, seat := range strings.FieldsFunc(parts[7], func(r rune) bool { return r == '-' }) {
		token.SeatNumbers = append(token.SeatNumbers, int(number(seat)))
	}
	for _, encoded := range strings.Split(parts[8], ".")[1:] {
		key, err := base64.RawURLEncoding.DecodeString(encoded)
		if err != nil {
			return nil, errNoToken
		}
		token.Keys = append(token.Keys, string(key))
	}
	return token, nil
}
