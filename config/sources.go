package config

import "github.com/spf13/pflag"

// Sources says where options come from. From weakest to strongest: the built-in
// defaults, Defaults, File, the environment (ms_type is MSGR_MS_TYPE), and Set.
type Sources struct {
	// File is YAML, TOML or JSON if its name ends so, and otherwise a
	// ceph.conf. No file is read if it is empty.
	File string

	// Name is the entity to be, as TYPE.ID: "client.admin" if empty.
	// It picks the sections of File that apply.
	Name string

	// Defaults and Set are KEY=VALUE pairs, of which the last wins.
	// Defaults are the program's, and Set the user's.
	Defaults, Set []string

	// Stacks are the program's own, by their names in ms_type.
	Stacks map[string]StackFunc

	// Options are the program's own, in a FlagSet that it does not parse. Each
	// comes from the same sources as ours, and is shown with them. Load sets their
	// variables. The flag cache-dir is the option cache_dir.
	Options *pflag.FlagSet
}

// AddFlags defines --config and --name, which set File and Name, and --set,
// --stack and --admin-socket, which add to Set, as does a flag for each of
// Options. A flag or a shorthand that is already defined is left alone.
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
