package rpc

import "context"

// Held returns the bytes that count against MaxBytes.
func (s *Server) Held() int64 { return s.usage.bytes.Load() }

// WithLookupHost returns options under which lookup resolves the names of a target.
func WithLookupHost(lookup func(ctx context.Context, host string) ([]string, error)) ClientOptions {
	return ClientOptions{lookupHost: lookup}
}
