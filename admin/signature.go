package admin

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// describePrefix is the command that a client sends before any other.
const describePrefix = "get_command_descriptions"

// A description is a Command as `ceph daemon` wants to hear of it.
type description[Part any] struct {
	Sig  []Part `json:"sig"` // the prefix's words, then an argDescription for each argument
	Help string `json:"help"`
}

type argDescription struct {
	Name    string          `json:"name"`
	Type    string          `json:"type"`
	Strings string          `json:"strings,omitempty"`
	N       string          `json:"n,omitempty"`
	Req     json.RawMessage `json:"req,omitempty"` // false; older daemons put it in quotes
}

func (t Type) cephName() string {
	return [...]string{String: "CephString", Int: "CephInt", Float: "CephFloat", Bool: "CephBool"}[t]
}

func describe(commands []Command) object {
	var all object
	for i, c := range commands {
		d := description[any]{Help: c.Help}
		for word := range strings.FieldsSeq(c.Prefix) {
			d.Sig = append(d.Sig, word)
		}
		for _, a := range c.Args {
			d.Sig = append(d.Sig, describeArg(a))
		}
		all.add(fmt.Sprintf("cmd%03d", i), d)
	}
	return all
}

func describeArg(a Arg) argDescription {
	d := argDescription{Name: a.Name, Type: a.Type.cephName()}
	if len(a.Choices) > 0 {
		d.Type, d.Strings = "CephChoices", strings.Join(a.Choices, "|")
	}
	if a.Repeated {
		d.N = "N"
	}
	if a.Optional {
		d.Req = json.RawMessage("false")
	}
	return d
}

// parseDescriptions is the reverse of describe. A type that only Ceph has,
// such as CephPgid, becomes a String for the daemon to check.
func parseDescriptions(body []byte) ([]Command, error) {
	var all map[string]description[json.RawMessage]
	if err := json.Unmarshal(body, &all); err != nil {
		return nil, err
	}
	var commands []Command
	for _, key := range slices.Sorted(maps.Keys(all)) {
		c := Command{Help: all[key].Help}
		var words []string
		for _, part := range all[key].Sig {
			var word string
			if json.Unmarshal(part, &word) == nil {
				words = append(words, word)
				continue
			}
			var d argDescription
			if err := json.Unmarshal(part, &d); err != nil {
				return nil, err
			}
			c.Args = append(c.Args, d.arg())
		}
		c.Prefix = strings.Join(words, " ")
		commands = append(commands, c)
	}
	return commands, nil
}

func (d argDescription) arg() Arg {
	a := Arg{Name: d.Name, Optional: strings.Trim(string(d.Req), `"`) == "false", Repeated: d.N == "N"}
	for t := String; t <= Bool; t++ {
		if d.Type == t.cephName() {
			a.Type = t
		}
	}
	if d.Type == "CephChoices" {
		a.Choices = strings.Split(d.Strings, "|")
	}
	return a
}
