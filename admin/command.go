package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"syscall"
)

// A Func implements a command. Its result is sent to the client as JSON; see [Error]
// for how errors are sent. It may be called concurrently.
//
// ctx ends after one minute, or when the Server is closed, and the Func must then
// return promptly. A panic is logged and reported to the client.
type Func func(ctx context.Context, args Args) (any, error)

// A Command is a request that a [Server] can answer.
type Command struct {
	Prefix string // the command's name: one or more words, such as "config get"
	Help   string // a one-line description; if empty, "help" omits the command
	Args   []Arg  // in positional order
	Run    Func
}

// Snapshot returns a [Func] that ignores its arguments and replies with the result of
// dump. dump must be safe for concurrent use, and return data that is not modified
// afterwards.
func Snapshot[T any](dump func() T) Func {
	return func(context.Context, Args) (any, error) { return dump(), nil }
}

var validWord = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)

func (c Command) check() error {
	for word := range strings.SplitSeq(c.Prefix, " ") {
		if !validWord.MatchString(word) {
			return errors.New("a prefix is words of letters, digits, '_', '.' and '-', with single spaces between")
		}
	}
	if c.Run == nil {
		return errors.New("it has no Run function")
	}
	taken := map[string]bool{"prefix": true, "format": true}
	for _, a := range c.Args {
		if taken[a.Name] {
			return fmt.Errorf("the argument name %q is taken", a.Name)
		}
		taken[a.Name] = true
		if err := a.check(); err != nil {
			return fmt.Errorf("argument %q: %w", a.Name, err)
		}
	}
	return nil
}

// usage returns the command as it is typed.
func (c Command) usage() string {
	words := []string{c.Prefix}
	for _, a := range c.Args {
		words = append(words, a.usage())
	}
	return strings.Join(words, " ")
}

// runsPerCommand keeps a command that is stuck from piling up goroutines.
// Further requests for it wait their turn.
const runsPerCommand = 16

type entry struct {
	Command
	running chan struct{} // one token for each call of Run
}

// A table is filled before the first request, and never changes.
type table struct {
	entries map[string]entry
}

func (t *table) fill(commands []Command) error {
	t.entries = make(map[string]entry)
	for _, c := range commands {
		if err := c.check(); err != nil {
			return fmt.Errorf("admin: command %q: %w", c.Prefix, err)
		}
		if _, taken := t.entries[c.Prefix]; taken {
			return fmt.Errorf("admin: command %q: there is one already", c.Prefix)
		}
		c.Args = slices.Clone(c.Args)
		t.entries[c.Prefix] = entry{c, make(chan struct{}, runsPerCommand)}
	}
	return nil
}

func (t *table) find(prefix string) (entry, error) {
	e, ok := t.entries[prefix]
	if !ok {
		return e, unknownCommand(prefix, t.sorted())
	}
	return e, nil
}

func (t *table) sorted() []Command {
	var commands []Command
	for _, prefix := range slices.Sorted(maps.Keys(t.entries)) {
		commands = append(commands, t.entries[prefix].Command)
	}
	return commands
}

// unknownCommand lists the commands that begin as typed does.
func unknownCommand(typed string, commands []Command) error {
	first, _, _ := strings.Cut(strings.ToLower(typed), " ")
	var near []string
	for _, c := range commands {
		if c.Help != "" && first != "" && strings.HasPrefix(c.Prefix, first[:min(len(first), 3)]) {
			near = append(near, c.usage())
		}
	}
	if len(near) == 0 {
		return errorf(syscall.EINVAL, `unknown command %.80q; "help" lists them all`, typed)
	}
	return errorf(syscall.EINVAL, "unknown command %.80q; the nearest are:\n  %s", typed, strings.Join(near, "\n  "))
}
