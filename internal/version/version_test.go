package version

import (
	"runtime/debug"
	"testing"
)

func TestVersionIsTheLibrarysNotTheHosts(t *testing.T) {
	host := debug.Module{Path: "example.com/host", Version: "v9.0.0"}
	embedded := func(m debug.Module) debug.BuildInfo { return debug.BuildInfo{Main: host, Deps: []*debug.Module{&m}} }
	for name, tt := range map[string]struct {
		info   debug.BuildInfo
		want   string
		stable bool
	}{
		"own command":        {debug.BuildInfo{Main: debug.Module{Path: module, Version: "v1.2.0"}}, "v1.2.0", true},
		"edited tree":        {debug.BuildInfo{Main: debug.Module{Path: module, Version: "v1.2.0+dirty"}}, "v1.2.0+dirty", false},
		"go run":             {debug.BuildInfo{Main: debug.Module{Path: module, Version: "(devel)"}}, "devel", false},
		"embedded":           {embedded(debug.Module{Path: module, Version: "v1.3.0-rc.1"}), "v1.3.0-rc.1", false},
		"replaced by a path": {embedded(debug.Module{Path: module, Version: "v1.0.0", Replace: &debug.Module{Path: "../msgr"}}), "devel", false},
	} {
		if got := of(&tt.info); got != tt.want || Stable(got) != tt.stable {
			t.Errorf("%s: got %q, stable %v; want %q, %v", name, got, Stable(got), tt.want, tt.stable)
		}
	}
}
