// Package cephmon is a small, pure Go client for the monitors of a Ceph cluster.
//
// A [Client] keeps a connection to one monitor and subscribes to the monmap, the list of
// all monitors. When the connection ends, it tries the others in turn. It also renews its
// cephx tickets in the background, so that its Messenger can dial the cluster's other
// daemons. [Client.Command] runs the commands of the ceph tool.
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

// A Client is a connection to a cluster's monitors that fails over between them. It is
// safe for concurrent use.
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
	firstMap   chan error      // capacity 1; receives the outcome of decoding the first monmap
	conn       *messenger.Conn // the last one that brought a good monmap
	trouble    error           // why no monitor is connected
	changed    chan struct{}   // closed and replaced by update
}

// Dial tries the monitors, each given as HOST:PORT, in turn, and returns once one has sent
// the monmap. After three rounds it gives up, and returns each monitor's error. ctx bounds
// only this call. The caller must close the Client.
//
// The Client creates its Messenger from options, whose Name and Security are the
// credentials to log in with. options.Handler, if set, receives every message except
// monmaps. Conns that the Messenger dials are always lossy.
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

// Close closes the Client and its Messenger. Commands in progress fail.
func (c *Client) Close() error {
	c.end()
	c.keeper.Wait()
	return c.messenger.Close()
}

// Messenger returns the Client's Messenger, which holds current tickets and so can dial
// the cluster's other daemons. The Client closes it.
func (c *Client) Messenger() *messenger.Messenger { return c.messenger }

// Map returns the latest monmap received, without blocking. The caller must not modify its slices.
func (c *Client) Map() Map {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.monmap
}

// A Reply is the answer to a command that succeeded.
type Reply struct {
	Output []byte // what the ceph tool prints on standard output
	Status string // what it prints on standard error
}

// A CommandError reports that a monitor rejected a command, or that the command failed.
type CommandError struct {
	Errno  int // a positive Linux errno, on every platform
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

// Command runs a monitor command, and waits for the reply. command is JSON, such as
// {"prefix":"status","format":"json"}. input is the data that "ceph -i" would read, and
// may be nil. If the monitor reports a failure, the error is a [*CommandError].
//
// If the connection breaks before the reply, Command waits for a new one and sends the
// command again, until ctx ends. As with Ceph's own clients, a command may therefore run
// more than once.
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
