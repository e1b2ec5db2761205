// Package cephmon is a small client for the monitors of a real Ceph cluster, in
// pure Go. It keeps one connection and the monmap, fails over, renews its
// tickets, and runs commands.
package cephmon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"syscall"

	"github.com/asyncmsgr/msgr/messenger"
)

// A Client is safe for concurrent use.
type Client struct {
	messenger *messenger.Messenger
	seeds     []string
	log       *slog.Logger
	life      context.Context
	end       context.CancelFunc
	keeper    sync.WaitGroup

	mu         sync.Mutex
	monmap     Map
	subscribed *messenger.Conn // where monmaps come from
	firstMap   chan error      // capacity 1; gets the verdict on the first of them
	conn       *messenger.Conn // the last one that brought a good monmap
	trouble    error           // why the hunt for another goes on
	changed    chan struct{}   // closed and replaced by update
}

// Dial connects to the first of the monitors, each HOST:PORT, that answers.
// It gives up after three rounds, with each monitor's error.
//
// The Client makes a Messenger of options, in which Name and Security say who
// it is. A Handler there gets every message but monmaps. ctx bounds the call,
// not the life of the Client, which the caller must close.
func Dial(ctx context.Context, monitors []string, options messenger.Options) (*Client, error) {
	if len(monitors) == 0 {
		return nil, errors.New("cephmon: no monitor to dial; set mon_host")
	}
	c := &Client{seeds: slices.Clone(monitors), log: cmp.Or(options.Logger, slog.Default()), changed: make(chan struct{})}
	options.Handler, options.Policy = c.handler(options.Handler), dialLossy(options.Policy)
	var err error
	if c.messenger, err = messenger.New(options); err != nil {
		return nil, fmt.Errorf("cephmon: %w", err)
	}
	c.life, c.end = context.WithCancel(context.Background())
	conn, err := c.hunt(ctx, "", firstRounds)
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("cephmon: %w", err)
	}
	c.keeper.Go(func() { c.keep(conn) })
	return c, nil
}

// dialLossy asks for what Ceph's daemons grant a client.
func dialLossy(policy func(messenger.Peer) messenger.Policy) func(messenger.Peer) messenger.Policy {
	return func(peer messenger.Peer) (p messenger.Policy) {
		if policy != nil {
			p = policy(peer)
		}
		if peer.Dialed {
			p.Delivery = messenger.Lossy
		}
		return p
	}
}

// Close ends the Client, its Messenger, and the commands under way.
func (c *Client) Close() error {
	c.end()
	c.keeper.Wait()
	return c.messenger.Close()
}

// Messenger returns the Client's Messenger. It holds current tickets, so it can
// dial the cluster's other daemons.
func (c *Client) Messenger() *messenger.Messenger { return c.messenger }

// Map returns the newest monmap. The caller must not change its slices.
func (c *Client) Map() Map {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.monmap
}

// A Reply is the answer to a command that succeeded.
type Reply struct {
	Output []byte // what `ceph` prints on standard output
	Status string // what it prints on standard error
}

// A CommandError is a monitor's refusal of a command.
type CommandError struct {
	Errno  int // positive, as Linux numbers it
	Status string
}

func (e *CommandError) Error() string {
	text := fmt.Sprintf("cephmon: the command failed with error %d", e.Errno)
	if errno := syscall.Errno(e.Errno); errno <= syscall.ERANGE { // higher numbers differ between systems
		text += fmt.Sprintf(" (%v)", errno)
	}
	if e.Status != "" {
		text += fmt.Sprintf(": %q", e.Status)
	}
	return text
}

// Command runs a command such as {"prefix":"status","format":"json"}, with what
// `ceph -i` would read as its input.
//
// If the connection breaks first, the command is sent again on the next one,
// until ctx ends. So, as with Ceph's own clients, it may run more than once.
func (c *Client) Command(ctx context.Context, command string, input []byte) (Reply, error) {
	request := commandMessage(c.Map().FSID, command, input)
	for {
		conn, err := c.awaitConn(ctx)
		if err != nil {
			return Reply{}, fmt.Errorf("cephmon: wait for a monitor: %w", err)
		}
		ack, err := conn.Call(ctx, request)
		if errors.Is(err, messenger.ErrDraining) {
			select { // for the Conn to end, which starts the hunt for the next monitor
			case <-conn.Context().Done():
			case <-ctx.Done():
				return Reply{}, fmt.Errorf("cephmon: command to %s: %w", conn.Peer().Addr, errors.Join(context.Cause(ctx), err))
			}
		}
		if errors.Is(err, net.ErrClosed) && !errors.Is(err, messenger.ErrTooLarge) {
			continue
		}
		if err != nil {
			return Reply{}, fmt.Errorf("cephmon: command to %s: %w", conn.Peer().Addr, err)
		}
		reply, err := decodeReply(ack)
		ack.Release()
		return reply, err
	}
}

func (c *Client) awaitConn(ctx context.Context) (*messenger.Conn, error) {
	for {
		c.mu.Lock()
		conn, trouble, changed := c.conn, c.trouble, c.changed
		c.mu.Unlock()
		if conn.Err() == nil {
			return conn, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, errors.Join(context.Cause(ctx), trouble)
		case <-c.life.Done():
			return nil, net.ErrClosed
		}
	}
}

// update runs change under c.mu, and wakes awaitConn.
func (c *Client) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	close(c.changed)
	c.changed = make(chan struct{})
}
