package cephx

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/asyncmsgr/msgr/internal/auth"
	"github.com/asyncmsgr/msgr/internal/denc"
)

// maxFileSize has room for several hundred thousand entities.
const maxFileSize = 64 << 20

// LoadKeyring reads and parses a keyring file of up to 64 MiB. See [ParseKeyring] for the format.
func LoadKeyring(path string) (*Keyring, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cephx: read keyring: %w", err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("cephx: read keyring: %w", err)
	}
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("cephx: %s is over %d MiB, too large for a keyring", path, maxFileSize>>20)
	}
	k, err := parse(string(text))
	if err != nil {
		return nil, fmt.Errorf("cephx: keyring %s: %w", path, err)
	}
	return k, nil
}

// ParseKeyring parses the text of a keyring file, which has a section for each entity:
//
//	[client.backup]
//		key = BASE64
//		pending key = BASE64
//
// The pending key is optional, and is used during a rotation. Other settings, such as
// caps, are ignored. As in Ceph, if an entity has two keys, the last one wins.
func ParseKeyring(text []byte) (*Keyring, error) {
	k, err := parse(string(text))
	if err != nil {
		return nil, fmt.Errorf("cephx: keyring: %w", err)
	}
	return k, nil
}

func parse(text string) (*Keyring, error) {
	lines, err := auth.ScanKeyring(text)
	if err != nil {
		return nil, err
	}
	k := new(Keyring)
	for i, line := range lines {
		if err := k.take(line); err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
	}
	return k, nil
}

// take adds a line to the end of the file.
func (k *Keyring) take(line auth.Line) error {
	if k.keys == nil {
		k.keys, k.pending = map[string]auth.Key{}, map[string]auth.Line{}
	}
	switch line.Setting {
	case auth.SettingKey:
		if _, err := denc.ParseEntity(line.Section); err != nil {
			return err
		}
		key, err := auth.ParseKey(line.Value())
		if err != nil {
			return fmt.Errorf("%q: %w", line.Section, err)
		}
		k.keys[line.Section] = key
	case auth.SettingPending:
		k.pending[line.Section] = line
	}
	k.file = append(k.file, line)
	return nil
}

func (k *Keyring) text() []byte {
	var text []byte
	for _, line := range k.file {
		if n := len(text); n > 0 && text[n-1] != '\n' {
			text = append(text, '\n')
		}
		text = append(text, line.Text()...)
	}
	return text
}

// WriteFile atomically creates or replaces the file at path, with mode 0600. It follows a
// symbolic link to an existing file. Comments and caps of a parsed keyring are preserved.
func (k *Keyring) WriteFile(path string) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("cephx: write keyring: %s is not a regular file", path)
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".keyring") // with mode 0600
	if err != nil {
		return fmt.Errorf("cephx: write keyring %s: %w", path, err)
	}
	defer os.Remove(f.Name())
	_, err = f.Write(k.text())
	if err = cmp.Or(err, f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		return fmt.Errorf("cephx: write keyring %s: %w", path, err)
	}
	return nil
}
