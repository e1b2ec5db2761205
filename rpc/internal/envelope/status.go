package envelope

import (
	"unicode/utf8"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// SetStatus puts s in e. A nil one is OK.
func (e *Envelope) SetStatus(s *status.Status) {
	if e.Code, e.Text, e.Details = s.Code(), s.Message(), nil; e.Code == codes.OK {
		return
	}
	if details := s.Proto().GetDetails(); len(details) > 0 {
		// As in gRPC, details that cannot be marshalled are left out.
		if encoded, err := proto.Marshal(&spb.Status{Details: details}); err == nil {
			e.Details = encoded
		}
	}
}

// Err returns e's status as an error, or nil if it is OK.
func (e *Envelope) Err() error {
	if e.Code == codes.OK {
		return nil
	}
	s := new(spb.Status)
	if err := proto.Unmarshal(e.Details, s); err != nil {
		return status.Errorf(codes.Internal, "rpc: the details of a status of %v are garbled: %v", e.Code, err)
	}
	if s.Code, s.Message = int32(e.Code), e.Text; !utf8.ValidString(e.Text) {
		s.Message = string([]rune(e.Text))
	}
	return status.ErrorProto(s)
}
