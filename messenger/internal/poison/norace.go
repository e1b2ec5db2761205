//go:build !race

package poison

// Enabled is true under the race detector.
const Enabled = false
