package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"leaselock/internal/clock"
	"leaselock/internal/protocol"
)

const (
	oldestModule = 300 // 0.3.0, which has FENCE.
	mostInBatch  = 1024
	// A proxy may have dropped a connection that has been idle for this long.
	trustedIdle = time.Second
)

// ErrOldModule is the error of a server whose module lacks what this client sends.
var ErrOldModule = errors.New("the redis-lock module is older than this client, which needs 0.3.0")

// A request is one send of one command.
type request struct {
	words    protocol.Words
	isAsking bool
	patience time.Duration
	// A request whose caller has gone is not sent.
	isAbandoned atomic.Bool

	// These are set before done closes.
	sentAt  clock.Moment
	reply   any
	failure *protocol.Failure
	done    chan struct{}
}

// A lane is one connection. The requests that arrive while it is busy go out together, as the next pipeline.
type lane struct {
	settings *redis.Options
	// A lane for commands that cannot be resent sends short pipelines, and only on a connection that is known to work.
	isOnce bool
	// onSilence runs when the server has not answered in time.
	onSilence func()

	mutex  sync.Mutex
	queue  []*request
	client *redis.Client
	usedAt clock.Moment
	limit  timeLimit
	// isStale says that the connection is to close once it has its replies.
	isBusy, isStale bool
}

func (l *lane) state() (isOpen, isIdle bool) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.client != nil, !l.isBusy
}

func (l *lane) submit(r *request) {
	if l.enqueue(r) {
		go func() { l.flush(l.take(nil)) }()
	}
}

// growStack makes a new goroutine's stack large enough for go-redis in one step. Growing it bit by bit, deep in those
// calls, would take an eighth of an uncontended hold's CPU time.
//
//go:noinline
func growStack() {
	var room [12 << 10]byte
	runtime.KeepAlive(&room)
}

// carry is submit for a caller that nothing can interrupt. On an idle lane it does its own round trip, which spares
// waking another thread twice.
func (l *lane) carry(r *request) {
	if l.enqueue(r) {
		if next := l.send(l.take(nil)); len(next) > 0 {
			go l.flush(next)
		}
	}
}

// enqueue says whether the lane was idle, so that the caller must set it going.
func (l *lane) enqueue(r *request) (wasIdle bool) {
	r.done = make(chan struct{})
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.queue = append(l.queue, r)
	wasIdle, l.isBusy = !l.isBusy, true
	return wasIdle
}

// retire closes the connection once it owes no reply; or with now, at once.
func (l *lane) retire(now bool) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.isBusy && !now {
		l.isStale = true
	} else {
		l.closeLocked()
	}
}

func (l *lane) closeLocked() {
	if l.client != nil {
		_ = l.client.Close() // Nothing depends on how a connection ends.
	}
	l.client, l.isStale = nil, false
}

// flush has a goroutine of its own.
func (l *lane) flush(batch []*request) {
	growStack()
	for len(batch) > 0 {
		batch = l.send(batch)
	}
}

// send gives the next batch.
func (l *lane) send(batch []*request) []*request {
	if len(batch) == 0 {
		return nil
	}
	if failure := l.exchange(batch); failure != nil {
		l.retire(true)
		for _, r := range batch {
			r.reply, r.failure = nil, failure
		}
		if failure.IsSilence {
			l.onSilence()
			l.shareSilence(failure.Unsent())
		}
	}
	return l.take(batch)
}

// Those who have waited behind a silent server share its timeout.
func (l *lane) shareSilence(failure *protocol.Failure) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for _, r := range l.queue {
		r.failure = failure
		close(r.done)
	}
	l.queue = nil
}

// take gives the next batch. Only then are the callers of the last one woken, so that they find an idle lane idle.
func (l *lane) take(finished []*request) (batch []*request) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.isStale {
		l.closeLocked()
	}
	for bytes := 0; len(l.queue) > 0 && len(batch) < mostInBatch; l.queue = l.queue[1:] {
		r := l.queue[0]
		if r.isAbandoned.Load() {
			r.failure = protocol.Broken(context.Canceled).Unsent()
			finished = append(finished, r)
			continue
		}
		if l.isOnce {
			if bytes += sizeOf(r.words); bytes > mostWriteBytes && len(batch) > 0 {
				break
			}
		}
		batch = append(batch, r)
	}
	l.isBusy = len(batch) > 0
	for _, r := range finished {
		close(r.done)
	}
	return batch
}

// Valkey stalls for good on a longer pipeline behind a write that waits for replicas.
const mostWriteBytes = 8192

// sizeOf errs on the large side. A value that go-redis has yet to encode goes alone.
func sizeOf(words protocol.Words) int {
	size := 0
	for _, word := range words {
		switch word := word.(type) {
		case string:
			size += len(word) + 16
		case []byte:
			size += len(word) + 16
		case int, int64, float64:
			size += 32
		default:
			size += mostWriteBytes
		}
	}
	return size
}

// exchange sets each request's reply, unless the connection fails.
func (l *lane) exchange(batch []*request) *protocol.Failure {
	patience := batch[0].patience
	for _, r := range batch {
		patience = min(patience, r.patience)
	}
	client, failure := l.connect(patience)
	if failure != nil {
		return failure.Unsent()
	}
	ctx := l.limit.of(patience)
	pipeline, commands, sentAt := client.Pipeline(), make([]*redis.Cmd, len(batch)), clock.Now()
	for i, r := range batch {
		if r.isAsking {
			pipeline.Do(ctx, "ASKING")
		}
		r.sentAt, commands[i] = sentAt, pipeline.Do(ctx, r.words...)
	}
	_, err := pipeline.Exec(ctx)
	for i, r := range batch {
		reply, own := commands[i].Result()
		if reply == nil && own == nil && err != nil {
			// go-redis had to connect again, and the server refused its greeting.
			return classify(err).Unsent()
		}
		if r.reply = reply; own != nil && !errors.Is(own, redis.Nil) {
			if r.failure = classify(own); r.failure.Reply == "" {
				return r.failure
			}
		}
	}
	l.usedAt = sentAt
	return nil
}

func (l *lane) connect(patience time.Duration) (*redis.Client, *protocol.Failure) {
	l.mutex.Lock()
	client := l.client
	l.mutex.Unlock()
	if client != nil && l.isOnce && l.usedAt.Add(trustedIdle).Left() == 0 {
		// Even NOPERM shows that the connection works.
		if _, failure := ask(client, min(patience, trustedIdle), "PING"); failure != nil && failure.Reply == "" {
			l.retire(true)
			client = nil
		}
	}
	if client != nil {
		return client, nil
	}
	client = redis.NewClient(oneConnection(l.settings))
	if failure := greet(client, patience); failure != nil {
		_ = client.Close() // The failure to report is the greeting's.
		return nil, failure
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.client = client
	return client, nil
}

func greet(client *redis.Client, patience time.Duration) *protocol.Failure {
	hello, failure := ask(client, patience, "HELLO")
	// A proxy may not know HELLO. The lock commands then show what is there.
	if failure != nil && (failure.Code() != "ERR" || failure.Transient) {
		return failure
	}
	for _, module := range protocol.List(protocol.FieldsOf(hello)["modules"]) {
		if fields := protocol.FieldsOf(module); fields["name"] == "lock" && protocol.Int(fields["ver"]) < oldestModule {
			return &protocol.Failure{Err: ErrOldModule}
		}
	}
	return nil
}

func ask(client *redis.Client, patience time.Duration, command string) (any, *protocol.Failure) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	reply, err := client.Do(ctx, command).Result()
	if err != nil {
		return nil, classify(err)
	}
	return reply, nil
}

// oneConnection copies whatever says how to reach the server. The timeouts come with each request, and go-redis must
// never resend by itself.
func oneConnection(user *redis.Options) *redis.Options {
	return &redis.Options{
		Network:                      user.Network,
		Addr:                         user.Addr,
		Dialer:                       dialerOf(user),
		OnConnect:                    user.OnConnect,
		TLSConfig:                    user.TLSConfig,
		ClientName:                   user.ClientName,
		Protocol:                     user.Protocol,
		Username:                     user.Username,
		Password:                     user.Password,
		CredentialsProvider:          user.CredentialsProvider,
		CredentialsProviderContext:   user.CredentialsProviderContext,
		StreamingCredentialsProvider: user.StreamingCredentialsProvider,
		DB:                           user.DB,
		DialTimeout:                  user.DialTimeout,
		ConnMaxIdleTime:              user.ConnMaxIdleTime,

		PoolSize:                 1,
		MaxRetries:               -1,
		DialerRetries:            1,
		ReadTimeout:              -1,
		WriteTimeout:             -1,
		ContextTimeoutEnabled:    true,
		DisableIdentity:          true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
}

func classify(err error) *protocol.Failure {
	var (
		refusal   redis.Error
		untrusted *tls.CertificateVerificationError
		network   net.Error
	)
	switch {
	// A Sentinel that does not know the service yet answers with nil.
	case errors.As(err, &refusal) && !errors.Is(err, redis.Nil):
		return protocol.Refusal(refusal)
	case errors.As(err, &untrusted):
		return &protocol.Failure{Err: err}
	case errors.As(err, &network) && network.Timeout():
		// The caller must not take this for the end of its own context.
		return silence(fmt.Sprintf("the server did not answer in time: %v", err))
	}
	return protocol.Broken(err)
}

func silence(message string) *protocol.Failure {
	failure := protocol.Broken(errors.New(message))
	failure.IsSilence = true
	return failure
}
