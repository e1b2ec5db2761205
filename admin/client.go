package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
)

// A Client sends commands to the admin socket of a msgr service or a Ceph daemon. Each
// request uses a new connection, so a Client needs no closing and is safe for
// concurrent use. Calls block until the reply arrives or ctx ends. If the command
// itself fails, the error is an [*Error].
type Client struct {
	Path string // the socket's file name
}

// Call runs the command with the given prefix, such as "perf dump", and decodes its
// JSON reply into result. args maps argument names to values. Both args and result may
// be nil.
func (c Client) Call(ctx context.Context, prefix string, args map[string]any, result any) error {
	body, err := c.send(ctx, prefix, args, Compact)
	if err != nil || result == nil {
		return err
	}
	if err := json.Unmarshal(body, result); err != nil {
		return fmt.Errorf("admin: %s: decode the reply to %q: %w", c.Path, prefix, err)
	}
	return nil
}

// Commands returns the commands that the server offers. Their Run fields are nil.
func (c Client) Commands(ctx context.Context) ([]Command, error) {
	body, err := c.send(ctx, describePrefix, nil, Compact)
	if err != nil {
		return nil, err
	}
	commands, err := parseDescriptions(body)
	if err != nil {
		return nil, fmt.Errorf("admin: %s: decode the list of commands: %w", c.Path, err)
	}
	return commands, nil
}

// Run runs a command given as command-line words, as they would be typed after "ceph
// daemon PATH", and returns the raw reply. It first fetches the server's list of
// commands in order to parse the words.
func (c Client) Run(ctx context.Context, format Format, words ...string) ([]byte, error) {
	commands, err := c.Commands(ctx)
	if err != nil {
		return nil, err
	}
	command, rest, err := match(commands, words)
	if err != nil {
		return nil, err
	}
	args, err := argsFromWords(command, rest)
	if err != nil {
		return nil, &Error{syscall.EINVAL, usageError(command, err).Error()}
	}
	return c.send(ctx, command.Prefix, args.values, format)
}

// match finds the command with the longest prefix that words begin with.
func match(commands []Command, words []string) (best Command, rest []string, err error) {
	if len(words) > 0 { // the prefix may have been typed in quotes
		words = append(strings.Fields(words[0]), words[1:]...)
	}
	longest := 0
	for _, c := range commands {
		prefix := strings.Fields(c.Prefix)
		if n := len(prefix); n > longest && n <= len(words) && slices.Equal(prefix, words[:n]) {
			best, longest = c, n
		}
	}
	if longest == 0 {
		return best, nil, unknownCommand(strings.Join(words, " "), commands)
	}
	return best, words[longest:], nil
}

func (c Client) send(ctx context.Context, prefix string, args map[string]any, format Format) ([]byte, error) {
	req := object{{"prefix", prefix}, {"format", format}}
	for name, value := range args {
		req.add(name, value)
	}
	text, err := json.Marshal(req)
	if err != nil {
		return nil, fmt.Errorf("admin: encode the arguments of %q: %w", prefix, err)
	}
	body, err := c.exchange(ctx, append(text, 0))
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("no answer to %q: %w", prefix, context.Cause(ctx))
	}
	if err != nil {
		return nil, fmt.Errorf("admin: %s: %w", c.Path, err)
	}
	if err := decodeError(body); err != nil {
		return nil, err
	}
	return body, nil
}

func (c Client) exchange(ctx context.Context, request []byte) ([]byte, error) {
	address, err := socketAddress(c.Path)
	if err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", address)
	if err != nil {
		return nil, explainDial(address, err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if _, err := conn.Write(request); err != nil {
		return nil, err
	}
	return readReply(conn)
}

func explainDial(path string, err error) error {
	errno, _ := errors.AsType[syscall.Errno](err)
	if info, err := os.Stat(path); err == nil && info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("this is not a socket: %w", errno)
	}
	switch errno {
	case syscall.ENOENT:
		return fmt.Errorf("%w; is the service running, with admin_socket set to this path?", errno)
	case syscall.ECONNREFUSED:
		return fmt.Errorf("%w; the process that made this socket has ended", errno)
	case syscall.EACCES:
		return fmt.Errorf("%w; run as the service's user, or have it set the socket's mode and group", errno)
	}
	return err
}
