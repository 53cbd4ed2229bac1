// Takes turns on one of Go's locks. ../README.md has the protocol.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"math"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
	"leaselock"
)

const ttl = 30 * time.Second

type withLock func(key string, work func()) error

func choose(ctx context.Context, name, address string) (withLock, error) {
	client := redis.NewClient(&redis.Options{Addr: address})
	switch name {
	case "Do":
		locks := leaselock.New(client)
		return func(key string, work func()) error {
			run := func(context.Context, *leaselock.Hold) error { work(); return nil }
			return locks.Do(ctx, key, run, leaselock.TTL(ttl), leaselock.Wait(leaselock.Forever))
		}, nil
	case "redsync":
		locks := redsync.New(goredis.NewPool(client))
		return func(key string, work func()) error {
			// By default it gives up after 32 tries.
			mutex := locks.NewMutex(key, redsync.WithExpiry(ttl), redsync.WithTries(math.MaxInt))
			if err := mutex.Lock(); err != nil {
				return err
			}
			work()
			_, err := mutex.Unlock()
			return err
		}, nil
	case "redislock":
		locks := redislock.New(client)
		// By default it tries once. Its own example polls every 100 ms.
		options := &redislock.Options{RetryStrategy: redislock.LinearBackoff(100 * time.Millisecond)}
		return func(key string, work func()) error {
			lock, err := locks.Obtain(ctx, key, ttl, options)
			if err != nil {
				return err
			}
			work()
			return lock.Release(ctx)
		}, nil
	case "rueidislock":
		// These are the options that its docs give for one server of Redis 7.0.5 or later.
		locks, err := rueidislock.NewLocker(rueidislock.LockerOption{
			ClientOption: rueidis.ClientOption{InitAddress: []string{address}},
			KeyMajority:  1, NoLoopTracking: true, KeyValidity: ttl,
		})
		return func(key string, work func()) error {
			// It can miss a release, and then waits for ever.
			for {
				wait, cancel := context.WithCancel(ctx)
				timer := time.AfterFunc(3*time.Second, cancel)
				_, release, err := locks.WithContext(wait, key)
				isInTime := timer.Stop()
				if err == nil {
					if isInTime {
						work()
					}
					release()
				}
				if cancel(); isInTime {
					return err
				}
			}
		}, err
	}
	return nil, fmt.Errorf("there is no lock named %s", name)
}

// round gives the four numbers of each hold.
func round(lock withLock, length time.Duration, keys []string) string {
	var tasks sync.WaitGroup
	holds, start := make([]string, len(keys)), time.Now()
	now := func() float64 { return float64(time.Since(start)) / float64(time.Microsecond) }
	for task, key := range keys {
		tasks.Add(1)
		go func() {
			defer tasks.Done()
			var words strings.Builder
			for asked := now(); asked < float64(length.Microseconds()); asked = now() {
				var entered, left float64
				err := lock(key, func() {
					entered = now()
					if len(keys) > 1 {
						runtime.Gosched()
					}
					left = now()
				})
				if err != nil {
					log.Fatal(err)
				}
				fmt.Fprintf(&words, "%d %.3f %.3f %.3f ", task, asked, entered, left)
			}
			holds[task] = words.String()
		}()
	}
	tasks.Wait()
	return strings.Join(holds, "")
}

func main() {
	lock, err := choose(context.Background(), os.Args[1], "127.0.0.1:"+os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		words := strings.Fields(lines.Text())
		length, err := time.ParseDuration(words[0] + "ms")
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(round(lock, length, words[1:]))
	}
}
