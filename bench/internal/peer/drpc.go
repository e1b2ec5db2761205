package peer

import (
	"context"
	"net"

	"storj.io/drpc"
	"storj.io/drpc/drpcconn"
	"storj.io/drpc/drpcmanager"
	"storj.io/drpc/drpcserver"
	"storj.io/drpc/drpcstream"
	"storj.io/drpc/drpcwire"
)

// drpc runs one call at a time on a connection, so each caller gets its own, as
// from drpc's pool. In its favour: an encoding that copies nothing, and large frames.

func drpcOptions() drpcmanager.Options {
	return drpcmanager.Options{
		WriterBufferSize: netBuffer, Reader: drpcwire.ReaderOptions{MaximumBufferSize: maxPayload}, Stream: drpcstream.Options{SplitSize: maxPayload},
	}
}

// rawEncoding sends a *[]byte as it is, and receives only a length.
type rawEncoding struct{}

func (rawEncoding) Marshal(m drpc.Message) ([]byte, error) { return *m.(*[]byte), nil }
func (rawEncoding) Unmarshal(p []byte, m drpc.Message) error {
	*m.(*int) = len(p)
	return nil
}

type drpcReplier struct{ reply []byte }

func (r *drpcReplier) HandleRPC(s drpc.Stream, _ string) error {
	if err := s.MsgRecv(new(int), rawEncoding{}); err != nil {
		return err
	}
	return s.MsgSend(&r.reply, rawEncoding{})
}

func serveDRPC(s Shape) (string, error) {
	listener, err := net.Listen("tcp", anyLoopbackPort)
	if err != nil {
		return "", err
	}
	server := drpcserver.NewWithOptions(&drpcReplier{payload(s.Reply)}, drpcserver.Options{Manager: drpcOptions()})
	go server.Serve(context.Background(), listener) //nolint:errcheck // the client reports a server that has failed
	return listener.Addr().String(), nil
}

func driveDRPC(addr string, l *loop) error {
	idle, request := make(chan *drpcconn.Conn, l.Depth), payload(l.Size)
	for range l.Depth {
		socket, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		conn := drpcconn.NewWithOptions(socket, drpcconn.Options{Manager: drpcOptions()})
		defer conn.Close()
		idle <- conn
	}
	return l.callers(func() (n int, err error) {
		conn := <-idle
		err = conn.Invoke(context.Background(), "/Bench/Unary", rawEncoding{}, &request, &n)
		idle <- conn
		return n, err
	})
}
