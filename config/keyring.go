package config

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/cephx"
)

// cephKeyrings is where Ceph looks, so a cluster's ceph.conf seldom says.
const cephKeyrings = "/etc/ceph/$cluster.$name.keyring,/etc/ceph/$cluster.keyring,/etc/ceph/keyring,/etc/ceph/keyring.bin"

func (s *settings) hasOwnKey() bool { return s.key != "" || s.keyFile != "" }

// loadKeyring returns nil if no key is needed, or if none is found and both
// roles can do without.
func (c *Config) loadKeyring() (*cephx.Keyring, error) {
	s := c.settings
	if !s.allowsCephx() {
		return nil, nil
	}
	keyring, err := s.firstKeyring()
	switch {
	case s.hasOwnKey() && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)):
		keyring = new(cephx.Keyring)
	case errors.Is(err, fs.ErrNotExist) && s.insistsOnCephx():
		return nil, fmt.Errorf("cephx is required, but no keyring is at %q: %w; set keyring, or make one with `msgrctl keygen`", s.keyring, err)
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil || !s.hasOwnKey():
		return keyring, err
	}
	option, key := "key", s.key
	if key == "" {
		option = "keyfile " + s.keyFile
		if key, err = readKeyFile(s.keyFile); err != nil {
			return nil, fmt.Errorf("keyfile: %w", err)
		}
	}
	if err := keyring.Set(c.name, key); err != nil {
		return nil, fmt.Errorf("%s: %w", option, err)
	}
	return keyring, nil
}

func (s *settings) firstKeyring() (*cephx.Keyring, error) {
	for _, path := range strings.FieldsFunc(s.keyring, func(r rune) bool { return r == ',' || r == ';' }) {
		keyring, err := cephx.LoadKeyring(strings.TrimSpace(path))
		if !errors.Is(err, fs.ErrNotExist) {
			return keyring, err
		}
	}
	return nil, fs.ErrNotExist
}

func readKeyFile(path string) (string, error) {
	const most = 4096 // a key has 60 bytes at most
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, most))
	return strings.TrimPrefix(string(text), "\ufeff"), err
}

// A reloader gives a running service or router the keyring as it is now.
type reloader struct {
	config *Config
	take   func(*cephx.Keyring) error // nil if no keyring is in use

	mu sync.Mutex // so that the last to read is the last to take effect
}

func (r *reloader) reload() (entities int, err error) {
	if r.take == nil {
		return 0, errors.New("config: no keyring is in use, and cephx can be turned on only by a restart; TLS files are read again by themselves")
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	keyring, err := r.config.loadKeyring()
	if err == nil && keyring == nil {
		err = fmt.Errorf("no keyring is at %q", r.config.settings.keyring)
	}
	if err != nil {
		return 0, fmt.Errorf("config: the old keyring stays: %w", err)
	}
	return len(keyring.Entities()), r.take(keyring)
}

func (r *reloader) command() admin.Command {
	return admin.Command{
		Prefix: "keyring reload", Help: "read the keyring again, and end the connections of keys that are gone",
		Run: func(context.Context, admin.Args) (any, error) {
			entities, err := r.reload()
			if err != nil {
				return nil, err
			}
			return success{fmt.Sprintf("entities in the keyring: %d", entities)}, nil
		},
	}
}
