//go:build linux && cgo

package ibverbs

import (
	"os"
	"path/filepath"
	"testing"
)

func TestOnlyUnlinkingIsRemoval(t *testing.T) {
	for name, tt := range map[string]struct {
		change func(path string, w *nodeWatch) error
		want   bool
	}{
		"unlinked": {func(path string, _ *nodeWatch) error { return os.Remove(path) }, true},
		"a new mode, then Close": {func(path string, w *nodeWatch) error {
			defer w.changes.Close()
			return os.Chmod(path, 0o600)
		}, false},
	} {
		node, err := os.Create(filepath.Join(t.TempDir(), "uverbs0"))
		check(t, err)
		watch, err := watchNode(int(node.Fd()))
		check(t, err)
		removed := make(chan bool)
		go func() { removed <- watch.awaitRemoval() }()
		check(t, tt.change(node.Name(), watch))
		if got := <-removed; got != tt.want {
			t.Errorf("%s: got removed = %v, want %v", name, got, tt.want)
		}
		watch.changes.Close()
		node.Close()
	}
}
