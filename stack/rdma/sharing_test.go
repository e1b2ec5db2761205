//go:build linux && !race

package rdma

import (
	"fmt"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

const cacheLine = 64

// A survey is every word and lock of ours that can be reached from some roots.
// It reads them without their locks, so the race detector must be off.
type survey struct {
	words   map[uintptr]word
	locks   []*sync.Mutex
	visited map[visit]bool
}

type word struct {
	value reflect.Value
	path  string
}

type visit struct {
	address uintptr
	t       reflect.Type
}

// surveyOf follows root's pointers, but not to any of the fences.
func surveyOf(root any, fences ...any) *survey {
	s := &survey{words: map[uintptr]word{}, visited: map[visit]bool{}}
	for _, fence := range fences {
		v := reflect.ValueOf(fence)
		s.visited[visit{v.Pointer(), v.Type().Elem()}] = true
	}
	s.walk(reflect.ValueOf(root), "")
	return s
}

func (s *survey) walk(v reflect.Value, path string) {
	switch v.Kind() {
	case reflect.Interface:
		s.walk(v.Elem(), path)
	case reflect.Pointer:
		s.note(v, path)
		if t := v.Type().Elem(); !v.IsNil() && isSurveyed(t.PkgPath()) {
			s.walk(v.Elem(), path)
		}
	case reflect.Struct:
		if !v.CanAddr() || s.visited[visit{v.UnsafeAddr(), v.Type()}] {
			return
		}
		s.visited[visit{v.UnsafeAddr(), v.Type()}] = true
		if v.Type() == reflect.TypeFor[sync.Mutex]() {
			s.locks = append(s.locks, (*sync.Mutex)(v.Addr().UnsafePointer()))
		}
		for field, value := range v.Fields() {
			s.walk(value, path+"."+field.Name)
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			s.walk(key, path+"[key]")
			s.walk(value, path+"[]")
		}
	case reflect.Slice, reflect.Array:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			return // payload
		}
		if v.Kind() == reflect.Slice {
			s.note(v, path)
			v = v.Slice(0, v.Cap())
		}
		for i := range v.Len() {
			s.walk(v.Index(i), path+"[]")
		}
	default:
		s.note(v, path)
	}
}

// isSurveyed leaves out the TCP connections, which carry nothing, and whose readers keep their locks.
func isSurveyed(pkg string) bool {
	return strings.Contains(pkg, "asyncmsgr") && !strings.HasSuffix(pkg, "posix") || pkg == "sync/atomic"
}

func (s *survey) note(v reflect.Value, path string) {
	if v.IsValid() && v.CanAddr() {
		s.words[v.UnsafeAddr()] = word{v, path}
	}
}

func (w word) read() uint64 {
	switch v := w.value; {
	case v.CanInt():
		return uint64(v.Int())
	case v.CanUint():
		return v.Uint()
	case v.Kind() == reflect.Bool && v.Bool():
		return 1
	case v.Kind() == reflect.Slice:
		return uint64(v.Len())
	case v.Kind() == reflect.Pointer || v.Kind() == reflect.UnsafePointer:
		return uint64(v.Pointer())
	}
	return 0
}

// changes returns the cache lines that differ after any of the steps, each with a word's name.
func (s *survey) changes(steps []func()) map[uintptr]string {
	before, lines := map[uintptr]uint64{}, map[uintptr]string{}
	for address, w := range s.words {
		before[address] = w.read()
	}
	for _, step := range steps {
		step()
		for address, w := range s.words {
			if w.read() != before[address] {
				lines[address/cacheLine] = w.path
			}
		}
	}
	return lines
}

// A lane is a connection whose two ends are on one worker of a stack.
type lane struct {
	near, far *socket
	steps     []func() // a message there and back, with a stop wherever something is held
}

func newLane(t *testing.T, near, far stack.Socket) lane {
	l := lane{near: near.(*socket), far: far.(*socket)}
	var held stack.Buffers
	for _, ends := range [][2]stack.Socket{{near, far}, {far, near}} {
		l.steps = append(l.steps,
			func() { mustWrite(t, ends[0], pattern(100)) },
			func() { held = mustBorrow(t, ends[1], 100) },
			func() { held.Release() })
	}
	return l
}

func (l lane) run(rounds int) {
	for range rounds {
		for _, step := range l.steps {
			step()
		}
	}
}

// own returns what the lane's worker owns in the listener's stack.
func (l lane) own() []any {
	d := l.far.device
	return []any{l.far, d, d.worker}
}

// Both lanes are surveyed in the listener's stack, which writes as well as reads.
func TestWorkersShareNothingOnTheWayOfAMessage(t *testing.T) {
	a, b := onShm(t, Options{Workers: 2}, Options{Workers: 2})
	listener := b.listen()
	var lanes [2]lane
	for i := range lanes {
		near, far := a.dial(listener)
		lanes[i] = newLane(t, near, far)
	}
	if lanes[0].far.device.worker == lanes[1].far.device.worker {
		t.Fatal("both connections are on one worker")
	}
	// The marks settle, and the scratch space reaches its size.
	for _, l := range lanes {
		l.run(100)
	}

	for i, l := range lanes {
		t.Run(fmt.Sprint("locks beside worker ", i), func(t *testing.T) {
			others := surveyOf(b.Stack, l.own()...).locks
			if len(others) < 10 {
				t.Fatalf("the survey found only %d locks", len(others))
			}
			unlock := lockAll(others)
			defer unlock()
			watch := time.AfterFunc(30*time.Second, unlock)
			if l.run(100); !watch.Stop() {
				t.Error("a message waited for a lock outside its worker")
			}
		})
	}

	// The other worker is left out of each survey: its standby goroutine writes at any time.
	var written [2]map[uintptr]string
	for i, l := range lanes {
		other := lanes[1-i].own()
		written[i] = surveyOf(b.Stack, other...).changes(l.steps)
		if len(written[i]) < 10 {
			t.Fatalf("worker %d wrote only to %v", i, written[i])
		}
	}
	for line, name := range written[0] {
		if other, ok := written[1][line]; ok {
			t.Errorf("one worker writes %s, and the other %s on the same cache line", name, other)
		}
	}
}

// lockAll gets all the locks at once, without knowing their order.
func lockAll(locks []*sync.Mutex) (unlock func()) {
	release := func(held []*sync.Mutex) {
		for _, mu := range held {
			mu.Unlock()
		}
	}
	for i := 0; i < len(locks); i++ {
		if !locks[i].TryLock() {
			release(locks[:i])
			time.Sleep(time.Millisecond)
			i = -1
		}
	}
	return sync.OnceFunc(func() { release(locks) })
}
