package load

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const sizePrefixes = "KMG"

var sizeSyntax = regexp.MustCompile(`^(\d+) *(?:([KMG])I?)?B?$`)

// ParseSize reads a number of bytes such as 64, 4K or 1MiB. As in Ceph, K is 1024.
func ParseSize(text string) (int, error) {
	if parts := sizeSyntax.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text))); parts != nil {
		shift := 0
		if parts[2] != "" {
			shift = 10 * (1 + strings.Index(sizePrefixes, parts[2]))
		}
		if n, err := strconv.Atoi(parts[1]); err == nil && n <= MaxSize>>shift {
			return n << shift, nil
		}
	}
	return 0, fmt.Errorf("%q is not a size from 0 to 1G, such as 64, 4K or 1M", text)
}

// FormatSize returns the shortest exact form that ParseSize reads.
func FormatSize(n int) string {
	unit := ""
	for _, prefix := range sizePrefixes {
		if n == 0 || n%1024 != 0 {
			break
		}
		n, unit = n/1024, string(prefix)
	}
	return strconv.Itoa(n) + unit
}
