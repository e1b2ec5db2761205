package admin

import (
	"bytes"
	"encoding/json"
	"io"
)

// An object is a JSON object that keeps its members in order.
// collectd and `ceph daemonperf` both depend on the order.
type object []member

type member struct {
	key   string
	value any
}

func (o *object) add(key string, value any) { *o = append(*o, member{key, value}) }

func (o object) MarshalJSON() ([]byte, error) {
	text := bytes.NewBufferString("{")
	enc := newEncoder(text)
	for i, m := range o {
		if i > 0 {
			text.WriteByte(',')
		}
		if err := enc.Encode(m.key); err != nil {
			return nil, err
		}
		text.WriteByte(':')
		if err := enc.Encode(m.value); err != nil {
			return nil, err
		}
	}
	text.WriteByte('}')
	return text.Bytes(), nil
}

func newEncoder(w io.Writer) *json.Encoder {
	enc := json.NewEncoder(w)
	enc.SetEscapeHTML(false)
	return enc
}
