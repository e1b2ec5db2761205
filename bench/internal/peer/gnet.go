package peer

import (
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/panjf2000/gnet/v2"
	"github.com/panjf2000/gnet/v2/pkg/logging"

	"github.com/asyncmsgr/msgr/internal/bench/load"
)

// gnet has one event loop, large reads, and one write for each read. Its two ends
// only count bytes, with no frames and no checksum, so it shows a ceiling.

func gnetOptions() []gnet.Option {
	const buffer = 256 << 10
	return []gnet.Option{
		gnet.WithReadBufferCap(buffer), gnet.WithWriteBufferCap(buffer), gnet.WithTCPNoDelay(gnet.TCPNoDelay),
		gnet.WithLogger(silent{}),
	}
}

// silent keeps gnet's log out of the results.
type silent struct{ logging.Logger }

func (silent) Debugf(string, ...any) {}
func (silent) Infof(string, ...any)  {}

// A counter answers every so many bytes with one outgoing message.
type counter struct {
	gnet.BuiltinEventEngine
	incoming, outgoing int
	messages           []byte // a whole window of outgoing ones
	partial            int
	arrived            func(messages int) (more bool)
	booted             chan gnet.Engine
}

func newCounter(incoming, outgoing, depth int) *counter {
	return &counter{incoming: incoming, outgoing: outgoing, messages: payload(outgoing * depth), booted: make(chan gnet.Engine, 1)}
}

func (h *counter) OnBoot(e gnet.Engine) gnet.Action {
	h.booted <- e
	return gnet.None
}

func (h *counter) OnTraffic(c gnet.Conn) gnet.Action {
	n, _ := c.Discard(-1) // they are buffered
	whole := (h.partial + n) / h.incoming
	if h.partial = (h.partial + n) % h.incoming; whole == 0 {
		return gnet.None
	}
	if h.arrived != nil && !h.arrived(whole) {
		return gnet.Close
	}
	if _, err := c.Write(h.messages[:whole*h.outgoing]); err != nil {
		return gnet.Close
	}
	return gnet.None
}

func serveGnet(s Shape) (string, error) {
	free, err := net.Listen("tcp", anyLoopbackPort) // gnet does not say which port it got
	if err != nil {
		return "", err
	}
	addr := free.Addr().String()
	free.Close()
	h, failed := newCounter(s.Size, s.Reply, s.Depth), make(chan error, 1)
	go func() { failed <- gnet.Run(h, "tcp://"+addr, gnetOptions()...) }()
	select {
	case <-h.booted:
		return addr, nil
	case err := <-failed:
		return "", err
	}
}

type gnetClient struct {
	*counter
	open   func()
	closed chan error
}

func (h gnetClient) OnOpen(gnet.Conn) ([]byte, gnet.Action) {
	h.open()
	return h.messages, gnet.None
}

func (h gnetClient) OnClose(_ gnet.Conn, err error) gnet.Action {
	h.closed <- err
	return gnet.None
}

func driveGnet(addr string, l *loop) error {
	recorder, sent, replies := load.Recorder{To: l.latencies}, make([]time.Duration, l.Depth), 0
	h := gnetClient{counter: newCounter(l.Reply, l.Size, l.Depth), closed: make(chan error, 1)}
	h.open = func() {
		for i := range sent {
			sent[i] = l.now()
		}
	}
	h.arrived = func(n int) bool {
		now := l.now()
		for range n {
			if slot := replies % l.Depth; now >= l.start && now < l.end {
				recorder.Record(now - sent[slot])
			}
			sent[replies%l.Depth], replies = now, replies+1
		}
		if now >= l.start && now < l.end {
			l.ops.Add(int64(n))
		}
		return now < l.end
	}
	client, err := gnet.NewClient(h, gnetOptions()...)
	if err != nil {
		return err
	}
	if err = client.Start(); err != nil {
		return err
	}
	if _, err = client.Dial("tcp", addr); err == nil {
		if cause := <-h.closed; l.now() < l.end {
			err = fmt.Errorf("the connection ended early: %w", cause)
		}
		recorder.Flush()
	}
	return errors.Join(err, client.Stop())
}
