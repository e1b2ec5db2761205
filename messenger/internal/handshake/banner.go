package handshake

import (
	"errors"
	"io"
	"strings"
	"syscall"

	"github.com/asyncmsgr/msgr/internal/denc"
)

const (
	bannerMagic   = "ceph v2\n"
	featuresSize  = 16
	bannerSize    = len(bannerMagic) + 2 + featuresSize
	maxBannerTail = 256

	featureRevision1 = 1 << 0
	featureExtended  = 1 << 62 // ours: the peer is this library
	featureWindows   = 1 << 61 // ours: it keeps to windows
	featureNoDataSum = 1 << 60 // ours: it would rather not sum the data of messages
)

// A foreigner is another protocol, recognized by its first bytes. In start, ? matches a hex digit.
type foreigner struct{ start, speaks string }

func foreigners() []foreigner {
	const (
		http = "HTTP; check the address and port"
		tls  = "TLS, and this end does not; set ms_tls_cert, ms_tls_key and ms_tls_ca at both ends or at neither, or check the address and port"
	)
	return []foreigner{
		{"GET ", http}, {"HEAD ", http}, {"POST ", http}, {"PUT ", http}, {"DELETE ", http}, {"OPTIONS ", http},
		{"PATCH ", http}, {"CONNECT ", http}, {"TRACE ", http}, {"HTTP/", http},
		{"PRI * ", "HTTP/2 or gRPC; check the address and port"},
		{"\x16\x03", tls}, {"\x15\x03", tls},
		{"SSH-", "SSH; check the address and port"},
		{"ceph v0", "msgr1, which is not spoken here; use a v2 address (a monitor's is on port 3300)"},
		{"????:", "Ceph's RDMA set-up; use the same ms_type at both ends"},
		{"msgr-rdma", "the RDMA stack's set-up; use the same ms_type at both ends"},
		{"msgr-rt", "the router's protocol; list a router in ms_routers, and dial a messenger"},
	}
}

// match reports whether got agrees with f as far as both go.
func (f foreigner) match(got []byte) bool {
	for i := range min(len(got), len(f.start)) {
		if got[i] != f.start[i] && (f.start[i] != '?' || strings.IndexByte("0123456789abcdef", got[i]) < 0) {
			return false
		}
	}
	return true
}

// identify names the protocol that got begins, or says whether more bytes might.
func identify(got []byte) (speaks string, undecided bool) {
	for _, f := range foreigners() {
		if !f.match(got) {
			continue
		}
		if len(got) >= len(f.start) {
			return f.speaks, false
		}
		undecided = true
	}
	return "", undecided
}

// exchangeBanners returns the features that both ends support, or io.EOF if
// the peer left without a byte.
func exchangeBanners(rw io.ReadWriter, supported uint64) (uint64, error) {
	const required = 0
	// Read even if the write fails: a peer that hung up may have sent bytes that identify
	// its protocol.
	_, writeErr := rw.Write(denc.AppendU64(denc.AppendU64(denc.AppendU16([]byte(bannerMagic), featuresSize), supported), required))
	banner, err := readBanner(rw)
	if err != nil {
		return 0, err
	}
	d := denc.NewDecoder(banner[len(bannerMagic):])
	size, theirs, demanded := int(d.U16()), d.U64(), d.U64()
	switch {
	case size < featuresSize || size > featuresSize+maxBannerTail:
		return 0, refusal(Malformed, "a banner with %d bytes of features, want %d", size, featuresSize)
	case demanded&^supported != 0:
		return 0, refusal(ForeignProtocol, "the peer requires msgr2 features %#x, which are not offered here (0x1 is revision 2.1, 0x2 compression)", demanded&^supported)
	case writeErr != nil:
		return 0, writeErr
	}
	_, err = io.ReadFull(rw, make([]byte, size-featuresSize))
	return supported & theirs, midHandshake(err)
}

// readBanner returns as soon as the bytes so far identify another protocol, because such a
// peer may send little and then wait.
func readBanner(r io.Reader) ([]byte, error) {
	banner := make([]byte, 0, bannerSize)
	for {
		n, err := r.Read(banner[len(banner):bannerSize])
		banner = banner[:len(banner)+n]
		if !(foreigner{start: bannerMagic}).match(banner) {
			speaks, undecided := identify(banner)
			if speaks != "" {
				return nil, refusal(ForeignProtocol, "the peer seems to speak %s", speaks)
			}
			if !undecided || err != nil {
				return nil, refusal(ForeignProtocol, "the peer does not speak msgr2: it began with %+q; check the address and port", banner)
			}
		}
		switch {
		case len(banner) == bannerSize:
			return banner, nil
		case len(banner) == 0 && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)):
			return nil, io.EOF
		case err != nil:
			return nil, midHandshake(err)
		}
	}
}

// midHandshake turns io.EOF into io.ErrUnexpectedEOF, so that io.EOF means only a peer
// that sent nothing.
func midHandshake(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
