package discovery

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/Mellanox/rdmamap"
)

func deviceNames() ([]string, error) {
	// rdmamap gives the same answer for no devices and for no permission.
	if _, err := os.ReadDir(rdmamap.RdmaClassDir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list RDMA devices: %w", err)
	}
	names := rdmamap.GetRdmaDeviceList()
	slices.Sort(names)
	return names, nil
}

func portNumbers(device string) []int {
	var numbers []int
	for _, name := range rdmamap.GetPorts(device) {
		if number, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// HasPort reports whether the host has this port.
func HasPort(device string, port int) bool { return slices.Contains(portNumbers(device), port) }

func deviceDir(device string) string { return filepath.Join(rdmamap.RdmaClassDir, device) }

// A Counter is one of the numbers that a port keeps about all of its users.
type Counter struct {
	Name  string
	Value uint64
}

// Counters returns a port's standard and driver counters, by name.
// It returns none for a port that is gone.
func Counters(device string, port int) []Counter {
	// A driver may lack either folder, as Soft-RoCE lacks the first.
	standard, _ := rdmamap.GetRdmaSysfsStats(device, port)
	driver, _ := rdmamap.GetRdmaSysfsHwStats(device, port)
	var counters []Counter
	for _, entry := range slices.Concat(standard, driver) {
		if entry.Name != "lifespan" { // a setting: how long the kernel caches the others
			counters = append(counters, Counter(entry))
		}
	}
	slices.SortStableFunc(counters, func(a, b Counter) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(counters, func(a, b Counter) bool { return a.Name == b.Name })
}
