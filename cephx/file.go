package cephx

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/asyncmsgr/msgr/internal/auth"
	"github.com/asyncmsgr/msgr/internal/denc"
)

// maxFileSize has room for several hundred thousand entities.
const maxFileSize = 64 << 20

// LoadKeyring reads a keyring file of up to 64 MiB.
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

// ParseKeyring reads the text of a keyring file: for each entity a line
// "[TYPE.ID]" and a line "key = BASE64". Other settings, such as caps, have no effect.
func ParseKeyring(text []byte) (*Keyring, error) {
	k, err := parse(string(text))
	if err != nil {
		return nil, fmt.Errorf("cephx: keyring: %w", err)
	}
	return k, nil
}

// parse uses no INI library, because those quote a bad line, and so a key, in their errors.
func parse(text string) (*Keyring, error) {
	k := &Keyring{keys: map[string]auth.Key{}, file: []*string{&text}}
	section, number := "", 0
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		number++
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		line = strings.TrimSpace(line)
		name, value, _ := strings.Cut(line, "=")
		var err error
		switch {
		case line == "":
		case line[0] == '[' && line[len(line)-1] == ']':
			section = strings.TrimSpace(line[1 : len(line)-1])
		case section == "" || strings.Trim(value, "=") == "": // a bare key ends in "=" too
			err = errors.New(`expected "[TYPE.ID]", and under it "key = BASE64"`)
		case strings.EqualFold(strings.TrimSpace(name), "key"):
			err = k.setParsed(section, strings.Trim(value, " \t\"'"))
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
	}
	return k, nil
}

func (k *Keyring) setParsed(entity, text string) error {
	if _, err := denc.ParseEntity(entity); err != nil {
		return err
	}
	key, err := auth.ParseKey(text)
	if err != nil {
		return fmt.Errorf("%q: %w", entity, err)
	}
	if earlier, ok := k.keys[entity]; ok && earlier.Base64() != key.Base64() {
		return fmt.Errorf("%q has two different keys; remove the stale one", entity)
	}
	k.keys[entity] = key
	return nil
}

func (k *Keyring) text() []byte {
	var text []byte
	for _, piece := range k.file {
		if n := len(text); n > 0 && text[n-1] != '\n' {
			text = append(text, '\n')
		}
		text = append(text, *piece...)
	}
	return text
}

// WriteFile replaces the file at path in one step, with mode 0600. The comments
// and caps of a keyring that was loaded are kept.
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
