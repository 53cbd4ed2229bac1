package leaselock_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"leaselock"
)

// Every test closes its Locks and its client, after which no goroutine may be left.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func until(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for start := time.Now(); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatal("this never came true: " + what)
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func freePort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

// start gives the address of a real server on loopback, which ends with the test.
func start(t *testing.T, settings ...string) string {
	if os.Getenv("REDIS_LOCK_MODULE") == "" {
		t.Fatal("run these tests through clients/go/test")
	}
	port := freePort(t)
	own := []string{"--bind", "127.0.0.1", "--port", port, "--cluster-port", freePort(t), "--save", ""}
	server := exec.Command(os.Getenv("REDIS_SERVER"), append(append(own, settings...), "--loadmodule", os.Getenv("REDIS_LOCK_MODULE"))...)
	server.Dir = t.TempDir()
	check(t, server.Start())
	t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	address := "127.0.0.1:" + port
	until(t, "the server listens", func() bool {
		connection, err := net.Dial("tcp", address)
		return err == nil && connection.Close() == nil
	})
	return address
}

func connect(t *testing.T, options *redis.Options) (*redis.Client, *leaselock.Locks) {
	client := redis.NewClient(options)
	locks := leaselock.New(client)
	t.Cleanup(func() { check(t, client.Close()) })
	t.Cleanup(func() { check(t, locks.Close(context.Background())) })
	return client, locks
}

func setUp(t *testing.T) (*redis.Client, *leaselock.Locks) {
	return connect(t, &redis.Options{Addr: start(t)})
}

func number(t *testing.T, client *redis.Client, section, name string) (value int) {
	_, err := fmt.Sscan(client.InfoMap(t.Context(), section).Item(section, name), &value)
	check(t, err)
	return value
}
