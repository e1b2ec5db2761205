// Package config builds a running messenger from a configuration file, environment
// variables and command-line flags.
//
// [Load] reads the [Sources] and validates them into a [Config]. [Config.Start] then
// creates the stack, the messenger, the admin socket and the /metrics endpoint, and
// returns them as one [Service]. A program that assembles those itself can use
// [Config.NewStack] and [Config.MessengerOptions] instead.
//
// The file may be YAML, TOML, JSON, or an existing cluster's ceph.conf. Options that
// Ceph also has keep Ceph's names and meanings. docs/options.md lists them all.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/viper"

	"github.com/asyncmsgr/msgr/config/internal/conffile"
	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack/rdma"
)

// A Config is a validated set of options, created by [Load]. It is immutable, and safe
// for concurrent use.
type Config struct {
	name     string
	settings *settings
	names    vocabulary

	// What each source said, for `config diff`.
	program, file, env, set layer

	// All of the file, and which of its sections are ours.
	path    string
	entries []conffile.Entry
	scope   scope
}

// Load reads and validates the options from sources. It starts nothing; to test keys,
// certificates and devices as well, use [Config.Check].
//
// An invalid value or an unknown option is an error that says where it was set. In the
// file, though, only keys that look like misspelled options are errors. The rest are
// ignored, so that the file can be shared with Ceph and other programs; see
// [Config.Ignored].
func Load(sources Sources) (*Config, error) {
	c, err := load(sources)
	if err != nil {
		return nil, fmt.Errorf("config: %w", err)
	}
	return c, nil
}

func load(sources Sources) (*Config, error) {
	entity, err := denc.ParseEntity(cmp.Or(sources.Name, "client.admin"))
	if err != nil {
		return nil, err
	}
	s := defaultSettings(maps.Clone(sources.Stacks), sources.Options)
	if err := s.checkOwnStacks(); err != nil {
		return nil, err
	}
	c := &Config{name: entity.String(), settings: s, path: sources.File}
	if c.names, err = s.checkNames(); err != nil {
		return nil, err
	}
	var errs [4]error
	c.program, errs[0] = readPairs(sources.Defaults, "the program's defaults", c.names)
	c.file, errs[1] = c.readFile(entity)
	c.env, errs[2] = readEnvironment(c.names)
	c.set, errs[3] = readPairs(sources.Set, "command line", c.names)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	if err := c.assign(newVariables(entity, sources.File, c.file)); err != nil {
		return nil, err
	}
	return c, c.checkStrayKeyrings()
}

// layered merges the sources by precedence. Viper is given raw assignments, not
// values, because its own conversions silently read "128K" as 0.
func (c *Config) layered() (*viper.Viper, error) {
	v := viper.New()
	file := map[string]any{}
	for _, name := range c.names {
		if a, ok := c.program[name]; ok {
			v.SetDefault(name, a)
		}
		if a, ok := c.file[name]; ok {
			file[name] = a
		}
		for _, override := range []layer{c.env, c.set} {
			if a, ok := override[name]; ok {
				v.Set(name, a)
			}
		}
	}
	return v, v.MergeConfigMap(file)
}

// assign parses only the strongest assignment of each option, so that one can
// override what a shared file says for Ceph alone, such as ms_type=async+dpdk.
func (c *Config) assign(vars variables) error {
	sources, err := c.layered()
	if err != nil {
		return err
	}
	s := c.settings
	var errs []error
	for _, o := range s.options() {
		a, given := sources.Get(o.name).(assignment)
		if !given {
			continue
		}
		text, err := a.text, error(nil)
		if o.kind == kindText {
			text, err = vars.expand(text)
		}
		if err = cmp.Or(err, o.set(text)); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", a.where, badValue(o.name, a.text, err)))
		}
	}
	if len(errs) > 0 {
		return errors.Join(errs...)
	}
	if err := s.complete(); err != nil {
		return err
	}
	if s.keyring == "" && !s.hasOwnKey() && s.allowsCephx() {
		s.keyring, err = vars.expand(cephKeyrings)
	}
	return err
}

func badValue(option, text string, why error) error {
	return fmt.Errorf("%s cannot be %.80q: %w", option, text, why)
}

// defaults returns the settings as they are before any source.
func (c *Config) defaults() *settings {
	s := defaultSettings(c.settings.stacks, nil)
	for _, o := range c.settings.own {
		s.own = append(s.own, ownOption{o.flag, o.flag.DefValue})
	}
	return s
}

// ignored returns the file's ms_ keys that mean nothing to us, sorted.
func (c *Config) ignored() []string {
	keys := []string{}
	for name := range c.file {
		if strings.HasPrefix(name, "ms_") && !c.names.has(name) && name != overriddenBy("ms_type") {
			keys = append(keys, name)
		}
	}
	slices.Sort(keys)
	return keys
}

// Name returns the entity name that the process runs as, such as "client.admin".
func (c *Config) Name() string { return c.name }

// Values returns the effective value of every option, by name. Sizes are in bytes,
// times are in seconds, and secrets are hidden. Changes made later with the admin
// command "config set" are not reflected.
func (c *Config) Values() map[string]string { return c.settings.inEffect() }

// MessengerOptions loads the keyring, and returns options for a caller that creates
// its own Messenger. Their Policy is lossy, with the configured limits. Their Stack is
// nil; set it from [Config.NewStack].
func (c *Config) MessengerOptions() (messenger.Options, error) {
	s := c.settings
	o := s.messenger
	o.Name, o.Workers, o.Security.NoDataCRC = c.name, s.rdma.Workers, !s.dataCRC
	o.TotalSendBytes, o.TotalRecvBytes = cmp.Or(o.TotalSendBytes, manyBytes), cmp.Or(o.TotalRecvBytes, manyBytes)
	o.Policy = func(messenger.Peer) messenger.Policy { return s.policy }
	if _, anyPort := cutAnyPort(s.publicAddr); s.bindAddr != "" && !anyPort {
		o.Advertise = s.publicAddr
	}
	var err error
	if o.Security.Keyring, err = c.loadKeyring(); err != nil {
		return messenger.Options{}, fmt.Errorf("config: %w", err)
	}
	return o, nil
}

// RDMAOptions returns the ms_async_rdma_* options, even if ms_type does not select RDMA.
func (c *Config) RDMAOptions() rdma.Options { return c.settings.rdmaOptions() }
