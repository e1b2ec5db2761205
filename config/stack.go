package config

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/posix"
	"github.com/asyncmsgr/msgr/stack/rdma"
	"github.com/asyncmsgr/msgr/stack/router"
)

// A StackFunc makes a program's own stack, when ms_type names it. The registry
// is where the stack may publish counters.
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

// NewStack returns the stack of ms_type, which dials through ms_routers if
// there are any. The caller closes it. Either argument may be nil.
func (c *Config) NewStack(counters *perfcounters.Registry, logger *slog.Logger) (stack.Stack, error) {
	direct, err := c.settings.newStack(c.settings.stackType, counters, logger)
	if err != nil {
		return nil, err
	}
	return c.settings.throughRouters(direct)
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

// throughRouters takes over direct, and closes it on an error.
func (s *settings) throughRouters(direct stack.Stack) (stack.Stack, error) {
	if len(s.routers) == 0 {
		return direct, nil
	}
	routed, err := router.NewStack(direct, s.routers)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("config: ms_routers: %w", err), direct.Close())
	}
	return routed, nil
}
