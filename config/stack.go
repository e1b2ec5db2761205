package config

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/mtls"
	"github.com/asyncmsgr/msgr/stack/posix"
	"github.com/asyncmsgr/msgr/stack/rdma"
	"github.com/asyncmsgr/msgr/stack/router"
)

// A StackFunc creates a custom transport; see [Sources.Stacks]. The stack may publish
// counters in the registry, which can be nil. The logger is never nil.
type StackFunc func(*perfcounters.Registry, *slog.Logger) (stack.Stack, error)

const (
	posixStack = "async+posix"
	rdmaStack  = "async+rdma"
)

// shortStackName is the same for all spellings of one stack's name.
func shortStackName(name string) string {
	name = strings.TrimPrefix(strings.ToLower(name), "async+")
	if name == "async" { // as Ceph wrote it before it had other stacks
		return "posix"
	}
	return name
}

func (s *settings) stackNames() []string {
	return append([]string{posixStack, rdmaStack}, slices.Sorted(maps.Keys(s.stacks))...)
}

func (s *settings) checkOwnStacks() error {
	taken := map[string]string{}
	for _, name := range s.stackNames() {
		short := shortStackName(name)
		if other, clash := taken[short]; clash {
			return fmt.Errorf("the name %q in Sources.Stacks is that of the stack %s", name, other)
		}
		if build, own := s.stacks[name]; own && (short == "" || build == nil) {
			return fmt.Errorf("the entry %q in Sources.Stacks needs both a name and a function", name)
		}
		taken[short] = name
	}
	return nil
}

func (s *settings) stackName(field *string, optional bool) value {
	names := s.stackNames()
	return bind(field, "choice", strings.Join(names, ", "), func(asked string) (string, error) {
		if asked == "" && optional {
			return "", nil
		}
		short := make([]string, len(names))
		for i, name := range names {
			short[i] = shortStackName(name)
		}
		best := slices.Index(short, nearest(shortStackName(asked), short))
		if short[best] != shortStackName(asked) {
			return "", fmt.Errorf("there is no such stack; the nearest is %s; the choices are %s", names[best], strings.Join(names, ", "))
		}
		return names[best], nil
	}, verbatim)
}

// NewStack creates the stack that ms_type selects, which the caller must close. If the
// options ask for it, the stack is striped over ms_rails, dials through ms_routers,
// and is wrapped in TLS, in that order from the inside out. counters and logger may be
// nil.
func (c *Config) NewStack(counters *perfcounters.Registry, logger *slog.Logger) (stack.Stack, error) {
	keyring, _ := c.loadKeyring() // only a router could ask for it; MessengerOptions reports the error
	l, err := c.newLayers(keyring, counters, logger)
	return l.top, err
}

// layers are a stack and those that it wraps.
type layers struct {
	direct, top stack.Stack
	routed      *router.Stack // nil without routers
	credentials router.Credentials
}

func (c *Config) newLayers(keyring *cephx.Keyring, counters *perfcounters.Registry, logger *slog.Logger) (l layers, err error) {
	s := c.settings
	l.credentials.Name = c.name
	if l.credentials.TLS, err = s.loadTLS(logger); err != nil {
		return layers{}, err
	}
	if l.direct, l.top, err = s.newStripedStack(counters, logger); err != nil {
		return layers{}, err
	}
	if len(s.routers) > 0 {
		if l.routed, err = router.NewStack(l.top, s.routers); err == nil {
			l.top, err = l.routed, l.showRouters(keyring)
		}
		if err != nil {
			return layers{}, errors.Join(fmt.Errorf("config: ms_routers: %w", err), l.top.Close())
		}
	}
	if l.credentials.TLS != nil {
		l.top = mtls.New(l.top, l.credentials.TLS, mtls.Options{HandshakeTimeout: s.messenger.HandshakeTimeout, MaxHandshakes: s.messenger.MaxHandshakes})
	}
	return l, nil
}

// showRouters sets the credentials to present to routers, if there are any routers.
func (l layers) showRouters(keyring *cephx.Keyring) error {
	if l.routed == nil {
		return nil
	}
	l.credentials.Keyring = keyring
	return l.routed.SetCredentials(l.credentials)
}

func (s *settings) newStack(name string, counters *perfcounters.Registry, logger *slog.Logger) (stack.Stack, error) {
	if logger == nil {
		logger = slog.Default()
	}
	switch name {
	case posixStack:
		return posix.New(s.posixOptions()), nil
	case rdmaStack:
		o := s.rdmaOptions()
		o.Counters, o.Logger = counters, logger
		made, err := rdma.New(o)
		if err != nil {
			return nil, err
		}
		return made, nil
	}
	made, err := s.stacks[name](counters, logger)
	if err != nil {
		return nil, fmt.Errorf("config: make the stack %s: %w", name, err)
	}
	return made, nil
}
