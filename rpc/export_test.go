package rpc

// Held returns the bytes that count against MaxBytes.
func (s *Server) Held() int64 { return s.usage.bytes.Load() }
