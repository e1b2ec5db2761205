//go:build linux && !race

package cost

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"reflect"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// A stepper runs one thread of a stopped copy of this program, an instruction at
// a time. The other threads stay stopped, and the thread's clock gains a nanosecond
// with each instruction, so the slow pace does not change what it does. The goroutine
// that uses a stepper must be locked to its thread.
type stepper struct {
	thread    int
	registers unix.PtraceRegs
	clock     uint64
	err       error // the first
}

func seize(thread int) *stepper {
	s := &stepper{thread: thread}
	s.note(unix.PtraceSeize(thread))
	s.awaitStop()
	return s
}

func (s *stepper) note(err error) { s.err = cmp.Or(s.err, err) }

func (s *stepper) awaitStop() {
	if s.err == nil {
		_, err := unix.Wait4(s.thread, nil, unix.WALL, nil)
		s.note(cmp.Or(err, unix.PtraceGetRegs(s.thread, &s.registers)))
	}
}

// pc is the address of the next instruction.
func (s *stepper) pc() uintptr { return uintptr(s.registers.Rip) }

// peek returns the other process's value of a package-level variable.
func (s *stepper) peek(variable *uint64) uint64 { return s.wordAt(reflect.ValueOf(variable).Pointer()) }

func (s *stepper) wordAt(address uintptr) uint64 {
	var word [8]byte
	_, err := unix.PtracePeekData(s.thread, address, word[:])
	s.note(err)
	return binary.NativeEndian.Uint64(word[:])
}

// An instruction is one that was run.
type instruction struct {
	pc     uintptr
	atomic bool
}

// runTo steps to the next entry of a function with this name, in any package.
func (s *stepper) runTo(name string) (ran []instruction) {
	const most = 20_000
	for s.err == nil && (len(ran) == 0 || !enters(s.pc(), name)) {
		step := instruction{s.pc(), isAtomic(binary.NativeEndian.AppendUint64(nil, s.wordAt(s.pc())))}
		if s.clock++; enters(step.pc, clockRead) {
			s.returnTime()
		} else {
			s.note(unix.PtraceSingleStep(s.thread))
			s.awaitStop()
		}
		if s.pc() != step.pc { // a REP prefix takes a step for each byte
			ran = append(ran, step)
		}
		if len(ran) == most {
			s.note(fmt.Errorf("no call of %s in %d instructions", name, most))
		}
	}
	return ran
}

const clockRead = "nanotime1"

// returnTime stands in for clockRead, whose result lies above its return address.
func (s *stepper) returnTime() {
	top := uintptr(s.registers.Rsp)
	_, err := unix.PtracePokeData(s.thread, top+8, binary.NativeEndian.AppendUint64(nil, s.clock))
	s.registers.Rip, s.registers.Rsp = s.wordAt(top), s.registers.Rsp+8
	s.note(cmp.Or(err, unix.PtraceSetRegs(s.thread, &s.registers)))
}

func enters(pc uintptr, name string) bool {
	f := runtime.FuncForPC(pc)
	return f != nil && f.Entry() == pc && strings.HasSuffix(f.Name(), "."+name)
}

// isAtomic reports whether code begins with a LOCK prefix, or is an exchange with memory.
func isAtomic(code []byte) bool {
	const lock, rex, exchange, registerMode = 0xf0, 0x40, 0x86, 0xc0
	if code[0]&0xf0 == rex {
		code = code[1:]
	}
	return code[0] == lock || code[0]&^1 == exchange && code[1] < registerMode
}

// Counts are the work in a run of instructions. Each lock is also two of the atomics.
type counts struct{ instructions, atomics, locks, clockReads int }

func (c counts) within(most counts) bool {
	return c.instructions <= most.instructions && c.atomics <= most.atomics && c.locks <= most.locks && c.clockReads <= most.clockReads
}

func count(ran []instruction) (c counts) {
	for _, i := range ran {
		c.instructions++
		if i.atomic {
			c.atomics++
		}
		if f := runtime.FuncForPC(i.pc); i.atomic && f != nil && strings.HasSuffix(f.Name(), "Mutex).Lock") {
			c.locks++
		}
		if enters(i.pc, clockRead) {
			c.clockReads++
		}
	}
	return c
}

// story tells a run function by function, for whoever wants to shorten it.
func story(ran []instruction) string {
	entry := func(i instruction) uintptr {
		if f := runtime.FuncForPC(i.pc); f != nil {
			return f.Entry()
		}
		return 0
	}
	var text strings.Builder
	for start, end, total := 0, 0, 0; start < len(ran); start = end {
		for end < len(ran) && entry(ran[end]) == entry(ran[start]) {
			end++
		}
		c, name := count(ran[start:end]), runtime.FuncForPC(entry(ran[start])).Name()
		total += c.instructions
		fmt.Fprintf(&text, "%5d %4d %-3s %s\n", total, c.instructions, strings.Repeat("*", c.atomics), name[strings.LastIndex(name, "/")+1:])
	}
	return text.String()
}
