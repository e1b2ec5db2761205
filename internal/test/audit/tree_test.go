package audit

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

const module = "github.com/asyncmsgr/msgr"

// A listed package is one of this module's, as `go list` describes it.
type listed struct {
	ImportPath, Name, Dir, Export string
	GoFiles, CgoFiles             []string
	Imports, Deps                 []string
	Standard                      bool
}

// short returns an import path without this module's name.
func short(path string) string { return strings.TrimPrefix(path, module+"/") }

func (p listed) ours() bool { return strings.HasPrefix(p.ImportPath, module+"/") }

func (p listed) public() bool {
	return p.ours() && p.Name != "main" && !slices.Contains(strings.Split(p.ImportPath, "/"), "internal")
}

var listAll = sync.OnceValues(func() ([]byte, error) {
	return goCommand("list", "-deps", "-export", "-json", "./...").Output()
})

func goCommand(args ...string) *exec.Cmd {
	cmd := exec.Command("go", args...)
	cmd.Dir = testenv.Root()
	return cmd
}

// packages returns this module's packages, and all that they import.
func packages(t *testing.T) (all []listed) {
	t.Helper()
	out, err := listAll()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p listed
		if err := decoder.Decode(&p); err != nil {
			t.Fatal(err)
		}
		all = append(all, p)
	}
	return all
}

func ourPackages(t *testing.T) []listed {
	t.Helper()
	return slices.DeleteFunc(packages(t), func(p listed) bool { return !p.ours() })
}

// under reports whether path is one of roots, or inside one.
func under(path string, roots ...string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return path == root || strings.HasPrefix(path, root+"/") })
}
