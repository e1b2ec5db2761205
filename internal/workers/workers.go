// Package workers defines the default and the limit for ms_async_op_threads, so that
// the messenger and the RDMA stack use the same number of workers.
package workers

import "runtime"

// Most is the largest number of workers.
const Most = 1024

// Default is one for every four processors, from 1 to 16.
func Default() int { return min(max(runtime.GOMAXPROCS(0)/4, 1), 16) }
