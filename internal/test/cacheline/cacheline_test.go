package cacheline

import (
	"strings"
	"testing"
)

func TestCheck(t *testing.T) {
	type pad [size]byte
	type padded struct {
		_    pad
		A, B int64
		_    pad
		C    int64
		_    pad
	}
	type openFront struct {
		A int64
		_ pad
	}
	type openEnd struct {
		_ pad
		A int64
	}
	a, ab, c := []string{"A"}, []string{"A", "B"}, []string{"C"}
	if err := Check[padded](ab, c); err != nil {
		t.Errorf("a padded struct: %v", err)
	}
	for want, err := range map[string]error{
		"A and B are 0 bytes apart": Check[padded](a, []string{"B"}, c),
		"C is in no group":          Check[padded](ab),
		"has no field D":            Check[padded](ab, c, []string{"D"}),
		"what lies before it and A": Check[openFront](a),
		"A and what lies after it":  Check[openEnd](a),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
