package admin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

func TestRequestsAsClientsSendThem(t *testing.T) {
	_, path := listen(t, Options{Commands: []Command{echo()}})
	const plain = `["x","",0,0,null,false]` + "\n"
	for name, tt := range map[string]struct{ request, want string }{
		"ended by NUL":        {`{"prefix":"echo back","text":"x","format":"json"}` + "\x00", plain},
		"ended by CRLF":       {` {"prefix":"echo  back", "text": "x", "format":"json"}` + "\r\n", plain},
		"unknown key, null":   {`{"prefix":"echo back","text":"x","n":null,"target":[1],"format":"json"}` + "\n\x00", plain},
		"text stays text":     {`{"prefix":"echo back","text":"<\"\u001b>","format":"json"}` + "\n", `["<\"\u001b>","",0,0,null,false]` + "\n"},
		"values in quotes":    {`{"prefix":"echo back","text":7,"n":"-9007199254740993","rest":"a","dry_run":"True","format":"json"}` + "\n", `["7","",-9007199254740993,0,["a"],true]` + "\n"},
		"pretty by default":   {`{"prefix":"perf reset","var":"all"}` + "\n", "{\n    \"success\": \"perf reset all\"\n}\n"},
		"collectd's greeting": {`{ "prefix": "0" }` + "\n", "2"},
		"a number":            {"\x00\x00\x00\x01", "{}\n"},
	} {
		if got := ask(t, path, tt.request); got != tt.want {
			t.Errorf("%s: got %q, want %q", name, got, tt.want)
		}
	}
}

func TestBadRequestsAreExplained(t *testing.T) {
	_, path := listen(t, Options{Commands: []Command{echo()}})
	for request, want := range map[string]string{
		"perf dump":                           `"perf dump" is not a JSON object`,
		"":                                    "not a JSON object",
		`{"prefix":`:                          "not valid JSON",
		`{"a":` + strings.Repeat("[", 1e5):    "not valid JSON",
		`{"prefix":5}`:                        `no "prefix" string`,
		`{"prefix":"perf dmup"}`:              "perf dump [LOGGER] [COUNTER]",
		`{"prefix":"zzz"}`:                    `"help" lists them`,
		`{"prefix":"help","format":"xml"}`:    `"xml" is not supported`,
		`{"prefix":"echo back"}`:              "text is missing; usage: echo back TEXT [rx|tx] [N] [RATIO] [REST...] [--dry_run]",
		`{"prefix":"echo back","text":["a"]}`: "single value",
		`{"prefix":"echo back","text":"","side":"up"}`:   "one of rx, tx",
		`{"prefix":"echo back","text":"","n":1.5}`:       "whole number",
		`{"prefix":"echo back","text":"","ratio":"NaN"}`: "must be a number",
	} {
		if got := ask(t, path, request+"\n"); !strings.HasPrefix(got, "ERROR: (22) Invalid argument\n") || !strings.Contains(got, want) {
			t.Errorf("%.50s: got %q, want error 22 with %q", request, got, want)
		}
	}
}

func TestRequestsUpToOneMiB(t *testing.T) {
	_, path := listen(t, Options{Commands: []Command{echo()}})
	ofSize := func(n int) string {
		const head, tail = `{"prefix":"echo back","text":"`, `"}`
		return head + strings.Repeat("x", n-len(head+tail)) + tail + "\n"
	}
	if got := ask(t, path, ofSize(1<<20)); len(got) < 1<<20-50 {
		t.Errorf("at the limit: got %.100q, want the text back", got)
	}
	for _, n := range []int{1<<20 + 1, 8 << 20} {
		if got := ask(t, path, ofSize(n)); !strings.Contains(got, "longer than the limit of 1048576") {
			t.Errorf("%d bytes: got %.100q, want the limit named", n, got)
		}
	}
}

func TestFailuresReachTheClient(t *testing.T) {
	for prefix, tt := range map[string]struct {
		run    func() (any, error)
		errno  syscall.Errno
		detail string
	}{
		"plain":   {func() (any, error) { return nil, errors.New("two\nlines") }, syscall.EINVAL, "two\nlines"},
		"chosen":  {func() (any, error) { return nil, &Error{syscall.EPERM, "fixed"} }, syscall.EPERM, "fixed"},
		"wrapped": {func() (any, error) { return nil, fmt.Errorf("open: %w", syscall.ENOENT) }, syscall.ENOENT, "open"},
		"nan":     {func() (any, error) { return math.NaN(), nil }, syscall.EIO, "JSON"},
		"panic":   {func() (any, error) { panic("boom") }, syscall.EIO, "boom"},
	} {
		_, path := listen(t, Options{Commands: []Command{{Prefix: prefix, Run: func(context.Context, Args) (any, error) { return tt.run() }}}})
		err := Client{path}.Call(t.Context(), prefix, nil, nil)
		if e, ok := errors.AsType[*Error](err); !ok || e.Errno != tt.errno || !strings.Contains(e.Detail, tt.detail) {
			t.Errorf("%s: got %#v, want error %d with %q", prefix, err, tt.errno, tt.detail)
		}
	}
}

func TestBadCommandsAreRefused(t *testing.T) {
	f := echo().Run
	for want, c := range map[string]Command{
		"one already":       {Prefix: "help", Run: f},
		"single spaces":     {Prefix: "a  b", Run: f},
		"no Run":            {Prefix: "a"},
		`"format" is taken`: {Prefix: "a", Run: f, Args: []Arg{{Name: "format"}}},
		"a name is":         {Prefix: "a", Run: f, Args: []Arg{{Name: "x-y"}}},
		"only a String":     {Prefix: "a", Run: f, Args: []Arg{{Name: "x", Type: Int, Repeated: true}}},
		"cannot contain":    {Prefix: "a", Run: f, Args: []Arg{{Name: "x", Choices: []string{"a|b"}}}},
	} {
		_, err := Listen(socketPath(t), Options{Commands: []Command{c}})
		wantError(t, err, want)
	}
}

func TestHelpLeavesOutHiddenCommands(t *testing.T) {
	_, path := listen(t, Options{})
	if got := run(t, path, "help"); strings.Contains(got, `"0"`) || !strings.Contains(got, "perf dump") {
		t.Errorf("help is %s; want perf dump, and no hidden command", got)
	}
}

func stuck(running *atomic.Int32) Command {
	return Command{Prefix: "stuck", Run: func(ctx context.Context, _ Args) (any, error) {
		running.Add(1)
		defer running.Add(-1)
		<-ctx.Done()
		return nil, ctx.Err()
	}}
}

func TestNoClientBlocksAnother(t *testing.T) {
	var running atomic.Int32
	big := Command{Prefix: "big", Run: Snapshot(func() string { return strings.Repeat("x", 4<<20) })}
	s, path := listen(t, Options{Commands: []Command{stuck(&running), big}})
	oldest := dial(t, path)
	for range maxClients {
		dial(t, path)
	}
	if got, err := io.ReadAll(oldest); err != nil || len(got) > 0 {
		t.Errorf("the oldest silent client got %q and %v, want to be dropped", got, err)
	}
	must(io.WriteString(dial(t, path), `{"prefix":"big"}`+"\n")) // and never reads
	for range 2 * runsPerCommand {
		must(io.WriteString(dial(t, path), `{"prefix":"stuck"}`+"\n"))
	}
	testenv.Eventually(t, "the stuck command to fill its slots", func() bool { return running.Load() == runsPerCommand })

	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() {
			var reply struct{ Release string }
			if err := (Client{path}).Call(t.Context(), "version", nil, &reply); err != nil || reply.Release != "msgr" {
				t.Errorf("version: got %+v and %v", reply, err)
			}
		})
	}
	wg.Wait()
	check(s.Close())
	if n := running.Load(); n != 0 {
		t.Errorf("%d commands outlived Close", n)
	}
}

func TestEveryWaitHasADeadline(t *testing.T) {
	for name, tt := range map[string]struct {
		request, reply string
		took           time.Duration
	}{
		"unfinished request": {`{"prefix":"help"}`, "end it with a newline", ioTimeout},
		"reply not taken":    {`{"prefix":"help"}` + "\n", "", ioTimeout},
		"stuck command":      {`{"prefix":"stuck"}` + "\n", "deadline exceeded", commandTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := must(newServer(Options{Commands: []Command{stuck(new(atomic.Int32))}}))
			client, server := net.Pipe()
			go func() {
				must(io.WriteString(client, tt.request))
				if tt.reply != "" {
					wantError(t, decodeError(must(readReply(client))), tt.reply)
				}
			}()
			start := time.Now()
			s.serve(t.Context(), server)
			if got := time.Since(start); got != tt.took {
				t.Errorf("%s: took %v, want %v", name, got, tt.took)
			}
			synctest.Wait()
		})
	}
}

func FuzzRequest(f *testing.F) {
	f.Add(`{"prefix":"echo back","text":"x","side":"rx","n":1,"ratio":2.5,"rest":["a", 1],"dry_run":true}`)
	f.Add(`{"prefix":"perf reset","var":"all","format":"json"}` + "\n")
	f.Add("\x00\x00\x00\x02")
	s := must(newServer(Options{Commands: []Command{echo()}}))
	f.Fuzz(func(t *testing.T, text string) {
		req, err := readRequest(strings.NewReader(text))
		if err == nil {
			_, err = s.answer(t.Context(), req)
		}
		if err != nil && (errors.Is(err, syscall.EIO) || decodeError(encodeError(err)) == nil) {
			t.Errorf("%v is the server's fault, or does not read as a failure", err)
		}
	})
}
