package payload

import (
	"bytes"
	"io"
	"reflect"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/asyncmsgr/msgr/stack"
)

// A Marshaler is the working part of an [encoding.CodecV2].
type Marshaler interface {
	Marshal(v any) (mem.BufferSlice, error)
	Unmarshal(data mem.BufferSlice, v any) error
}

// A PlainMarshaler is the same for gRPC's two older kinds of codec.
type PlainMarshaler interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// FromPlain makes m a Marshaler.
func FromPlain(m PlainMarshaler) Marshaler { return plain{m} }

type plain struct{ m PlainMarshaler }

func (p plain) Marshal(v any) (mem.BufferSlice, error) {
	data, err := p.m.Marshal(v)
	return mem.BufferSlice{mem.SliceBuffer(data)}, err
}

func (p plain) Unmarshal(data mem.BufferSlice, v any) error {
	return p.m.Unmarshal(data[0].ReadOnlyData(), v) // Decode gives one piece, which the codec may keep
}

// Registered returns the codec that gRPC has under a name, or nil. The empty name stands for protobuf.
func Registered(name string) Marshaler {
	if name == "" {
		name = protocodec.Name
	}
	if codec := encoding.GetCodecV2(name); codec != nil {
		if t := reflect.TypeOf(codec); t.Kind() == reflect.Pointer && t.Elem().PkgPath() == "google.golang.org/grpc/encoding/proto" {
			return stockProto{codec}
		}
		return codec
	}
	if codec := encoding.GetCodec(name); codec != nil {
		return plain{codec}
	}
	return nil
}

// stockProto marks gRPC's own protobuf codec. Its behaviour is known, so a Codec bypasses
// it and works directly in pooled memory. Any other codec may keep the bytes that it is
// given, and gets a copy.
type stockProto struct{ Marshaler }

// A Codec is the way in which one call encodes its messages. Its errors are statuses.
type Codec struct {
	Marshaler  Marshaler
	Compressor encoding.Compressor // nil for none
}

// Encode returns v as it goes on the wire, and its size before compression.
func (c *Codec) Encode(v any, memory *stack.Pool) (encoded stack.Buffer, size int, err error) {
	if _, prepared := v.(*grpc.PreparedMsg); prepared {
		return encoded, 0, status.Error(codes.Internal, "rpc: only gRPC can read a grpc.PreparedMsg; send the message itself")
	}
	if encoded, err = c.marshal(v, memory); err != nil {
		return encoded, 0, status.Errorf(codes.Internal, "rpc: error while marshaling: %v", err)
	}
	if size = encoded.Len(); c.Compressor == nil || size == 0 {
		return encoded, size, nil
	}
	defer encoded.Release()
	compressed, err := c.compress(encoded.Bytes())
	if err != nil {
		return stack.Buffer{}, 0, status.Errorf(codes.Internal, "rpc: error while compressing: %v", err)
	}
	return stack.Borrow(compressed), size, nil
}

func (c *Codec) marshal(v any, memory *stack.Pool) (stack.Buffer, error) {
	if v == nil {
		return stack.Buffer{}, nil
	}
	if m, ok := c.asProto(v); ok {
		room := memory.Alloc(proto.Size(m))
		data, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(room.Bytes()[:0], m)
		if err != nil || len(data) != room.Len() { // a message with a Marshal method may be off in its size
			defer room.Release()
			return stack.Borrow(bytes.Clone(data)), err
		}
		return room, nil
	}
	data, err := c.Marshaler.Marshal(v)
	if err != nil {
		return stack.Buffer{}, err
	}
	defer data.Free()
	room := memory.Alloc(data.Len())
	data.CopyTo(room.Bytes())
	return room, nil
}

func (c *Codec) asProto(v any) (proto.Message, bool) {
	_, stock := c.Marshaler.(stockProto)
	m, isProto := v.(proto.Message)
	return m, stock && isProto
}

func (c *Codec) compress(data []byte) ([]byte, error) {
	var compressed bytes.Buffer
	w, err := c.Compressor.Compress(&compressed)
	if err != nil {
		return nil, err
	}
	if _, err := w.Write(data); err != nil {
		return nil, err
	}
	err = w.Close()
	return compressed.Bytes(), err
}

// A Meter is charged for memory as a message is decompressed. It stops that by returning
// an error, which must be a status.
type Meter interface{ Inflate(n int) error }

// Decode fills v from p, which stays the caller's. It returns the size of the
// message after decompression. That and the bulk together may be up to limit. meter may be nil.
func (c *Codec) Decode(p *Payload, v any, limit int, meter Meter) (size int, err error) {
	if err := p.CheckSize(limit); err != nil {
		return 0, err
	}
	data := p.Message.Bytes()
	if c.Compressor != nil && len(data) > 0 {
		if data, err = c.decompress(data, limit-p.Bulk.Len(), meter); err != nil {
			return 0, err
		}
	}
	if m, ok := c.asProto(v); ok {
		err = proto.Unmarshal(data, m)
	} else {
		err = c.Marshaler.Unmarshal(mem.BufferSlice{mem.SliceBuffer(bytes.Clone(data))}, v)
	}
	if err != nil {
		return 0, status.Errorf(codes.Internal, "rpc: failed to unmarshal the received message: %v", err)
	}
	return len(data), nil
}

func (c *Codec) decompress(compressed []byte, limit int, meter Meter) ([]byte, error) {
	const step = 64 << 10
	r, err := c.Compressor.Decompress(bytes.NewReader(compressed))
	if err != nil {
		return nil, status.Errorf(codes.Internal, "rpc: failed to begin decompressing the message: %v", err)
	}
	if closer, ok := r.(io.Closer); ok {
		defer closer.Close()
	}
	var data bytes.Buffer
	for err == nil {
		var n int64
		if n, err = io.CopyN(&data, r, step); data.Len() > limit {
			return nil, status.Errorf(codes.ResourceExhausted, "rpc: received message after decompression larger than max %d", limit)
		}
		if meter != nil {
			if refusal := meter.Inflate(int(n)); refusal != nil {
				return nil, refusal
			}
		}
	}
	if err != io.EOF { //nolint:errorlint // a reader's own end is never wrapped
		return nil, status.Errorf(codes.Internal, "rpc: failed to decompress the message: %v", err)
	}
	return data.Bytes(), nil
}
