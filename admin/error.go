package admin

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"syscall"
)

// An Error is a failed command as the client sees it: an error number and a message.
// To choose the number, a [Func] returns an *Error or an error that wraps a
// [syscall.Errno]. Any other error is reported as EINVAL.
type Error struct {
	Errno  syscall.Errno
	Detail string
}

// Error returns e.Detail.
func (e *Error) Error() string { return e.Detail }

// Unwrap returns e.Errno, so that errors.Is(err, syscall.ENOENT) and the like work.
func (e *Error) Unwrap() error { return e.Errno }

func errorf(errno syscall.Errno, format string, args ...any) error {
	return &Error{errno, fmt.Sprintf(format, args...)}
}

func encodeError(err error) []byte {
	errno := syscall.EINVAL
	if chosen, ok := errors.AsType[syscall.Errno](err); ok && chosen != 0 {
		errno = chosen
	}
	text := errno.Error()
	return fmt.Appendf(nil, "ERROR: (%d) %s%s\n%v\n", int(errno), strings.ToUpper(text[:1]), text[1:], err)
}

var errorHeading = regexp.MustCompile(`^ERROR: \((\d{1,4})\) (.*)\n?`)

// decodeError returns nil if body is not a failure.
func decodeError(body []byte) error {
	heading := errorHeading.FindSubmatch(body)
	if heading == nil {
		return nil
	}
	errno, _ := strconv.Atoi(string(heading[1])) // the pattern admits only digits
	detail := strings.TrimSpace(string(body[len(heading[0]):]))
	if detail == "" {
		detail = string(heading[2])
	}
	return &Error{syscall.Errno(errno), detail}
}
