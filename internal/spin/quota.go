package spin

import (
	"fmt"
	"io/fs"
	"math"
	"path"
	"slices"
	"strings"
)

// quota returns how many whole processors the process's cgroups let it keep
// busy. GOMAXPROCS does not tell: it rounds a quota up, and to 2 at least.
func quota(root fs.FS) uint64 {
	processors := uint64(math.MaxUint64)
	for line := range strings.Lines(read(root, "proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 {
			continue
		}
		mount, files := "sys/fs/cgroup", []string{"cpu.max"}
		if slices.Contains(strings.Split(fields[1], ","), "cpu") { // version 1
			mount, files = "sys/fs/cgroup/cpu", []string{"cpu.cfs_quota_us", "cpu.cfs_period_us"}
		} else if fields[1] != "" {
			continue
		}
		// Each ancestor binds too, and a container may see its own group as the root.
		for group := path.Join("/", fields[2]); ; group = path.Dir(group) {
			var text string
			for _, file := range files {
				text += read(root, path.Join(mount, group, file)) + " "
			}
			var allowed, period uint64 // "max" and -1, which mean no limit, do not parse
			if _, err := fmt.Sscan(text, &allowed, &period); err == nil && period > 0 {
				processors = min(processors, allowed/period)
			}
			if group == "/" {
				break
			}
		}
	}
	return processors
}

// read returns nothing for a file that is not there.
func read(root fs.FS, name string) string {
	text, _ := fs.ReadFile(root, name)
	return string(text)
}
