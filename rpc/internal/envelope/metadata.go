package envelope

import (
	"fmt"
	"strings"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protowire"
)

// appendMetadata writes one field for each value: the key with its length, and then the value.
func appendMetadata(b []byte, field protowire.Number, md metadata.MD) (_ []byte, entries int) {
	if len(md) == 0 {
		return b, 0
	}
	for key, values := range md {
		if reserved(key) {
			continue
		}
		for _, value := range values {
			b = protowire.AppendTag(b, field, protowire.BytesType)
			b = protowire.AppendVarint(b, uint64(protowire.SizeBytes(len(key))+len(value)))
			b = append(protowire.AppendString(b, key), value...)
		}
		entries += len(values)
	}
	return b, entries
}

// addEntry takes what HTTP/2 would carry, which is more than CheckMetadata allows.
func addEntry(md *metadata.MD, entry []byte) error {
	key, n := protowire.ConsumeString(entry)
	if n < 0 {
		return errBroken
	}
	if reserved(key) {
		return nil
	}
	value := string(entry[n:])
	if err := checkEntry(key, value, isControl); err != nil {
		return err
	}
	if *md == nil {
		*md = metadata.MD{}
	}
	(*md)[key] = append((*md)[key], value)
	return nil
}

// CheckMetadata applies the rules that gRPC has for an application's metadata.
func CheckMetadata(md metadata.MD) error {
	for key, values := range md {
		for _, value := range values {
			if err := checkEntry(key, value, isUnprintable); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkEntry(key, value string, forbidden func(rune) bool) error {
	switch {
	case strings.HasPrefix(key, ":"):
	case key == "" || strings.ContainsFunc(key, notInKey):
		return fmt.Errorf("the metadata key %.64q is not made of 0-9, a-z, '-', '_' and '.'", key)
	case !strings.HasSuffix(key, "-bin") && strings.ContainsFunc(value, forbidden):
		return fmt.Errorf("a value of the metadata key %.64q is not printable ASCII; for other bytes, end the key with -bin", key)
	}
	return nil
}

func notInKey(r rune) bool {
	return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' && r != '_' && r != '.'
}

func isUnprintable(r rune) bool { return r < ' ' || r > '~' }

func isControl(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }

// reserved reports whether gRPC keeps key for its transport, and so drops it
// from an application's metadata. A proxy that passes on all it got relies on that.
func reserved(key string) bool {
	switch key {
	case "content-type", "user-agent", "te", "grpc-message-type", "grpc-encoding", "grpc-message", "grpc-status", "grpc-timeout":
		return true
	}
	return strings.HasPrefix(key, ":")
}
