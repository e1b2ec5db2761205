package config

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/messenger"
)

// A running is a Config plus the changes made by "config set".
type running struct {
	config    *Config
	messenger *messenger.Messenger // nil in a router, where nothing can change

	mu        sync.Mutex // guards the rest, and keeps the messenger in step with it
	settings  settings   // a shallow copy: live options are plain fields
	overrides layer
}

// configCommands returns the admin commands that begin with "config".
func configCommands(c *Config, m *messenger.Messenger) []admin.Command {
	r := &running{config: c, messenger: m, settings: *c.settings, overrides: layer{}}
	option := admin.Arg{Name: "var"}
	return []admin.Command{
		{Prefix: "config show", Help: "show every option's value", Run: admin.Snapshot(r.show)},
		{Prefix: "config diff", Help: "show the options that were set, and by which source", Run: admin.Snapshot(r.diff)},
		{Prefix: "config get", Help: "show one option's value", Args: []admin.Arg{option}, Run: r.get},
		{Prefix: "config set", Help: "change an option at once, or refuse", Args: []admin.Arg{option, {Name: "val", Repeated: true}}, Run: r.set},
		{Prefix: "config unset", Help: "undo config set", Args: []admin.Arg{option}, Run: r.unset},
		{Prefix: "config help", Help: "describe one option, or all", Args: []admin.Arg{{Name: "var", Optional: true}}, Run: r.help},
	}
}

func (r *running) optionIn(args admin.Args) (string, error) {
	name := optionName(args.String("var"))
	if !r.config.names.has(name) {
		return "", &admin.Error{Errno: syscall.ENOENT, Detail: r.config.names.unknown(name).Error()}
	}
	return name, nil
}

func (r *running) show() map[string]string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.settings.inEffect()
}

func (r *running) get(_ context.Context, args admin.Args) (any, error) {
	name, err := r.optionIn(args)
	if err != nil {
		return nil, err
	}
	return map[string]string{name: r.show()[name]}, nil
}

type success struct {
	Success string `json:"success"`
}

func (r *running) set(_ context.Context, args admin.Args) (any, error) {
	name, err := r.optionIn(args)
	if err != nil {
		return nil, err
	}
	text := strings.TrimSpace(strings.Join(args.Strings("val"), " "))
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.changeLocked(name, text); err != nil {
		return nil, err
	}
	r.overrides[name] = assignment{text: text}
	return success{name + " = " + r.settings.values()[name]}, nil
}

func (r *running) unset(_ context.Context, args admin.Args) (any, error) {
	name, err := r.optionIn(args)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.changeLocked(name, r.config.settings.values()[name]); err != nil {
		return nil, err
	}
	delete(r.overrides, name)
	return struct{}{}, nil
}

func (r *running) changeLocked(name, text string) error {
	next := r.settings
	for _, g := range next.table() {
		for _, o := range g.options {
			if o.name != name || !r.canChange(g) {
				continue
			}
			if err := o.set(text); err != nil {
				return badValue(name, text, err)
			}
			if err := r.messenger.SetFaults(next.messenger.Faults); err != nil {
				return err
			}
			r.settings = next
			return nil
		}
	}
	return &admin.Error{Errno: syscall.EPERM, Detail: fmt.Sprintf("%s is fixed at start-up; change it in the configuration, and restart", name)}
}

func (r *running) canChange(g group) bool { return g.live && r.messenger != nil }

// An origin is one option's entry in `config diff`, from the weakest source to the strongest.
type origin struct {
	Default  string  `json:"default"`
	Program  *string `json:"program,omitempty"`
	File     *string `json:"file,omitempty"`
	Env      *string `json:"env,omitempty"`
	Cmdline  *string `json:"cmdline,omitempty"`
	Override *string `json:"override,omitempty"`
	Final    string  `json:"final"`
}

type difference struct {
	Diff    map[string]origin `json:"diff"`
	Ignored []string          `json:"ignored"` // the file's ms_ keys that only Ceph has
}

func (r *running) diff() difference {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.config
	d := difference{Diff: map[string]origin{}, Ignored: c.ignored()}
	defaults := c.defaults().values()
	for name, final := range r.settings.inEffect() {
		given := false
		from := func(l layer) *string {
			a, ok := l[name]
			if !ok {
				return nil
			}
			given = true
			return new(shown(name, a.text))
		}
		o := origin{defaults[name], from(c.program), from(c.file), from(c.env), from(c.set), from(r.overrides), final}
		if given {
			d.Diff[name] = o
		}
	}
	return d
}

// A description is one option in `config help`.
type description struct {
	Name    string `json:"name"`
	Type    string `json:"type"`
	Allowed string `json:"allowed"`
	Default string `json:"default"`
	Help    string `json:"desc"`
	Live    bool   `json:"can_update_at_runtime"`
}

func (r *running) help(_ context.Context, args admin.Args) (any, error) {
	var all []description
	for _, g := range r.config.defaults().table() {
		for _, o := range g.options {
			all = append(all, description{o.name, o.kind, o.allowed, o.get(), o.help, r.canChange(g)})
		}
	}
	if !args.Has("var") {
		return all, nil
	}
	name, err := r.optionIn(args)
	if err != nil {
		return nil, err
	}
	return all[slices.Index(r.config.names, name)], nil
}
