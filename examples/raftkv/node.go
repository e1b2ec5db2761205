package main

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"github.com/asyncmsgr/msgr/config"
	"github.com/asyncmsgr/msgr/messenger"
)

// A node is one member of the cluster. Peers and clients share its listener.
type node struct {
	transport *transport
	raft      *raft.Raft
}

// serve runs a node until ctx ends.
func serve(ctx context.Context, cfg *config.Config, f *flags) error {
	if f.nodes[f.id] == "" || f.dir == "" {
		return errors.New("serve needs a --dir, and an --id that is among --nodes")
	}
	snapshots, err := raft.NewFileSnapshotStore(f.dir, 2, os.Stderr) // makes the folder
	if err != nil {
		return err
	}
	logs, err := raftboltdb.NewBoltStore(filepath.Join(f.dir, "raft.db"))
	if err != nil {
		return err
	}
	defer logs.Close()

	var n node
	service, err := cfg.Start(config.Program{Handler: answering(n.answer)})
	if err != nil {
		return err
	}
	defer service.Close()
	n.transport = newTransport(service.Messenger, f.id, f.nodes)
	if n.raft, err = raft.NewRaft(raftConfig(f), store{}, logs, logs, snapshots, n.transport); err != nil {
		return err
	}
	defer func() { _ = n.raft.Shutdown().Error() }() // only waits
	if err := n.raft.BootstrapCluster(members(f.nodes)).Error(); err != nil && !errors.Is(err, raft.ErrCantBootstrap) {
		return err
	}

	addr, err := service.Messenger.Listen(ctx, f.nodes[f.id])
	if err != nil {
		return err
	}
	fmt.Println("listening on", addr)
	<-ctx.Done()
	return nil
}

func raftConfig(f *flags) *raft.Config {
	c := raft.DefaultConfig()
	c.LocalID, c.LogLevel = raft.ServerID(f.id), "INFO"
	c.HeartbeatTimeout, c.ElectionTimeout, c.LeaderLeaseTimeout = 400*time.Millisecond, 400*time.Millisecond, 400*time.Millisecond
	c.SnapshotThreshold, c.TrailingLogs, c.SnapshotInterval = f.keep, f.keep, 100*time.Millisecond
	return c
}

// members is the same on every node, so that each may bootstrap with it.
func members(nodes map[string]string) (c raft.Configuration) {
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		c.Servers = append(c.Servers, raft.Server{ID: raft.ServerID(name), Address: raft.ServerAddress(name)})
	}
	return c
}

func (n *node) answer(ctx context.Context, c *messenger.Conn, m *messenger.Message) ([]byte, error) {
	if m.Type != typePut && m.Type != typeGet {
		return n.transport.answer(ctx, c, m)
	}
	var entry bytes.Buffer
	if err := gob.NewEncoder(&entry).Encode(command{m.Type == typePut, string(m.Front), string(m.Middle)}); err != nil {
		return nil, err
	}
	// This waits until a majority has the entry on disk. A Handler may block.
	applied := n.raft.Apply(entry.Bytes(), rpcTimeout)
	if err := applied.Error(); err != nil {
		return nil, err
	}
	result := applied.Response().(outcome)
	return []byte(result.value), result.err
}
