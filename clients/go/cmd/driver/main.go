// The driver for the conformance suite. clients/conformance/README.md has its protocol.
package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"leaselock"
	"leaselock/internal/clock"
	"leaselock/leaselocktest"
)

type request struct {
	ID                                               int64
	Op, Client, Hold, Key, Inside, Token, Meta       string
	Mode, Host, Service, Username, Password, CA      string
	Prefix, Fake                                     string
	Port, Protocol, DB                               int
	Keys                                             []string
	Command                                          []any
	Wait, After                                      int64
	TTL, Limit, Weight, Timeout                      *int
	MinHold                                          *int `json:"min_hold"`
	MaxHold                                          *int `json:"max_hold"`
	Shared, Seats, KeepAlive, Legacy, Reentrant, Now bool
	PlainSentinels                                   bool `json:"plain_sentinels"`
	SparePort                                        int  `json:"spare_port"`
}

type object = map[string]any

type client struct {
	*leaselock.Locks
	redis redis.UniversalClient
	fake  *leaselocktest.Fake
}

var clients, holds, cancels, fakes sync.Map

func get[T any](named *sync.Map, name string) T {
	value, _ := named.Load(name)
	found, _ := value.(T)
	return found
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	// Go reads its clocks without the C library, so the runner's sleep.c does not reach them.
	if path := os.Getenv("SLEEP_FILE"); path != "" {
		slept, read := must(syscall.Mmap(int(must(os.Open(path)).Fd()), 0, 8, syscall.PROT_READ, syscall.MAP_SHARED)), clock.Read
		clock.Read = func() time.Duration { return read() + time.Duration(binary.NativeEndian.Uint64(slept))*time.Second }
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var r request
		must(0, json.Unmarshal(lines.Bytes(), &r))
		ctx, cancel := context.WithCancel(context.Background())
		if r.Op == "acquire" {
			cancels.Store(r.Hold, cancel)
		}
		go func() {
			defer cancel()
			answer := object{"id": r.ID}
			if ok, err := perform(ctx, &r); err != nil {
				answer["error"] = describe(err)
			} else {
				answer["ok"] = ok
			}
			fmt.Println(string(must(json.Marshal(answer))))
		}()
	}
}

func ms[T int | int64](count T) time.Duration { return time.Duration(count) * time.Millisecond }

func perform(ctx context.Context, r *request) (object, error) {
	c, hold := get[client](&clients, r.Client), get[*leaselock.Hold](&holds, r.Hold)
	switch r.Op {
	case "connect":
		clients.Store(r.Client, connect(r))
	case "acquire":
		defer cancels.Delete(r.Hold)
		if r.Inside != "" {
			ctx = context.WithoutCancel(get[*leaselock.Hold](&holds, r.Inside).Context())
		}
		return r.keep(c.AcquireAll(ctx, r.Keys, r.options()...))
	case "take_over":
		return r.keep(c.TakeOver(ctx, r.Token))
	case "hand_over":
		token, err := hold.HandOver(ctx)
		return object{"token": token}, err
	case "cancel":
		get[context.CancelFunc](&cancels, r.Hold)()
	case "release":
		holds.Delete(r.Hold)
		if r.Now {
			return object{}, hold.ReleaseNow()
		}
		return object{}, hold.Release()
	case "convert":
		if r.Shared {
			fence, err := hold.ConvertToShared(ctx)
			return object{"fence": fence}, err
		}
		fence, err := hold.ConvertToLimit(ctx, *r.Limit, ms(r.Wait))
		return object{"fence": fence}, err
	case "execute":
		reply, err := hold.Exec(ctx, r.Command...).Result()
		return object{"reply": reply}, unlessNil(err)
	case "check":
		return object{}, hold.Check()
	case "lost":
		<-hold.Context().Done()
		return describe(context.Cause(hold.Context())), nil
	case "leader":
		leader, err := c.Leader(ctx, r.Key, r.After, ms(r.Wait))
		if leader == nil {
			return object{"meta": nil, "fence": nil}, err
		}
		return object{"meta": leader.Meta, "fence": leader.Fence}, nil
	case "inspect":
		info, err := c.Info(ctx, r.Key)
		return object{"info": describeInfo(info)}, err
	case "wait_free":
		isFree, err := c.WaitFree(ctx, r.Key, ms(r.Wait))
		return object{"free": isFree}, err
	case "lose":
		c.fake.Lose(r.Key)
	case "use":
		return object{}, unlessNil(c.redis.Get(ctx, r.Key).Err())
	case "close":
		if r.Timeout != nil {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, ms(*r.Timeout))
			defer cancel()
		}
		return object{"complete": c.Close(ctx) == nil}, c.redis.Close()
	}
	return object{}, nil
}

func unlessNil(err error) error {
	if errors.Is(err, redis.Nil) {
		return nil
	}
	return err
}

func (r *request) keep(hold *leaselock.Hold, err error) (object, error) {
	if err != nil {
		return nil, err
	}
	holds.Store(r.Hold, hold)
	return object{"owner": hold.Owner(), "fence": hold.Fence(), "seats": append([]int{}, hold.Seats()...)}, nil
}

func (r *request) options() []leaselock.Option {
	options := []leaselock.Option{leaselock.Wait(ms(r.Wait)), leaselock.Meta(r.Meta)}
	flag := func(isSet bool, option func() leaselock.Option) {
		if isSet {
			options = append(options, option())
		}
	}
	flag(r.TTL != nil, func() leaselock.Option { return leaselock.TTL(ms(*r.TTL)) })
	flag(r.MinHold != nil, func() leaselock.Option { return leaselock.MinHold(ms(*r.MinHold)) })
	flag(r.MaxHold != nil, func() leaselock.Option { return leaselock.MaxHold(ms(*r.MaxHold)) })
	flag(r.Limit != nil, func() leaselock.Option { return leaselock.Limit(*r.Limit) })
	flag(r.Weight != nil, func() leaselock.Option { return leaselock.Weight(*r.Weight) })
	flag(r.Shared, leaselock.Shared)
	flag(r.Seats, leaselock.Seats)
	flag(r.KeepAlive, leaselock.KeepAlive)
	flag(r.Legacy, leaselock.Legacy)
	flag(r.Reentrant, leaselock.Reentrant)
	return options
}

func connect(r *request) client {
	address := fmt.Sprintf("%s:%d", r.Host, r.Port)
	options := &redis.UniversalOptions{
		Addrs: []string{address}, MasterName: r.Service, IsClusterMode: r.Mode == "cluster",
		Username: r.Username, Password: r.Password, DB: r.DB, Protocol: r.Protocol,
	}
	if r.CA != "" {
		options.TLSConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		options.TLSConfig.RootCAs.AppendCertsFromPEM(must(os.ReadFile(r.CA)))
	}
	if r.SparePort != 0 {
		options.Addrs = append(options.Addrs, fmt.Sprintf("%s:%d", r.Host, r.SparePort))
	}
	if r.PlainSentinels {
		options.Dialer = plainTo(address, options.TLSConfig)
	}
	c := client{redis: redis.NewUniversalClient(options)}
	if r.Fake == "" {
		c.Locks = leaselock.New(c.redis, leaselock.Prefix(r.Prefix))
		return c
	}
	fake := leaselocktest.New()
	fake.OnExec = func(ctx context.Context, command ...any) (any, error) { return c.redis.Do(ctx, command...).Result() }
	shared, _ := fakes.LoadOrStore(r.Fake, fake)
	c.fake = shared.(*leaselocktest.Fake)
	c.Locks = c.fake.Another(leaselock.Prefix(r.Prefix))
	return c
}

func plainTo(sentinel string, config *tls.Config) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if address == sentinel {
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		return (&tls.Dialer{Config: config}).DialContext(ctx, network, address)
	}
}

func describeInfo(info *leaselock.Info) any {
	if info == nil {
		return nil
	}
	limit := func(n int) any {
		if n == 0 {
			return nil
		}
		return n
	}
	holders, queue := []object{}, []object{}
	for _, it := range info.Holders {
		holders = append(holders, object{
			"owner": it.Owner, "fence": it.Fence, "limit": limit(it.Limit), "weight": it.Weight, "meta": it.Meta, "state": it.State,
			"seats": append([]int{}, it.Seats...), "ttl": it.TTL.Milliseconds(), "age": it.Age.Milliseconds(),
		})
	}
	for _, it := range info.Waiters {
		queue = append(queue, object{"owner": it.Owner, "limit": limit(it.Limit), "weight": it.Weight, "meta": it.Meta})
	}
	return object{"holders": holders, "queue": queue}
}

func describe(err error) object {
	description := object{"kind": "other", "message": err.Error()}
	kinds := map[error]string{
		leaselock.ErrBusy: "busy", leaselock.ErrLost: "lost", leaselock.ErrDeadlock: "deadlock", leaselock.ErrUnsafe: "unsafe",
		leaselock.ErrNoModule: "no_module", leaselock.ErrRelease: "release", leaselock.ErrClosed: "closed", context.Canceled: "cancelled",
	}
	for kind, name := range kinds {
		if errors.Is(err, kind) {
			description["kind"] = name
		}
	}
	var (
		busy *leaselock.BusyError
		lost *leaselock.LostError
	)
	if errors.As(err, &busy) {
		description["reason"] = busy.Reason
	} else if errors.As(err, &lost) {
		description["reason"] = lost.Reason
	}
	return description
}
