// Package survey lets a test find what two workers share. It walks their data by
// reflection, recording every word and mutex, so that the test can see which cache
// lines traffic writes, or hold all of one worker's locks while the other runs.
package survey

import (
	"reflect"
	"strings"
	"sync"
	"time"
)

const cacheLine = 64

// A Survey is every word and lock of ours that can be reached from some roots.
// It reads them without their locks, so the race detector must be off.
type Survey struct {
	words   map[uintptr]word
	Locks   []*sync.Mutex
	visited map[visit]bool
	fences  map[uintptr]bool
}

type word struct {
	value reflect.Value
	path  string
}

type visit struct {
	address uintptr
	t       reflect.Type
}

// Of follows root's pointers, but not to any of the fences.
func Of(root any, fences ...any) *Survey {
	s := &Survey{words: map[uintptr]word{}, visited: map[visit]bool{}, fences: map[uintptr]bool{}}
	for _, fence := range fences {
		s.fences[reflect.ValueOf(fence).Pointer()] = true
	}
	s.walk(reflect.ValueOf(root), "")
	return s
}

func (s *Survey) walk(v reflect.Value, path string) {
	switch v.Kind() {
	case reflect.Interface:
		s.walk(v.Elem(), path)
	case reflect.Pointer:
		s.note(v, path)
		if t := v.Type().Elem(); !v.IsNil() && isSurveyed(t.PkgPath()) {
			s.walk(v.Elem(), path)
		}
	case reflect.Struct:
		if !v.CanAddr() || s.fences[v.UnsafeAddr()] || s.visited[visit{v.UnsafeAddr(), v.Type()}] {
			return
		}
		if v.Type() == reflect.TypeFor[sync.Pool]() {
			return // it keeps processors apart by itself, and the collector writes to it
		}
		s.visited[visit{v.UnsafeAddr(), v.Type()}] = true
		if v.Type() == reflect.TypeFor[sync.Mutex]() {
			s.Locks = append(s.Locks, (*sync.Mutex)(v.Addr().UnsafePointer()))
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

// isSurveyed leaves out TCP connections, whose readers keep their locks, and the simulated network.
func isSurveyed(pkg string) bool {
	return strings.Contains(pkg, "asyncmsgr") && !strings.HasSuffix(pkg, "posix") && !strings.HasSuffix(pkg, "stacktest") || pkg == "sync/atomic"
}

func (s *Survey) note(v reflect.Value, path string) {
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

// Changes returns the cache lines that differ after any of the steps, each with a word's name.
func (s *Survey) Changes(steps []func()) map[uintptr]string {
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

// LockAll gets all the locks at once, without knowing their order.
func (s *Survey) LockAll() (unlock func()) {
	locks := s.Locks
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
