package ratelog

import (
	"bytes"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"
)

func TestOneLineOfEachKindAnInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lines bytes.Buffer
		log := slog.New(slog.NewTextHandler(&lines, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey || a.Key == slog.LevelKey {
				return slog.Attr{}
			}
			return a
		}}))
		var l Limiter
		for i, step := range []struct {
			after time.Duration
			kind  string
		}{{0, "a"}, {0, "a"}, {0, "b"}, {Interval - 1, "a"}, {1, "a"}, {Interval, "a"}} {
			time.Sleep(step.after)
			l.Warn(log, step.kind, step.kind, "step", i)
		}
		const want = "msg=a step=0\nmsg=b step=2\nmsg=a step=4 suppressed=2\nmsg=a step=5\n"
		if got := lines.String(); got != want {
			t.Errorf("got\n%swant\n%s", got, want)
		}
	})
}
