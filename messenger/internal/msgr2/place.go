package msgr2

import "github.com/asyncmsgr/msgr/stack"

// A placement is memory that the data of the present frame is read straight into.
type placement struct {
	memory stack.Buffer // empty if there is none
	owned  bool
}

// DataSize returns the size of the current message's data.
func (d *Decoder) DataSize() int { return d.preamble.lengths[segData] }

// Place may follow DataNext. The data goes to memory, which has DataSize bytes,
// and the Frame says only how much went there.
func (d *Decoder) Place(memory stack.Buffer) { d.place = placement{memory, false} }

// PlaceOwn is Place for memory that the Decoder takes over. It becomes the Frame's Data.
func (d *Decoder) PlaceOwn(memory stack.Buffer) { d.place = placement{memory, true} }

// Unplace ends all writing to the memory. The rest of the data is kept as usual.
func (d *Decoder) Unplace() {
	if d.place.owned {
		d.place.memory.Release()
	}
	d.place = placement{}
}

// Unfilled returns what is left of the memory. If that is not empty after
// NeedInput, read into it and call Filled, in place of Fill.
func (d *Decoder) Unfilled() stack.Buffer {
	if memory := d.place.memory; memory.Len() > 0 {
		return memory.Slice(d.Frame.Placed, memory.Len())
	}
	return stack.Buffer{}
}

// Filled says that n bytes were read into Unfilled.
func (d *Decoder) Filled(n int) {
	d.Received += uint64(n)
	d.placed(n)
}

// placeInput moves what was read ahead, and reports whether nothing is left to place.
func (d *Decoder) placeInput() bool {
	for d.place.memory.Len() > 0 {
		n := copy(d.Unfilled().Bytes(), d.in.current())
		if n == 0 {
			return false
		}
		d.in.offset += n
		d.placed(n)
	}
	return true
}

func (d *Decoder) placed(n int) {
	f := &d.Frame
	d.sumData(d.Unfilled().Bytes()[:n])
	if f.Placed, d.need, d.left = f.Placed+n, d.need-n, d.left-n; d.need > 0 {
		return
	}
	if d.place.owned {
		f.Data, f.Placed = append(f.Data, d.place.memory), 0
	}
	d.place = placement{}
}
