package admin

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

// typedCommands maps what is typed to echo's answer.
func typedCommands() map[string]string {
	return map[string]string{
		"echo back x tx 5 0.5 a b":             `["x","tx",5,0.5,["a","b"],false]`,
		"echo back x 5":                        `["x","",5,0,null,false]`,
		"echo back x --dry-run --side=rx":      `["x","rx",0,0,null,true]`,
		"echo back x --ratio 7 --dry_run=true": `["x","",0,7,null,true]`,
	}
}

func TestTypedWords(t *testing.T) {
	_, path := listen(t, Options{Commands: []Command{echo()}})
	for words, want := range typedCommands() {
		if got := run(t, path, words); got != want {
			t.Errorf("%s: got %s, want %s", words, got, want)
		}
	}
	for words, want := range map[string]string{
		"echo back":           "text is missing",
		"echo back x --n":     "--n needs a value",
		"echo back x --n=a":   "whole number",
		"echo back x --force": `unknown flag "--force"`,
		"perf dump a b c":     `"c" is one word too many`,
		"PERF":                "perf reset VAR",
		"":                    "unknown command",
	} {
		_, err := Client{path}.Run(t.Context(), Compact, strings.Fields(words)...)
		wantError(t, err, want)
	}
}

func TestStockCephReadsWordsTheSameWay(t *testing.T) {
	testenv.Need(t, "ceph")
	_, path := listen(t, Options{Commands: []Command{echo()}})
	for words, want := range typedCommands() {
		out, err := exec.Command("ceph", append([]string{"--format=json", "daemon", path}, strings.Fields(words)...)...).CombinedOutput()
		if got := string(bytes.TrimSpace(out)); got != want {
			t.Errorf("%s: got %s and %v, want %s", words, got, err, want)
		}
	}
}

func TestClientSaysWhyThereIsNoAnswer(t *testing.T) {
	path := socketPath(t)
	call := func(ctx context.Context) error { return Client{path}.Call(ctx, "help", nil, nil) }
	wantError(t, call(t.Context()), "is the service running")
	check(os.WriteFile(path, nil, 0o600))
	wantError(t, call(t.Context()), "not a socket")
	check(os.Remove(path))
	leaveStale(path)
	wantError(t, call(t.Context()), "has ended")
	check(os.Remove(path))

	frozen := must(net.Listen("unix", path))
	defer frozen.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if err := call(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a frozen server: got %v, want the deadline", err)
	}
}

func TestBadRepliesAreExplained(t *testing.T) {
	for reply, want := range map[string]string{
		"":                   "no reply",
		"HTTP/1.1 400":       "is this an admin socket",
		"\x3f\x00\x00\x00{}": "stopped after 2 of",
	} {
		_, err := readReply(strings.NewReader(reply))
		wantError(t, err, want)
	}
}

func FuzzReply(f *testing.F) {
	for _, body := range [][]byte{must(encodeResult(describe([]Command{echo()}), Compact)), encodeError(os.ErrInvalid)} {
		var reply bytes.Buffer
		check(writeReply(&reply, body))
		f.Add(reply.Bytes(), "echo back x 1 --dry-run")
	}
	f.Fuzz(func(t *testing.T, reply []byte, words string) {
		body, err := readReply(bytes.NewReader(reply))
		if len(body) > len(reply) {
			t.Fatalf("read %d bytes out of %d", len(body), len(reply))
		}
		if err != nil || decodeError(body) != nil {
			return
		}
		commands, _ := parseDescriptions(body)
		if c, rest, err := match(commands, strings.Fields(words)); err == nil {
			if args, err := argsFromWords(c, rest); err == nil && args.checkComplete(c) != nil {
				t.Errorf("%q was accepted without a required argument", words)
			}
		}
	})
}
