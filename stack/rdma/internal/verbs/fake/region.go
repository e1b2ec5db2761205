package fake

import (
	"fmt"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// A region is what the fabric knows of a verbs.Region.
type region struct {
	public   *verbs.Region
	device   *device
	domain   verbs.Domain // nil for the device's
	exporter *queuePair   // nil for local memory
	users    int          // requests and receives that the device may still touch it for
}

func (d *device) registerLocked(n int, in verbs.Domain, exporter *queuePair) (*verbs.Region, error) {
	f, h := d.fabric, d.host
	if n <= 0 {
		return nil, f.misuseLocked("a region of %d bytes", n)
	}
	if limit := h.config.Pinnable; limit > 0 && h.pinned+int64(n) > limit {
		return nil, fmt.Errorf("fake: pin %d bytes beside %d, with a memlock limit of %d bytes", n, h.pinned, limit)
	}
	f.serial++
	public := &verbs.Region{Mem: make([]byte, n), Addr: uint64(f.serial) << 36, LKey: f.serial}
	r := &region{public: public, device: d, domain: in, exporter: exporter}
	if exporter != nil {
		public.RKey = f.serial
		exporter.exports = append(exporter.exports, r)
	}
	public.Free = func() error {
		defer f.lock().Unlock()
		if f.regions[public] == nil {
			return f.misuseLocked("second Free of a region")
		}
		delete(f.regions, public)
		f.stats.Regions--
		h.pinned -= int64(n)
		poison(public.Mem)
		if r.users > 0 {
			return f.misuseLocked("Free of a region that %d requests use", r.users)
		}
		if exporter != nil && !exporter.closed {
			return f.misuseLocked("Free of an exported region before its queue pair's Close")
		}
		return nil
	}
	f.regions[public] = r
	f.stats.Regions++
	h.pinned += int64(n)
	return public, nil
}

// A span is local memory that a posted request uses.
type span struct {
	bytes  []byte
	region *region // nil for inline bytes
}

// claimLocked checks a request's memory, and holds it until release.
// For a READ, memory that q exported will do too.
func (q *queuePair) claimLocked(public *verbs.Region, off, n int, read bool) (span, error) {
	d := q.device
	r := d.fabric.regions[public]
	switch {
	case r == nil || r.device != d || r.domain != q.config.Domain || r.exporter != nil && (r.exporter != q || !read):
		return span{}, d.fabric.misuseLocked("a request's region is freed, or not from its domain's Alloc")
	case off < 0 || n < 0 || n > len(public.Mem)-off:
		return span{}, d.fabric.misuseLocked("%d bytes at %d in a region of %d", n, off, len(public.Mem))
	}
	r.users++
	return span{public.Mem[off : off+n], r}, nil
}

func (s span) release() {
	if s.region != nil {
		s.region.users--
	}
}

// poison overwrites memory that its user has given up, so that a later look at
// it shows in a test's bytes and to the race detector.
func poison(p []byte) {
	if len(p) == 0 {
		return
	}
	p[0] = 0xdb
	for done := 1; done < len(p); done *= 2 {
		copy(p[done:], p[:done])
	}
}
