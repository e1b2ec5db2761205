package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// A Type is the type of a command's argument.
type Type uint8

// The argument types. Read each with the [Args] method of the same name.
const (
	String Type = iota
	Int
	Float
	Bool
)

// An Arg declares one argument of a [Command]. Clients use the declaration to parse a
// command line, and the server validates each request against it before calling Run.
type Arg struct {
	Name     string   // letters, digits and '_'; not "prefix" or "format"
	Type     Type     // defaults to String
	Choices  []string // for a String, the allowed values; empty allows any
	Optional bool     // the argument may be omitted
	Repeated bool     // for a String, accept one or more values; see [Args.Strings]
}

func (a Arg) check() error {
	switch {
	case !validWord.MatchString(a.Name) || strings.ContainsAny(a.Name, ".-"):
		return errors.New("a name is letters, digits and '_'")
	case a.Type > Bool:
		return fmt.Errorf("unknown Type %d", a.Type)
	case a.Type != String && (a.Repeated || len(a.Choices) > 0):
		return errors.New("only a String can be Repeated or have Choices")
	case strings.Contains(strings.Join(a.Choices, ""), "|"):
		return errors.New("a choice cannot contain '|'")
	}
	return nil
}

func (a Arg) usage() string {
	text := strings.ToUpper(a.Name)
	switch {
	case a.Type == Bool:
		text = "--" + a.Name
	case len(a.Choices) > 0:
		text = strings.Join(a.Choices, "|")
	}
	if a.Repeated {
		text += "..."
	}
	if a.Optional {
		text = "[" + text + "]"
	}
	return text
}

// parse returns one value of a as a string, int64, float64 or bool.
func (a Arg) parse(text string) (any, error) {
	var want string
	switch a.Type {
	case String:
		if len(a.Choices) == 0 || slices.Contains(a.Choices, text) {
			return text, nil
		}
		want = "one of " + strings.Join(a.Choices, ", ")
	case Int:
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			return n, nil
		}
		want = "a whole number of at most 64 bits"
	case Float:
		if f, err := strconv.ParseFloat(text, 64); err == nil && !math.IsNaN(f) && !math.IsInf(f, 0) {
			return f, nil
		}
		want = "a number"
	case Bool:
		if b, err := strconv.ParseBool(strings.ToLower(text)); err == nil {
			return b, nil
		}
		want = "true or false"
	}
	return nil, fmt.Errorf("%s is %.80q, but must be %s", a.Name, text, want)
}

// Args holds the validated arguments of one request. Its methods return the zero value
// for an argument that was omitted or has another type.
type Args struct{ values map[string]any }

// Has reports whether the request included the named argument.
func (a Args) Has(name string) bool { return a.values[name] != nil }

// String returns the value of a String argument that is not Repeated.
func (a Args) String(name string) string { return valueOf[string](a, name) }

// Strings returns the values of a Repeated argument.
func (a Args) Strings(name string) []string { return valueOf[[]string](a, name) }

// Int returns the value of an Int argument.
func (a Args) Int(name string) int64 { return valueOf[int64](a, name) }

// Float returns the value of a Float argument.
func (a Args) Float(name string) float64 { return valueOf[float64](a, name) }

// Bool returns the value of a Bool argument.
func (a Args) Bool(name string) bool { return valueOf[bool](a, name) }

func valueOf[T any](a Args, name string) T {
	v, _ := a.values[name].(T)
	return v
}

func (a Args) put(arg Arg, text string) error {
	v, err := arg.parse(text)
	if err != nil {
		return err
	}
	if arg.Repeated {
		v = append(a.Strings(arg.Name), text)
	}
	a.values[arg.Name] = v
	return nil
}

func (a Args) checkComplete(c Command) error {
	for _, arg := range c.Args {
		if !arg.Optional && !a.Has(arg.Name) {
			return fmt.Errorf("%s is missing", arg.Name)
		}
	}
	return nil
}

// argsFromJSON ignores the fields that c does not declare, as Ceph does.
func argsFromJSON(c Command, fields map[string]json.RawMessage) (Args, error) {
	args := Args{make(map[string]any)}
	for _, arg := range c.Args {
		raw := fields[arg.Name]
		if raw == nil || string(raw) == "null" {
			continue
		}
		items := []json.RawMessage{raw}
		if arg.Repeated && raw[0] == '[' {
			items = nil
			if err := json.Unmarshal(raw, &items); err != nil {
				return args, err
			}
		}
		for _, item := range items {
			if item[0] == '[' || item[0] == '{' {
				return args, fmt.Errorf("%s must be a single value, not a list or an object", arg.Name)
			}
			var text string
			if json.Unmarshal(item, &text) != nil {
				text = string(item) // a number, true or false
			}
			if err := args.put(arg, text); err != nil {
				return args, err
			}
		}
	}
	return args, args.checkComplete(c)
}

// argsFromWords takes values in order, or by name as --name=value, --name value
// or, for a Bool, --name.
func argsFromWords(c Command, words []string) (Args, error) {
	args := Args{make(map[string]any)}
	var unnamed []string
	for i := 0; i < len(words); i++ {
		flag, isFlag := strings.CutPrefix(words[i], "--")
		if !isFlag {
			unnamed = append(unnamed, words[i])
			continue
		}
		name, text, hasText := strings.Cut(flag, "=")
		at := slices.IndexFunc(c.Args, func(a Arg) bool { return a.Name == strings.ReplaceAll(name, "-", "_") })
		switch {
		case at < 0:
			return args, fmt.Errorf("unknown flag %.80q", "--"+name)
		case hasText:
		case c.Args[at].Type == Bool:
			text = "true"
		case i+1 == len(words):
			return args, fmt.Errorf("--%s needs a value", name)
		default:
			i++
			text = words[i]
		}
		if err := args.put(c.Args[at], text); err != nil {
			return args, err
		}
	}
	if err := args.putInOrder(c, unnamed); err != nil {
		return args, err
	}
	return args, args.checkComplete(c)
}

// putInOrder assigns positional words to arguments. It skips an optional argument if
// the next word is not valid for it.
func (a Args) putInOrder(c Command, words []string) error {
	var unsuited error
	for _, arg := range c.Args {
		for len(words) > 0 && (arg.Repeated || !a.Has(arg.Name)) {
			if err := a.put(arg, words[0]); err != nil {
				if !arg.Optional && !a.Has(arg.Name) {
					return err
				}
				if unsuited == nil {
					unsuited = err
				}
				break
			}
			words, unsuited = words[1:], nil
		}
	}
	if len(words) > 0 && unsuited == nil {
		return fmt.Errorf("%.80q is one word too many", words[0])
	}
	return unsuited
}

func usageError(c Command, err error) error {
	return fmt.Errorf("%w; usage: %s", err, c.usage())
}
