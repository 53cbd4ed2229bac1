package link

import (
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"leaselock/internal/clock"
	"leaselock/internal/protocol"
)

const (
	defaultTimeout = 5 * time.Second
	rediscover     = time.Second
)

// A node is our four connections to one server, or to whichever server Sentinel or a proxy leads to.
type node struct {
	settings                 *redis.Options
	timeout                  time.Duration
	ordinary, urgent, writes *lane
	inbox                    *inbox

	mutex         sync.Mutex
	reconnectedAt clock.Moment
}

func newNode(settings *redis.Options) *node {
	n := &node{settings: settings, timeout: settings.ReadTimeout}
	if n.timeout <= 0 {
		n.timeout = defaultTimeout
	}
	newLane := func() *lane { return &lane{settings: settings, onSilence: n.retire} }
	n.ordinary, n.urgent, n.writes, n.inbox = newLane(), newLane(), newLane(), &inbox{lane: newLane()}
	n.writes.isOnce = true
	return n
}

func (n *node) lane(kind Kind) *lane {
	switch kind {
	case Write:
		return n.writes
	case Urgent, Renewal:
		// These borrow the ordinary connection while it is idle, so that most clients need only one.
		isUrgentOpen, _ := n.urgent.state()
		if isOpen, isIdle := n.ordinary.state(); isUrgentOpen || !isOpen || !isIdle {
			return n.urgent
		}
	}
	return n.ordinary
}

// isQuiet says whether a plain try would block nobody, and save opening the inbox.
func (n *node) isQuiet() bool {
	_, isIdle := n.ordinary.state()
	return isIdle && !n.inbox.isOpen()
}

func (n *node) retire() {
	for _, lane := range []*lane{n.ordinary, n.urgent, n.writes} {
		lane.retire(false)
	}
}

// reconnect follows a failure that says to look for the primary. A crowd of requests that fail together does so once.
func (n *node) reconnect(failure *protocol.Failure, triedAt clock.Moment) {
	var rest time.Duration
	if code := failure.Code(); code == "NOREPLICAS" || code == "TRYAGAIN" || code == "CLUSTERDOWN" {
		// It may well be the primary still.
		rest = rediscover
	}
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if triedAt < n.reconnectedAt.Add(rest) {
		return
	}
	n.reconnectedAt = clock.Now()
	n.retire()
	// After a broken connection the inbox may be well, and it finds out by itself if it is not.
	if failure.Reply != "" {
		n.inbox.close(nil, protocol.Broken(errors.New("reconnecting after "+failure.Reply)))
	}
}

func (n *node) disconnect() {
	n.retire()
	n.inbox.close(nil, protocol.Broken(errors.New("the client is closed")))
}
