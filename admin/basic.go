package admin

import "github.com/asyncmsgr/msgr/internal/version"

// protocolVersion is the reply to "0". collectd wants exactly one byte.
const protocolVersion verbatim = "2"

// basicCommands are the commands about the server itself. As in Ceph, help
// leaves out a command that has no Help.
func basicCommands(t *table) []Command {
	return []Command{
		{Prefix: "0", Run: Snapshot(func() verbatim { return protocolVersion })},
		{Prefix: "help", Help: "list the commands", Run: Snapshot(func() object { return help(t.sorted()) })},
		{Prefix: describePrefix, Help: "list the commands with their arguments", Run: Snapshot(func() object { return describe(t.sorted()) })},
		{Prefix: "version", Help: "show the version of msgr", Run: Snapshot(release)},
	}
}

func help(commands []Command) object {
	var all object
	for _, c := range commands {
		if c.Help != "" {
			all.add(c.Prefix, c.Help)
		}
	}
	return all
}

func release() object {
	v, kind := version.String(), "dev"
	if version.Stable(v) {
		kind = "stable"
	}
	return object{{"version", v}, {"release", "msgr"}, {"release_type", kind}}
}
