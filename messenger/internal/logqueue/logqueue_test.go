package logqueue

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type gated struct {
	open chan struct{}
	strings.Builder
}

func (g *gated) Write(p []byte) (int, error) {
	<-g.open
	return g.Builder.Write(p)
}

func TestBlockedLoggerCostsBoundedLinesAndSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := &gated{open: make(chan struct{})}
		q, log := New(slog.New(slog.NewTextHandler(out, nil)))
		log.WithGroup("g").With("k", 1).Warn("first")
		synctest.Wait()
		for range most + 5 {
			log.Warn("later")
		}
		q.Flush(time.Second)
		close(out.open)
		q.Flush(time.Second)
		text := out.String()
		if !strings.Contains(text, "msg=first g.k=1") || strings.Count(text, "later") != most || !strings.HasSuffix(text, "lines=5\n") {
			t.Errorf("got %d later lines, from %.100q to %q", strings.Count(text, "later"), text, text[len(text)-100:])
		}
	})
}
