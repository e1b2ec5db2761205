package main

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"maps"

	"github.com/hashicorp/raft"
)

// A command is one entry of the log. Reads go through the log too, so that a
// deposed leader cannot answer with an old value.
type command struct {
	Put        bool
	Key, Value string
}

// An outcome is what a command gave.
type outcome struct {
	value string
	err   error
}

// A store is the replicated state. Raft calls its methods one at a time.
type store map[string]string

func (s store) Apply(entry *raft.Log) any {
	var c command
	if err := gob.NewDecoder(bytes.NewReader(entry.Data)).Decode(&c); err != nil {
		return outcome{err: fmt.Errorf("log entry %d: %w", entry.Index, err)}
	}
	if c.Put {
		s[c.Key] = c.Value
		return outcome{}
	}
	return outcome{value: s[c.Key]}
}

func (s store) Snapshot() (raft.FSMSnapshot, error) { return frozen(maps.Clone(s)), nil }

func (s store) Restore(r io.ReadCloser) error {
	clear(s)
	return gob.NewDecoder(r).Decode(&s)
}

// A frozen store is written out while the live one goes on.
type frozen map[string]string

func (f frozen) Persist(sink raft.SnapshotSink) error {
	if err := gob.NewEncoder(sink).Encode(f); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (frozen) Release() {}
