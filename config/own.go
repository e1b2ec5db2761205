package config

import (
	"fmt"
	"strconv"

	"github.com/spf13/pflag"
)

// An ownOption is one of the program's, from Sources.Options.
type ownOption struct {
	flag *pflag.Flag
	text string // the program may change its variable later
}

func ownOptions(flags *pflag.FlagSet) (own []ownOption) {
	if flags != nil {
		flags.VisitAll(func(f *pflag.Flag) { own = append(own, ownOption{f, f.DefValue}) })
	}
	return own
}

func (s *settings) ownGroup() group {
	g := group{title: "The program's own"}
	for i := range s.own {
		o := &s.own[i]
		kind := o.flag.Value.Type()
		if kind == "string" {
			kind = kindText
		}
		g.options = append(g.options, option{optionName(o.flag.Name), value{kind, "", func() string { return o.text }, o.set}, o.flag.Usage})
	}
	return g
}

// set takes a bool and a time in the forms that our own options have.
func (o *ownOption) set(text string) (err error) {
	switch o.flag.Value.Type() {
	case "bool":
		var on bool
		err = boolean(&on).set(text)
		text = strconv.FormatBool(on)
	case "duration":
		if d, notSeconds := parseSeconds(text); notSeconds == nil {
			text = d.String()
		}
	}
	if err == nil {
		err = o.flag.Value.Set(text)
	}
	o.text = o.flag.Value.String()
	return err
}

// checkNames refuses a program's option that has the name of another.
func (s *settings) checkNames() (names vocabulary, err error) {
	for _, o := range s.options() {
		if names.has(o.name) || o.name == "" {
			return nil, fmt.Errorf("the name %q in Sources.Options is empty, or taken; choose another", o.name)
		}
		names = append(names, o.name)
	}
	return names, nil
}
