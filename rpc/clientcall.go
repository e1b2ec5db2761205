package rpc

import (
	"context"
	"errors"
	"net"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/msgr/internal/callcount"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/rpc/internal/envelope"
)

// mostAttempts bounds the connections that may turn a call away before it fails.
const mostAttempts = 16

var errClientClosed = status.Error(codes.Canceled, "rpc: the client is closed")

// A clientCall is what unary calls and streams have in common at a Client.
type clientCall struct {
	settings
	client   *Client
	ctx      context.Context
	method   string
	options  []grpc.CallOption
	outgoing metadata.MD
	counters *callcount.Method
	began    time.Duration // since the Client's epoch
	observed bool          // the stats handlers were told of its beginning

	cc *clientConn // of the latest attempt
}

// begin prepares the call. end must follow, whatever it returns.
func (c *clientCall) begin(desc *grpc.StreamDesc) error {
	c.counters, c.began = c.client.counters.OfAny(c.method), time.Since(c.client.epoch)
	c.counters.Begin()
	if err := c.readOptions(c.options, c.client.wire.proto); err != nil {
		return err
	}
	if c.recvBulk != nil && desc.ServerStreams {
		return status.Error(codes.Internal, "rpc: RecvBulk is for a call with one reply; on this stream, use TakeBulk after each Recv")
	} else if c.recvBulk != nil {
		*c.recvBulk = nil
	}
	if o := &c.client.observers; o.any() {
		c.ctx, c.observed = o.tag(c.ctx, c.method, !c.waitForReady), true
		o.tell(c.ctx, &stats.Begin{
			Client: true, BeginTime: c.client.epoch.Add(c.began), FailFast: !c.waitForReady, IsClientStream: desc.ClientStreams, IsServerStream: desc.ServerStreams,
		})
	}
	if c.outgoing, _ = metadata.FromOutgoingContext(c.ctx); c.credentials != nil {
		if err := c.addCredentials(); err != nil {
			return err
		}
	}
	return checkMetadata(c.outgoing)
}

func (c *clientCall) addCredentials() error {
	level := c.client.level
	if c.credentials.RequireTransportSecurity() && level != credentials.PrivacyAndIntegrity {
		return status.Error(codes.Unauthenticated,
			"rpc: these credentials need a secure connection; give Messenger.Security a keyring, and allow only cephx in secure mode")
	}
	info := credentials.RequestInfo{Method: c.method, AuthInfo: AuthInfo{CommonAuthInfo: credentials.CommonAuthInfo{SecurityLevel: level}}}
	service := c.method[:max(strings.LastIndex(c.method, "/"), 0)]
	pairs, err := c.credentials.GetRequestMetadata(credentials.NewContextWithRequestInfo(c.ctx, info), "https://"+c.client.host+service)
	if _, isStatus := status.FromError(err); !isStatus {
		return status.Errorf(codes.Internal, "rpc: per-RPC credentials failed: %v", err)
	}
	c.outgoing = metadata.Join(metadata.New(pairs), c.outgoing)
	return err
}

// attempt picks a connection, stores it in c.cc, and fills f with the envelope that opens the call.
func (c *clientCall) attempt(f *frame) error {
	if err := contextStatus(c.ctx); err != nil {
		return err
	}
	cc, err := c.pick()
	if err != nil {
		return err
	}
	if deadline, ok := c.ctx.Deadline(); ok {
		if f.Timeout = time.Until(deadline); f.Timeout <= 0 {
			cc.release()
			return status.FromContextError(context.DeadlineExceeded).Err()
		}
	}
	c.cc, f.Call, f.Flags = cc, cc.lastCall.Add(1), envelope.Open
	f.Method, f.Metadata, f.Codec, f.Compressor = c.method, c.outgoing, c.codecName, compressorName(c.codec)
	if o := &c.client.observers; o.any() {
		o.tell(c.ctx, &stats.OutHeader{
			Client: true, FullMethod: c.method, Header: c.outgoing.Copy(), Compression: f.Compressor, Authority: c.client.host,
			RemoteAddr: cc.peer.Addr, LocalAddr: cc.peer.LocalAddr,
		})
	}
	return nil
}

func (c *clientCall) pick() (*clientConn, error) {
	pool := c.client.pool
	if cc, ok := pool.TryPick(); ok {
		return cc, nil
	}
	cc, err := pool.Pick(c.ctx, c.waitForReady)
	switch {
	case err == nil:
		c.client.observers.tell(c.ctx, &stats.DelayedPickComplete{})
		return cc, nil
	case c.client.life.Err() != nil:
		return nil, errClientClosed
	case c.ctx.Err() != nil:
		return nil, status.Errorf(status.Code(contextStatus(c.ctx)), "%v while waiting for a connection: %v", c.ctx.Err(), err)
	}
	return nil, status.Errorf(codes.Unavailable, "rpc: no server is connected: %v", err)
}

// turnedAway reports whether err means that c.cc takes no more calls and this one was not
// sent, so that it can be retried elsewhere. If so, it retires the connection.
func (c *clientCall) turnedAway(err error) bool {
	if !errors.Is(err, messenger.ErrNotSent) || !errors.Is(err, net.ErrClosed) {
		return false
	}
	c.cc.Retire()
	return true
}

// failure makes a status of the messenger's error.
func (c *clientCall) failure(err error) error {
	if c.client.life.Err() != nil {
		return errClientClosed
	}
	return sendStatus(c.ctx, err)
}

// observeHeader and observeTrailer report e's header and trailer to the stats handlers.
func (c *clientCall) observeHeader(e *envelope.Envelope) {
	if o := &c.client.observers; o.any() && e.Flags.Has(envelope.Header) {
		o.tell(c.ctx, &stats.InHeader{Client: true, Header: e.Metadata.Copy(), Compression: compressorName(c.codec)})
	}
}

func (c *clientCall) observeTrailer(e *envelope.Envelope) {
	if o := &c.client.observers; o.any() {
		o.tell(c.ctx, &stats.InTrailer{Client: true, Trailer: e.Trailer.Copy()})
	}
}

// An ending is the header and trailer that the server has sent.
type ending struct {
	header, trailer metadata.MD
	hasHeader       bool
}

// copyHeader returns nil only if there was no header.
func (e *ending) copyHeader() metadata.MD {
	if !e.hasHeader {
		return nil
	}
	return e.header.Copy()
}

// end reports the call's outcome to the counters, the stats handlers and the call options.
func (c *clientCall) end(e *ending, err error) {
	c.counters.End(uint32(status.Code(err)), time.Since(c.client.epoch)-c.began)
	if c.observed {
		c.client.observers.tell(c.ctx, &stats.End{Client: true, BeginTime: c.client.epoch.Add(c.began), EndTime: time.Now(), Trailer: e.trailer.Copy(), Error: err})
	}
	for _, option := range c.options {
		switch o := option.(type) {
		case grpc.HeaderCallOption:
			*o.HeaderAddr = e.copyHeader()
		case grpc.TrailerCallOption:
			*o.TrailerAddr = e.trailer.Copy()
		case grpc.PeerCallOption:
			if c.cc != nil {
				*o.PeerAddr = *c.cc.peer
			}
		}
	}
	for _, option := range c.options { // after the above, which they may look at
		if o, ok := option.(grpc.OnFinishCallOption); ok {
			o.OnFinish(err)
		}
	}
}
