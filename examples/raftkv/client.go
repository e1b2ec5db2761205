package main

import (
	"context"
	"fmt"
	"time"

	"github.com/asyncmsgr/msgr/messenger"
)

// A client tries the nodes in turn until the leader answers. It is for one goroutine.
type client struct {
	messenger *messenger.Messenger
	addrs     []string
	current   int             // in addrs
	conn      *messenger.Conn // to current, or nil
}

// put may be applied twice, since it also retries when the outcome is unknown.
// Where clients share keys, number the requests and have the store drop repeats.
func (c *client) put(ctx context.Context, key, value string) error {
	_, err := c.ask(ctx, &messenger.Message{Type: typePut, Front: []byte(key), Middle: []byte(value)})
	return err
}

// get returns "" for a key that was never put.
func (c *client) get(ctx context.Context, key string) (string, error) {
	value, err := c.ask(ctx, &messenger.Message{Type: typeGet, Front: []byte(key)})
	return string(value), err
}

func (c *client) ask(ctx context.Context, request *messenger.Message) ([]byte, error) {
	for {
		reply, err := c.askCurrent(ctx, request)
		if err == nil {
			return reply, nil
		}
		err = fmt.Errorf("no leader answered; the last try, of %s: %w", c.addrs[c.current], err)
		if c.conn != nil {
			c.conn.Close()
		}
		c.conn, c.current = nil, (c.current+1)%len(c.addrs)
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return nil, err
		}
	}
}

func (c *client) askCurrent(ctx context.Context, request *messenger.Message) (reply []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, rpcTimeout)
	defer cancel()
	if c.conn == nil {
		if c.conn, err = c.messenger.Dial(ctx, c.addrs[c.current]); err != nil {
			return nil, err
		}
	}
	return call(ctx, c.conn, request)
}
