package leaselock_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

// The program also has the newest go-redis that we know of, and takes turns with redsync.
func TestTheReadmeRunsInAProjectOfItsOwn(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		check(t, err)
		return string(text)
	}
	snippets := ""
	for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read("README.md"), -1) {
		snippets += block[1] + "must(err)\n"
	}
	project := t.TempDir()
	source := strings.Replace(read("testdata/app/main.go.txt"), "// README", snippets, 1)
	check(t, os.WriteFile(filepath.Join(project, "main.go"), []byte(source), 0o600))
	run := func(words ...string) string {
		command := exec.Command(words[0], words[1:]...)
		command.Dir = project
		output, err := command.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %v\n%s", words, err, output)
		}
		return string(output)
	}
	here, err := os.Getwd()
	check(t, err)
	run("go", "mod", "init", "app")
	run("go", "mod", "edit", "-require", "leaselock@v0.0.0", "-replace", "leaselock="+here,
		"-require", "github.com/redis/go-redis/v9@v9.24.0", "-require", "github.com/go-redsync/redsync/v4@v4.18.1")
	run("go", "build", "-mod=mod", "-o", "app")

	node, _ := connect(t, &redis.Options{Addr: start(t, "--cluster-enabled", "yes", "--cluster-announce-ip", "127.0.0.1")})
	check(t, node.ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
	until(t, "the cluster is up", func() bool { return strings.Contains(node.ClusterInfo(t.Context()).Val(), "cluster_state:ok") })
	alone, _ := setUp(t)
	for mode, client := range map[string]*redis.Client{"cluster": node, "standalone": alone} {
		wanted := "training on [0 1 2]\nfollowing 10.0.0.7:8080\ntrue []\nleaselock: the lock is busy (legacy) and redsync is refused: true\n"
		if printed := run("./app", client.Options().Addr, mode); printed != wanted {
			t.Errorf("on %s it printed:\n%s", mode, printed)
		}
		if keys := client.Keys(t.Context(), "{*").Val(); len(keys) != 4 {
			t.Errorf("on %s it left %q", mode, keys)
		}
	}
}
