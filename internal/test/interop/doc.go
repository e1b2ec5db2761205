// Package interop has no code, only the tests against real Ceph daemons and
// clients. They use whichever release is first on the PATH.
package interop
