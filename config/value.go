package config

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// A value is one field of settings, as text. What get gives, set takes.
type value struct {
	kind    string // "size", "time", ...
	allowed string // the range or the choices, if the kind does not say
	get     func() string
	set     func(string) error
}

func bind[T any](field *T, kind, allowed string, parse func(string) (T, error), format func(T) string) value {
	return value{kind, allowed, func() string { return format(*field) }, func(text string) error {
		parsed, err := parse(text)
		if err == nil {
			*field = parsed
		}
		return err
	}}
}

func verbatim[T ~string](s T) string { return string(s) }

// The values of this kind have their $variables expanded.
const kindText = "text"

func text(field *string) value {
	return bind(field, kindText, "", func(s string) (string, error) { return s, nil }, verbatim)
}

// A secret's text appears in no output. It is checked where it is used.
const kindSecret, hidden = "secret", "(hidden)"

func secret(field *string) value {
	return bind(field, kindSecret, "", func(s string) (string, error) { return s, nil }, hide)
}

func hide(text string) string {
	if text == "" {
		return ""
	}
	return hidden
}

func boolean(field *bool) value {
	return bind(field, "bool", "", func(s string) (bool, error) {
		switch strings.ToLower(s) {
		case "true", "yes", "on", "1":
			return true, nil
		case "false", "no", "off", "0":
			return false, nil
		}
		return false, errors.New("write true or false")
	}, strconv.FormatBool)
}

func choice(field *string, choices ...string) value {
	return bind(field, "choice", strings.Join(choices, ", "), func(s string) (string, error) { return choose(s, choices) }, verbatim)
}

func choose[T ~string](word string, choices []T) (T, error) {
	names := make([]string, len(choices))
	for i, c := range choices {
		if names[i] = string(c); strings.EqualFold(word, names[i]) {
			return c, nil
		}
	}
	return "", fmt.Errorf("the nearest is %s; the choices are %s", nearest(strings.ToLower(word), names), strings.Join(names, ", "))
}

// choiceList is some of the choices, in order of preference.
func choiceList[T ~string](field *[]T, choices ...T) value {
	return list(field, join(choices, verbatim, ", "), func(s string) (T, error) { return choose(s, choices) }, verbatim)
}

func list[T any](field *[]T, allowed string, parse func(string) (T, error), format func(T) string) value {
	isSeparator := func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) }
	return bind(field, "list", allowed,
		func(s string) ([]T, error) { return parseEach(strings.FieldsFunc(s, isSeparator), parse) },
		func(items []T) string { return join(items, format, ",") })
}

func parseEach[T any](words []string, parse func(string) (T, error)) ([]T, error) {
	items := make([]T, len(words))
	for i, word := range words {
		var err error
		if items[i], err = parse(word); err != nil && len(words) > 1 {
			return nil, fmt.Errorf("for %.80q, %w", word, err)
		} else if err != nil {
			return nil, err
		}
	}
	return items, nil
}

func join[T any](items []T, format func(T) string, separator string) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = format(item)
	}
	return strings.Join(words, separator)
}

// Upper bounds for what has no natural one. They keep products and sums from overflowing.
const (
	manyItems = 1 << 30
	manyBytes = min(1<<50, math.MaxInt)
)

// As in Ceph, K is 1024 in a size and 1000 in a count.
func size(field *int, low, high int) value {
	return bind(field, "size", span(low, high), func(s string) (int, error) {
		return parseScaled(s, 1024, low, high, "a size such as 4096, 64K or 16M")
	}, strconv.Itoa)
}

func count(field *int, low, high int) value {
	return bind(field, "count", span(low, high), func(s string) (int, error) { return parseCount(s, low, high) }, strconv.Itoa)
}

// countOrAuto is nil for "auto", which Ceph writes as -1.
func countOrAuto(field **int, low, high int) value {
	return bind(field, "count", span(low, high)+", auto", func(s string) (*int, error) {
		if strings.EqualFold(s, "auto") || s == "-1" {
			return nil, nil
		}
		n, err := parseCount(s, low, high)
		return &n, err
	}, func(n *int) string {
		if n == nil {
			return "auto"
		}
		return strconv.Itoa(*n)
	})
}

// partitionKey is a P_Key in hex, as every InfiniBand tool writes it. A bare 8001 could mean either base.
func partitionKey(field *int) value {
	return bind(field, "key", "0x0001 to 0xffff, auto", func(s string) (int, error) {
		if strings.EqualFold(s, "auto") {
			return 0, nil
		}
		digits, hex := strings.CutPrefix(strings.ToLower(s), "0x")
		key, err := strconv.ParseUint(digits, 16, 16)
		if !hex || err != nil || key&0x7fff == 0 {
			return 0, errors.New("write a P_Key in hex, such as 0x8001, or auto")
		}
		return int(key), nil
	}, func(key int) string {
		if key == 0 {
			return "auto"
		}
		return fmt.Sprintf("%#04x", key)
	})
}

func parseCount(s string, low, high int) (int, error) {
	return parseScaled(s, 1000, low, high, "a whole number")
}

func span(low, high int) string {
	if high == manyItems || high == manyBytes {
		return fmt.Sprintf("%d or more", low)
	}
	return fmt.Sprintf("%d to %d", low, high)
}

var scaledNumber = regexp.MustCompile(`^([-+]?\d{1,30}(?:\.\d{1,30})?)\s*(?:([kmgt])(i?))?(b?)$`)

func parseScaled(s string, base int64, low, high int, want string) (int, error) {
	match := scaledNumber.FindStringSubmatch(strings.ToLower(s))
	if match == nil || base != 1024 && match[3]+match[4] != "" {
		return 0, errors.New("write " + want)
	}
	n, _ := new(big.Rat).SetString(match[1]) // the pattern admits only decimals
	for range slices.Index([]string{"", "k", "m", "g", "t"}, match[2]) {
		n.Mul(n, big.NewRat(base, 1))
	}
	// 1.000 may be a thousand, so a fraction needs a unit.
	if !n.IsInt() || match[2] == "" && strings.Contains(match[1], ".") {
		return 0, errors.New("write " + want)
	}
	if whole := n.Num(); whole.IsInt64() && whole.Int64() >= int64(low) && whole.Int64() <= int64(high) {
		return int(whole.Int64()), nil
	}
	return 0, fmt.Errorf("the range is %d to %d", low, high)
}

// seconds is a time above zero, and secondsOrZero one that may be zero.
func seconds(field *time.Duration) value {
	return bind(field, "time", "", func(s string) (time.Duration, error) {
		d, err := parseSeconds(s)
		if err == nil && d == 0 {
			err = errors.New("it must be above 0")
		}
		return d, err
	}, formatSeconds)
}

func secondsOrZero(field *time.Duration) value {
	return bind(field, "time", "", parseSeconds, formatSeconds)
}

func parseSeconds(s string) (time.Duration, error) {
	if strings.Trim(s, "0123456789.+-") == "" {
		s += "s"
	}
	if number, unit, spaced := strings.Cut(s, " "); spaced && strings.IndexFunc(unit, unicode.IsLetter) == 0 {
		s = number + unit
	}
	d, err := time.ParseDuration(strings.ToLower(s))
	if err != nil {
		return 0, errors.New("write seconds, such as 50 or 0.2, or a time such as 200ms or 2m")
	} else if d < 0 {
		return 0, errors.New("it must not be negative")
	}
	return d, nil
}

func formatSeconds(d time.Duration) string {
	return strings.TrimSuffix(strings.TrimRight(fmt.Sprintf("%d.%09d", d/time.Second, d%time.Second), "0"), ".")
}

func microseconds(field *time.Duration) value {
	const most = 10_000_000
	return bind(field, "count", span(0, most), func(s string) (time.Duration, error) {
		n, err := parseScaled(s, 1000, 0, most, "a whole number of microseconds")
		return time.Duration(n) * time.Microsecond, err
	}, func(d time.Duration) string { return strconv.FormatInt(d.Microseconds(), 10) })
}

func probability(field *float64) value {
	return bind(field, "number", "0 to 1", func(s string) (float64, error) {
		p, err := strconv.ParseFloat(s, 64)
		if err != nil || !(p >= 0 && p <= 1) {
			return 0, errors.New("write a number from 0 to 1, such as 0.05")
		}
		return p, nil
	}, func(p float64) string { return strconv.FormatFloat(p, 'f', -1, 64) })
}

func fileMode(field *fs.FileMode) value {
	const owner = 0o600
	return bind(field, "mode", "0600 to 0777", func(s string) (fs.FileMode, error) {
		if s == "" { // Ceph's default
			return owner, nil
		}
		// The owner's bits also catch a mode that was turned into decimal on its way here.
		mode, err := strconv.ParseUint(strings.TrimPrefix(s, "0o"), 8, 9)
		if err != nil || mode&owner != owner {
			return 0, errors.New(`write an octal mode that lets the owner read and write, such as "0660"`)
		}
		return fs.FileMode(mode), nil
	}, func(mode fs.FileMode) string { return fmt.Sprintf("%04o", uint32(mode)) })
}
