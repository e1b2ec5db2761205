//go:build linux && cgo

package ibverbs

/*
#cgo LDFLAGS: -ldl
#include "calls.h"
*/
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A library holds the addresses of libibverbs' functions.
type library struct{ calls *C.struct_library }

func load(file string) (*library, error) {
	lib := &library{new(C.struct_library)}
	var why [512]C.char
	if C.load(lib.calls, cString(file), &why[0], C.size_t(len(why))) != 0 {
		return nil, fmt.Errorf("load libibverbs: %s; install libibverbs1 and ibverbs-providers (Debian, Ubuntu) or libibverbs (RHEL)",
			C.GoString(&why[0]))
	}
	return lib, nil
}

func cString(s string) *C.char { return (*C.char)(unsafe.Pointer(unsafe.StringData(s + "\x00"))) }

// errno turns a wrapper's result into an error.
func errno(result C.int) error {
	if result == 0 {
		return nil
	}
	return cause(unix.Errno(result))
}

// cause returns the error for a failed call on an open device, with advice where it
// helps. It substitutes EINVAL if the driver set no errno.
func cause(err error) error {
	if errors.Is(err, unix.EACCES) {
		return fmt.Errorf("%w; the kernel refuses RDMA calls from a process that has changed its user or groups, "+
			"even before it opened the device: start it as its final user, or exec again after the change", err)
	}
	return cmp.Or(err, error(unix.EINVAL))
}

// released is errno for a call that destroys something. When a device is
// removed the kernel destroys its objects itself, and then answers EIO.
func released(what string, result C.int) error {
	if err := errno(result); err != nil && !errors.Is(err, unix.EIO) {
		return fmt.Errorf("ibverbs: release %s: %w", what, err)
	}
	return nil
}

// A deviceContext is an open device with nothing made on it yet.
type deviceContext struct {
	lib     *C.struct_library
	name    string
	context *C.struct_abi_context
	attr    C.struct_abi_device_attr
}

func (l *library) openContext(name string) (*deviceContext, error) {
	context, err := C.open_device(l.calls, cString(name))
	if context == nil {
		return nil, openError(name, cmp.Or(err, error(unix.EINVAL)))
	}
	c := &deviceContext{lib: l.calls, name: name, context: context}
	var attr C.struct_abi_device_attr
	if err := errno(C.query_device(c.lib, context, &attr)); err != nil {
		return nil, errors.Join(fmt.Errorf("query %s: %w", name, err), c.close())
	}
	c.attr = attr
	return c, nil
}

func openError(name string, err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("open %s: %w; let this user, container or unit read and write /dev/infiniband/uverbs*, "+
			"and do not change the user once the process runs", name, err)
	}
	if errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ENOSYS) || errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("open %s: %w; install the card's user-space driver (ibverbs-providers), load ib_uverbs, "+
			"and pass /dev/infiniband into a container", name, err)
	}
	return fmt.Errorf("open %s: %w", name, err)
}

func (c *deviceContext) close() error { return released(c.name, C.close_device(c.lib, c.context)) }

func (c *deviceContext) queryPort(port uint8) (C.struct_abi_port_attr, error) {
	var attr C.struct_abi_port_attr
	if err := errno(C.query_port(c.lib, c.context, C.uint8_t(port), &attr)); err != nil {
		return attr, fmt.Errorf("query %s/%d: %w", c.name, port, err)
	}
	return attr, nil
}

// tryOpen says why this process cannot open a device, if it cannot.
func (l *library) tryOpen(device string) error {
	c, err := l.openContext(device)
	if err != nil {
		return err
	}
	return c.close()
}

func mtuBytes(code C.uint32_t) int { return 128 << code }

func mtuCode(bytes int) (code C.uint32_t, ok bool) {
	for code = C.ABI_MTU_256; code <= C.ABI_MTU_4096; code++ {
		if mtuBytes(code) == bytes {
			return code, true
		}
	}
	return 0, false
}
