package admin_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/asyncmsgr/msgr/admin"
)

// A service adds a command of its own. `msgrctl daemon PATH cache trim 10` and
// `ceph daemon` call it as this Client does.
func Example() {
	dir, err := os.MkdirTemp("", "admin")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "service.asok")

	type trimmed struct {
		Kept int64 `json:"kept"`
	}
	server, err := admin.Listen(path, admin.Options{Commands: []admin.Command{{
		Prefix: "cache trim",
		Help:   "drop all but the newest entries",
		Args:   []admin.Arg{{Name: "keep", Type: admin.Int}},
		Run: func(_ context.Context, args admin.Args) (any, error) {
			return trimmed{Kept: args.Int("keep")}, nil
		},
	}}})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	reply, err := admin.Client{Path: path}.Run(context.Background(), admin.Compact, "cache", "trim", "10")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", reply)
	// Output: {"kept":10}
}
