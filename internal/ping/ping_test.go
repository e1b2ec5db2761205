package ping

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asyncmsgr/msgr/config"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func TestAnswersThatStopFailTheLargeStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		must := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		host := stacktest.NewNetwork(0).Host("127.0.0.1")
		defer host.Close()
		peer, err := messenger.New(messenger.Options{Stack: host, Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			if m.Data.Len() == smallSize {
				Handler(nil)(ctx, c, m)
			}
		}})
		must(err)
		defer peer.Close()
		addr, err := peer.Listen(t.Context(), "127.0.0.1:0")
		must(err)
		cfg, err := config.Load(config.Sources{})
		must(err)

		report, err := Run(t.Context(), cfg, host, addr.String(), Plan{Size: 1 << 20, Count: 10, Timeout: 2 * time.Second})
		must(err)
		if step, failed := report.Failure(); !failed || step.Name != StepLarge || !strings.Contains(step.Detail, "no answer in 2s") {
			t.Errorf("got %+v, want the large step to fail with no answer in 2s", report.Steps)
		}
	})
}
