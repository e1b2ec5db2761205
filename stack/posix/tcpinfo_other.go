//go:build !linux

package posix

import "github.com/asyncmsgr/msgr/stack"

func tcpInfo(int) *stack.TCPInfo { return nil }
