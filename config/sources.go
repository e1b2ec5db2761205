package config

import "github.com/spf13/pflag"

// Sources tells [Load] where to read options from. In increasing order of precedence,
// the sources are the built-in defaults, Defaults, File, the environment, and Set. An
// option's environment variable is its name in upper case with the prefix MSGR_, such
// as MSGR_MS_TYPE.
type Sources struct {
	// File is the path of the configuration file, if any. It is parsed as YAML, TOML
	// or JSON if its extension is .yaml, .yml, .toml or .json, and as a ceph.conf
	// otherwise.
	File string

	// Name is the entity name to run as, in the form TYPE.ID. It also selects the
	// sections of File that apply. It defaults to "client.admin".
	Name string

	// Defaults and Set are lists of KEY=VALUE pairs. Defaults is for the program's own
	// defaults, and Set for the user's overrides. If a list repeats a key, the last
	// value wins.
	Defaults, Set []string

	// Stacks adds custom transports, keyed by the name that selects them in ms_type.
	Stacks map[string]StackFunc

	// Options declares the program's own options, as flags in a FlagSet that the
	// program does not parse itself. Load reads them from the same sources as the
	// built-in options and sets the flags' variables, and the admin socket shows them.
	// A flag named cache-dir becomes the option cache_dir.
	Options *pflag.FlagSet
}

// AddFlags defines command-line flags that fill in s when flags is parsed. --config
// (-c) and --name (-n) set File and Name. --set, --stack, --admin-socket and one flag
// for each of s.Options append to Set.
//
// Set s.Options before calling AddFlags. Flags and shorthands that flags already
// defines are left as they are.
func (s *Sources) AddFlags(flags *pflag.FlagSet) {
	var own pflag.FlagSet
	own.StringVarP(&s.File, "config", "c", s.File, "read options from `FILE`: ceph.conf, YAML, TOML or JSON")
	own.StringVarP(&s.Name, "name", "n", s.Name, "the entity to be, as `TYPE.ID`")
	adder := func(prefix string) func(string) error {
		return func(text string) error {
			s.Set = append(s.Set, prefix+text)
			return nil
		}
	}
	own.Func("set", "set an option, as `KEY=VALUE`; may be repeated", adder(""))
	own.Func("stack", "the `STACK`, such as posix or rdma (ms_type)", adder("ms_type="))
	own.Func("admin-socket", "serve the admin socket at `PATH` (admin_socket)", adder("admin_socket="))
	for _, o := range ownOptions(s.Options) {
		if f := *o.flag; own.Lookup(f.Name) == nil {
			f.Value = deferred{f.Value, adder(f.Name + "=")}
			if own.ShorthandLookup(f.Shorthand) != nil {
				f.Shorthand = ""
			}
			own.AddFlag(&f)
		}
	}
	own.VisitAll(func(f *pflag.Flag) {
		if flags.ShorthandLookup(f.Shorthand) != nil {
			f.Shorthand = ""
		}
	})
	flags.AddFlagSet(&own)
}

// A deferred flag leaves its value for Load to set, which weighs it against the other sources.
type deferred struct {
	pflag.Value
	note func(string) error
}

func (d deferred) Set(text string) error { return d.note(text) }
