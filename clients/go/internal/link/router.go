// Package link gets a command to the right server, over connections of our own, and sends it again when that is safe.
package link

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"leaselock/internal/protocol"
)

// Router is the Servers that a go-redis client leads to.
type Router struct {
	// cluster is nil outside one. It knows which node has a key, and keeps that up to date for its own sake.
	cluster *redis.ClusterClient
	// unusable is why the client cannot hold locks, if it cannot.
	unusable error
	retries  int
	backoff  [2]time.Duration

	mutex sync.Mutex
	nodes map[string]*node
	// last is the only node outside a cluster. In one, it is asked when the user's client knows of none.
	last *node
}

// NewRouter connects to nothing yet.
func NewRouter(client redis.UniversalClient) *Router {
	router := &Router{nodes: map[string]*node{}}
	switch client := client.(type) {
	case *redis.ClusterClient:
		user := client.Options()
		router.cluster, router.retries = client, user.MaxRedirects
		router.backoff = [2]time.Duration{user.MinRetryBackoff, user.MaxRetryBackoff}
	case interface{ Options() *redis.Options }:
		user := client.Options()
		router.retries, router.backoff = user.MaxRetries, [2]time.Duration{user.MinRetryBackoff, user.MaxRetryBackoff}
		router.nodeAt(user)
	default:
		// A Ring moves a key to another server when one fails, and each of the two would grant it.
		router.unusable = fmt.Errorf("locks need a *redis.Client or a *redis.ClusterClient, and not a %T", client)
	}
	return router
}

func (r *Router) nodeAt(settings *redis.Options) *node {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.nodes[settings.Addr] == nil {
		r.nodes[settings.Addr] = newNode(settings)
	}
	r.last = r.nodes[settings.Addr]
	return r.last
}

func (r *Router) nodeFor(ctx context.Context, key string) (*node, *protocol.Failure) {
	if r.unusable != nil {
		return nil, &protocol.Failure{Err: r.unusable}
	}
	var err error
	if r.cluster != nil {
		var primary *redis.Client
		if primary, err = r.cluster.MasterForKey(ctx, key); err == nil {
			return r.nodeAt(primary.Options()), nil
		}
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.last == nil {
		return nil, classify(err).Unsent()
	}
	return r.last, nil
}

// redirect gives the node that a MOVED or an ASK names, or else nil.
func (r *Router) redirect(from *node, failure *protocol.Failure) *node {
	words := strings.Fields(failure.Reply)
	if r.cluster == nil || len(words) != 3 || (words[0] != "MOVED" && words[0] != "ASK") {
		return nil
	}
	if words[0] == "MOVED" {
		r.doubt()
	}
	colon := strings.LastIndexByte(words[2], ':')
	host := words[2][:max(colon, 0)]
	if host == "" {
		// The server means the host on which it was reached itself.
		host, _, _ = net.SplitHostPort(from.settings.Addr)
	}
	settings := *from.settings
	settings.Addr = net.JoinHostPort(strings.Trim(host, "[]"), words[2][colon+1:])
	return r.nodeAt(&settings)
}

// doubt has the user's client look at the cluster again, in the background.
func (r *Router) doubt() {
	if r.cluster != nil {
		r.cluster.ReloadState(context.Background())
	}
}

// Disconnect closes our connections. They are opened again on demand.
func (r *Router) Disconnect() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, node := range r.nodes {
		node.disconnect()
	}
}
