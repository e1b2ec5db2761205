package admin

import (
	"context"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// socketPath is shorter than a path under t.TempDir, which has the test's name in it.
func socketPath(t *testing.T) string {
	dir := must(os.MkdirTemp("", "asok")) //nolint:usetesting // see above
	t.Cleanup(func() { os.RemoveAll(dir) })
	return filepath.Join(dir, "a.asok")
}

// echo has an argument of every type, and answers with what it got.
func echo() Command {
	return Command{
		Prefix: "echo back",
		Help:   "show the arguments",
		Args: []Arg{
			{Name: "text"},
			{Name: "side", Choices: []string{"rx", "tx"}, Optional: true},
			{Name: "n", Type: Int, Optional: true},
			{Name: "ratio", Type: Float, Optional: true},
			{Name: "rest", Repeated: true, Optional: true},
			{Name: "dry_run", Type: Bool, Optional: true},
		},
		Run: func(_ context.Context, a Args) (any, error) {
			return []any{a.String("text"), a.String("side"), a.Int("n"), a.Float("ratio"), a.Strings("rest"), a.Bool("dry_run")}, nil
		},
	}
}

func listen(t *testing.T, o Options) (*Server, string) {
	path := socketPath(t)
	o.Logger = slog.New(slog.DiscardHandler)
	s := must(Listen(path, o))
	t.Cleanup(func() { check(s.Close()) })
	return s, path
}

func dial(t *testing.T, path string) net.Conn {
	var conn net.Conn
	testenv.Eventually(t, "room in the backlog", func() bool {
		conn, _ = net.Dial("unix", path)
		return conn != nil
	})
	t.Cleanup(func() { conn.Close() })
	check(conn.SetDeadline(time.Now().Add(testenv.Patience)))
	return conn
}

// ask sends bytes as they are, and returns the reply's body.
func ask(t *testing.T, path, request string) string {
	t.Helper()
	conn := dial(t, path)
	defer conn.Close()
	must(io.WriteString(conn, request))
	body := must(readReply(conn))
	if rest, err := io.ReadAll(conn); len(rest) > 0 || err != nil {
		t.Errorf("after the reply came %q and %v, want the end of the stream", rest, err)
	}
	return string(body)
}

func run(t *testing.T, path, words string) string {
	t.Helper()
	body, err := Client{path}.Run(t.Context(), Compact, strings.Fields(words)...)
	if err != nil {
		t.Fatalf("%s: %v", words, err)
	}
	return strings.TrimSpace(string(body))
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}
