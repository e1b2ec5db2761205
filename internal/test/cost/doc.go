// Package cost holds the tests that guard speed by what does not depend on
// time: the allocations, system calls, copies, instructions and locks of a message.
package cost
