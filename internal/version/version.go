// Package version reports which version of msgr is built into the program. It reads
// the build information that the go command records, so it needs no linker flags, and
// works when msgr is a dependency.
package version

import (
	"runtime/debug"
	"strings"
)

const (
	module  = "github.com/asyncmsgr/msgr"
	unknown = "devel"
)

// String returns the module's version as the go command recorded it, such as
// "v1.2.0" or a pseudo-version that ends in the commit, or else "devel".
func String() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return unknown
	}
	return of(info)
}

func of(info *debug.BuildInfo) string {
	for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
		if m.Path != module {
			continue
		}
		if m.Replace != nil {
			m = m.Replace
		}
		if strings.HasPrefix(m.Version, "v") {
			return m.Version
		}
	}
	return unknown
}

// Stable reports whether v is a tagged release with no changes on top.
func Stable(v string) bool { return v != unknown && !strings.ContainsAny(v, "-+") }
