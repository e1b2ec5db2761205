package admin

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"syscall"
)

const (
	maxRequest = 1 << 20
	maxReply   = 1 << 30

	exampleRequest = `{"prefix": "help"}`
)

// A Format selects how the JSON of a reply is laid out.
type Format string

// The reply formats: indented, or on one line. A Server rejects Ceph's XML formats,
// and treats any other value as Pretty.
const (
	Pretty  Format = "json-pretty"
	Compact Format = "json"
)

type request struct {
	prefix string
	format Format
	fields map[string]json.RawMessage
}

// readRequest reads a JSON object up to a NUL, a newline or the end of the
// stream, or else the older form: a command's number in four bytes.
func readRequest(from io.Reader) (request, error) {
	r := bufio.NewReader(from)
	first, err := r.Peek(1)
	if err != nil {
		return request{}, err
	}
	if first[0] == 0 {
		var number uint32
		if err := binary.Read(r, binary.BigEndian, &number); err != nil {
			return request{}, fmt.Errorf("the request is empty: %w", err)
		}
		return request{prefix: strconv.Itoa(int(number))}, nil
	}
	var text []byte
	for {
		b, err := r.ReadByte()
		switch {
		case errors.Is(err, io.EOF), err == nil && (b == 0 || b == '\n'):
			return parseRequest(text)
		case err != nil:
			return request{}, err
		case len(text) == maxRequest:
			return request{}, errorf(syscall.E2BIG, "the request is longer than the limit of %d bytes (1 MiB)", maxRequest)
		}
		text = append(text, b)
	}
}

func parseRequest(text []byte) (request, error) {
	var req request
	if !bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) {
		return req, fmt.Errorf("the request %.80q is not a JSON object; send one such as %s", text, exampleRequest)
	}
	if err := json.Unmarshal(text, &req.fields); err != nil {
		return req, fmt.Errorf("the request is not valid JSON: %w; send an object on one line, such as %s", err, exampleRequest)
	}
	if json.Unmarshal(req.fields["prefix"], &req.prefix) != nil {
		return req, fmt.Errorf(`the request has no "prefix" string to name the command, as in %s`, exampleRequest)
	}
	req.prefix = strings.Join(strings.Fields(req.prefix), " ")
	if raw := req.fields["format"]; raw != nil && json.Unmarshal(raw, &req.format) != nil ||
		strings.HasPrefix(string(req.format), "xml") {
		return req, fmt.Errorf("the format %.80s is not supported; ask for %q or %q", raw, Compact, Pretty)
	}
	return req, nil
}

// verbatim is a result that is sent as it is, with no newline.
type verbatim string

func encodeResult(result any, format Format) ([]byte, error) {
	if text, ok := result.(verbatim); ok {
		return []byte(text), nil
	}
	if result == nil {
		result = object{}
	}
	var body bytes.Buffer
	enc := newEncoder(&body)
	if format != Compact {
		enc.SetIndent("", "    ")
	}
	if err := enc.Encode(result); err != nil {
		return nil, errorf(syscall.EIO, "the command's result cannot be put as JSON: %v", err)
	}
	if body.Len() > maxReply {
		return nil, errorf(syscall.EFBIG, "the reply of %d bytes is longer than the limit of %d", body.Len(), maxReply)
	}
	return body.Bytes(), nil
}

func writeReply(w io.Writer, body []byte) error {
	frame := net.Buffers{binary.BigEndian.AppendUint32(nil, uint32(len(body))), body}
	_, err := frame.WriteTo(w)
	return err
}

// readReply allocates for the bytes that arrive, not for the length claimed.
func readReply(r io.Reader) ([]byte, error) {
	var length uint32
	if err := binary.Read(r, binary.BigEndian, &length); err != nil {
		return nil, fmt.Errorf("no reply: %w", err)
	}
	if length > maxReply {
		return nil, fmt.Errorf("the reply claims %d bytes, over the limit of %d; is this an admin socket?", length, maxReply)
	}
	var body bytes.Buffer
	if n, err := io.CopyN(&body, r, int64(length)); err != nil {
		return nil, fmt.Errorf("the reply stopped after %d of %d bytes: %w", n, length, err)
	}
	return body.Bytes(), nil
}
