// Package cacheline lets a test check a struct's padding: it verifies from field
// offsets that groups of fields written by different goroutines can never share a
// cache line.
package cacheline

import (
	"fmt"
	"reflect"
)

// size is the longest cache line, or prefetched pair of lines, in common use.
const size = 128

type span struct {
	field      string
	group      int
	start, end uintptr
}

// Check returns an error unless, wherever a T lies in memory, no cache line
// holds fields of two groups, or a field and something outside the T.
// Every field of T but the blank ones must be in a group.
func Check[T any](groups ...[]string) error {
	t := reflect.TypeFor[T]()
	groupOf := make(map[string]int)
	for i, names := range groups {
		for _, name := range names {
			if _, ok := t.FieldByName(name); !ok {
				return fmt.Errorf("%v has no field %s", t, name)
			}
			groupOf[name] = i
		}
	}
	last := span{field: "what lies before it", group: -1}
	for f := range t.Fields() {
		if f.Name == "_" {
			continue
		}
		group, ok := groupOf[f.Name]
		if !ok {
			return fmt.Errorf("%v: %s is in no group", t, f.Name)
		}
		next := span{f.Name, group, f.Offset, f.Offset + f.Type.Size()}
		if err := apart(t, last, next); err != nil {
			return err
		}
		last = next
	}
	return apart(t, last, span{field: "what lies after it", group: -1, start: t.Size()})
}

func apart(t reflect.Type, a, b span) error {
	if gap := b.start - a.end; a.group != b.group && gap < size {
		return fmt.Errorf("%v: %s and %s are %d bytes apart and may share a cache line; put a perfcounters.Pad between them",
			t, a.field, b.field, gap)
	}
	return nil
}
