package rpc

import (
	"cmp"
	"reflect"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/msgr/rpc/internal/payload"
	"github.com/asyncmsgr/msgr/stack"
)

// settings are the call options that take effect before a call begins.
type settings struct {
	codec            *payload.Codec
	codecName        string
	maxRecv, maxSend int
	waitForReady     bool
	credentials      credentials.PerRPCCredentials
	sendBulk         stack.Buffers
	recvBulk         *stack.Buffers
}

// readOptions fills zero settings. The error is a status.
func (s *settings) readOptions(opts []grpc.CallOption, proto *payload.Codec) error {
	s.maxRecv, s.maxSend = defaultMaxRecv, defaultMaxSend
	var forced payload.Marshaler
	var forcedName, compressor string
	for _, option := range opts {
		switch o := option.(type) {
		case grpc.StaticMethodCallOption: // which generated code passes to every call
		case grpc.HeaderCallOption, grpc.TrailerCallOption, grpc.PeerCallOption, grpc.OnFinishCallOption: // see clientCall.end
		case grpc.MaxRetryRPCBufferSizeCallOption: // nothing is kept for a retry, so any bound holds
		case grpc.FailFastCallOption:
			s.waitForReady = !o.FailFast
		case grpc.MaxRecvMsgSizeCallOption:
			s.maxRecv = min(o.MaxRecvMsgSize, defaultMaxSend)
		case grpc.MaxSendMsgSizeCallOption:
			s.maxSend = o.MaxSendMsgSize
		case grpc.PerRPCCredsCallOption:
			s.credentials = o.Creds
		case grpc.CompressorCallOption:
			compressor = o.CompressorType
		case grpc.ContentSubtypeCallOption:
			s.codecName = o.ContentSubtype
		case grpc.ForceCodecV2CallOption:
			forced, forcedName = o.CodecV2, o.CodecV2.Name()
		case grpc.ForceCodecCallOption:
			forced, forcedName = payload.FromPlain(o.Codec), o.Codec.Name()
		case grpc.CustomCodecCallOption:
			forced, forcedName = payload.FromPlain(o.Codec), ""
		case sendBulkOption:
			s.sendBulk = o.data
		case recvBulkOption:
			s.recvBulk = o.data
		default:
			if !forInterceptors(option) {
				return status.Errorf(codes.Internal, "rpc: the call option %T cannot be honoured; leave it out", option)
			}
		}
	}
	if s.codec = proto; forced == nil && s.codecName == "" && compressor == "" {
		return nil
	}
	s.codecName = cmp.Or(s.codecName, strings.ToLower(forcedName))
	return s.chooseCodec(forced, compressor)
}

func (s *settings) chooseCodec(forced payload.Marshaler, compressor string) error {
	s.codec = &payload.Codec{Marshaler: forced}
	if forced == nil {
		if s.codec.Marshaler = payload.Registered(s.codecName); s.codec.Marshaler == nil {
			return status.Errorf(codes.Internal, "rpc: no codec is registered for the content-subtype %q; import its package", s.codecName)
		}
	}
	if compressor != "" && compressor != encoding.Identity {
		if s.codec.Compressor = encoding.GetCompressor(compressor); s.codec.Compressor == nil {
			return status.Errorf(codes.Internal, "rpc: the compressor %q is not registered; import its package", compressor)
		}
	}
	return nil
}

// forInterceptors reports whether an option asks nothing of the transport. gRPC
// has such options embed EmptyCallOption.
func forInterceptors(option grpc.CallOption) bool {
	t, empty := reflect.TypeOf(option), reflect.TypeFor[grpc.EmptyCallOption]()
	if t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t == nil || t.Kind() != reflect.Struct {
		return false
	}
	field, found := t.FieldByName(empty.Name())
	return t == empty || found && field.Anonymous
}
