package audit

import (
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

var record = flag.Bool("record", false, "add new names to the files in api/")

// keepsPromise compares names with those recorded in api/file. Recording only
// ever adds, so nothing but an edit by hand makes a removal pass.
func keepsPromise(t *testing.T, file string, names []string) {
	t.Helper()
	path := filepath.Join(testenv.Root(), "api", file)
	text, err := os.ReadFile(path)
	if err != nil && (!*record || !errors.Is(err, fs.ErrNotExist)) {
		t.Fatal(err)
	}
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	for _, name := range promised {
		if !slices.Contains(names, name) {
			t.Errorf("api/%s promises this, and it is gone or changed:\n\t%s", file, name)
		}
	}
	if *record {
		all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(promised, names))))
		if err := os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	for _, name := range names {
		if !slices.Contains(promised, name) {
			t.Errorf("this is new; if it is worth keeping for ever, run `make generate` to add it to api/%s:\n\t%s", file, name)
		}
	}
}
