//go:build !linux || !cgo

package ibverbs

import (
	"errors"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

var errNotBuilt = errors.New("this program cannot drive RDMA devices; build it for Linux with CGO_ENABLED=1 and a C compiler")

type library struct{}

func load(string) (*library, error)                   { return nil, errNotBuilt }
func (*library) tryOpen(string) error                 { return errNotBuilt }
func (*library) probe(string, int) (Abilities, error) { return Abilities{}, errNotBuilt }
func (*library) open(string) (verbs.Device, error)    { return nil, errNotBuilt }

func loadManager(*library) (verbs.Manager, error) { return nil, errNotBuilt }
