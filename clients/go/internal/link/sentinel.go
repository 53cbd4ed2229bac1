package link

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// go-redis has this in place of the address of a primary that Sentinel names.
	failoverAddress = "FailoverClient"
	sentinelTimeout = 2 * time.Second
)

var errSlowSentinel = errors.New("the Sentinel did not answer in time")

type dialer = func(ctx context.Context, network, address string) (net.Conn, error)

// dialerOf gives up on a Sentinel that is gone in time to ask the others.
func dialerOf(user *redis.Options) dialer {
	if user.Addr != failoverAddress {
		return user.Dialer
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		brief, cancel := context.WithTimeout(ctx, sentinelTimeout)
		defer cancel()
		connection, err := user.Dialer(blaming{brief}, network, address)
		if err != nil && brief.Err() != nil && ctx.Err() == nil {
			return user.Dialer(ctx, network, address)
		}
		return connection, err
	}
}

// When an ordinary context ends, go-redis stays with the Sentinel that it was waiting for. With another error, it lets go.
type blaming struct{ context.Context }

func (b blaming) Err() error {
	if b.Context.Err() != nil {
		return errSlowSentinel
	}
	return nil
}
