package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/asyncmsgr/msgr/rpc"
	"github.com/asyncmsgr/msgr/stack"
)

func idOf(data stack.Buffers) []byte {
	sum := sha256.New()
	for _, piece := range data {
		sum.Write(piece.Bytes())
	}
	return sum.Sum(nil)
}

// A disk is a folder with a file for each chunk.
type disk string

func (d disk) path(id []byte) string { return filepath.Join(string(d), hex.EncodeToString(id)) }

func (d disk) scratch() string { return filepath.Join(string(d), "scratch") }

// prepare makes the folder, and removes what a killed node was writing.
func (d disk) prepare() error {
	return errors.Join(os.RemoveAll(d.scratch()), os.MkdirAll(d.scratch(), 0o700))
}

// write stores a chunk atomically: a crash leaves either all of it or nothing.
func (d disk) write(id []byte, data stack.Buffers) error {
	file, err := os.CreateTemp(d.scratch(), "")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	for _, piece := range data {
		if _, err := file.Write(piece.Bytes()); err != nil {
			return err
		}
	}
	if err := file.Sync(); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), d.path(id)); err != nil {
		return err
	}
	folder, err := os.Open(string(d))
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Sync()
}

// read loads a chunk into memory that the RPC in ctx can send without copying. A
// corrupt chunk counts as missing.
func (d disk) read(ctx context.Context, id []byte) (data stack.Buffers, found bool, err error) {
	file, err := os.Open(d.path(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, nil
	} else if err != nil {
		return nil, false, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, false, err
	}
	data = stack.Buffers{rpc.AllocBulk(ctx, int(info.Size()))}
	if _, err := io.ReadFull(file, data[0].Bytes()); err != nil || !bytes.Equal(idOf(data), id) {
		data.Release()
		return nil, false, err
	}
	return data, true, nil
}
