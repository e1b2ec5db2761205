package config

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/asyncmsgr/msgr/internal/denc"
)

// optionName is the same for all spellings of one key.
func optionName(key string) string {
	return strings.Join(strings.FieldsFunc(strings.ToLower(key), func(r rune) bool {
		return r == '_' || r == '-' || unicode.IsSpace(r)
	}), "_")
}

// A vocabulary is the names of the options.
type vocabulary []string

func (v vocabulary) has(name string) bool { return slices.Contains(v, name) }

// unknown is the error for a name that v does not have.
func (v vocabulary) unknown(name string) error {
	if isCephOnly(name) {
		return fmt.Errorf("%s is an option of Ceph's that msgr does not have", name)
	}
	// Lustre's names, such as peer_credits, are ours without the prefix.
	guess := nearest(name, v)
	if i := slices.IndexFunc(v, func(o string) bool { return strings.HasSuffix(o, "_"+name) }); i >= 0 {
		guess = v[i]
	}
	return fmt.Errorf("unknown option %.80q; the nearest is %s", name, guess)
}

// misspells reports whether a name that v does not have was meant as one of
// ours, among keys that may belong to other programs.
func (v vocabulary) misspells(name string) bool {
	if isCephOnly(name) {
		return false
	}
	family, _, _ := strings.Cut(name, "_")
	_, ofDaemon := denc.ParseType(family)
	meant := func(option string) bool {
		if len(option) < len("keyring") || option == "keyfile" { // keys, key_file and many others are somebody else's
			return false
		}
		if isRunTogether(name, option) {
			return true
		}
		// mds_session_timeout and os_type are one typo away from our options, but
		// belong to other programs.
		if strings.HasPrefix(option, "ms_") && family != "ms" && family != "sm" && (ofDaemon || len(option) < longName) {
			return false
		}
		return isSlip(name, option)
	}
	return strings.HasPrefix(name, "ms_async_rdma_") || strings.HasPrefix(name, "ms_router") || strings.HasPrefix(name, "ms_tls") || slices.ContainsFunc(v, meant)
}

// isRunTogether recognises msType and ms.type.
func isRunTogether(name, option string) bool {
	for _, c := range []byte(option) {
		if name != "" && (name[0] == c || name[0] == '.' && c == '_') {
			name = name[1:]
		} else if c != '_' {
			return false
		}
	}
	return name == ""
}

// A name this long is still recognised after two slips.
const longName = 12

// isSlip reports whether word could be a typo for right.
func isSlip(word, right string) bool {
	slips := 1
	if len(right) >= longName {
		slips = 2
	}
	return distance(word, right, slips) <= slips
}

func nearest(word string, candidates []string) string {
	const longest = 64 // no name is longer
	word = word[:min(len(word), longest)]
	return slices.MinFunc(candidates, func(a, b string) int { return distance(word, a, longest) - distance(word, b, longest) })
}

// distance counts the insertions, deletions, changes and swaps from a to b,
// and gives up once they exceed limit.
func distance(a, b string, limit int) int {
	if len(a) > len(b)+limit || len(b) > len(a)+limit {
		return limit + 1
	}
	width := len(b) + 1
	rows := make([]int, 3*width)
	older, above, row := rows[:width], rows[width:2*width], rows[2*width:]
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, above, row = above, row, older
		row[0] = i + 1
		for j := range len(b) {
			change := above[j]
			if a[i] != b[j] {
				change++
			}
			row[j+1] = min(change, above[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
		if slices.Min(row) > limit {
			return limit + 1
		}
	}
	return row[len(b)]
}
