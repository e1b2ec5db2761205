package rdma

import (
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/fake"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

func TestWhichConnectionsUseTheConnectionManager(t *testing.T) {
	roce, iWARP := fake.Config{}, fake.Profiles()["iWARP"]
	for name, tt := range map[string]struct {
		card             fake.Config
		dialer, listener Options
		want             bool
	}{
		"nobody asks":                   {roce, Options{}, Options{}, false},
		"the dialer asks":               {roce, Options{CM: true}, Options{}, true},
		"the listener asks":             {roce, Options{}, Options{CM: true}, true},
		"iWARP needs it":                {iWARP, Options{}, Options{}, true},
		"ceph, asked":                   {roce, Options{Dialect: DialectCeph, CM: true}, Options{CM: true}, true},
		"ceph over TCP shares the port": {roce, Options{Dialect: DialectCeph}, Options{CM: true}, false},
		"ceph on iWARP":                 {iWARP, Options{Dialect: DialectCeph}, Options{Dialect: DialectCeph}, true},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := onFake(tt.card)(t, tt.dialer, tt.listener)
			near, far := a.dial(b.listen())
			transfer(t, near, far, pattern(100<<10))
			transfer(t, far, near, pattern(100<<10))
			if reason := far.Status().Reason; strings.Contains(reason, "rdma_cm") != tt.want {
				t.Errorf("the reason is %q, want rdma_cm: %v", reason, tt.want)
			}
			if near.Close(); readError(far) != nil {
				t.Errorf("got %v, want a clean end", readError(far))
			}
		})
	}
}

func TestCephDialectOnTheConnectionManagerConforms(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	conform(t, onFake(fake.Config{}), Options{Dialect: DialectCeph, CM: true})
}

func TestCallToAListenerWithoutTheManagerSaysWhatToSet(t *testing.T) {
	a, b := onFake(fake.Config{})(t, Options{Dialect: DialectCeph, CM: true}, Options{})
	_, err := a.Dial(t.Context(), b.listen().Addr().String())
	wantErrorText(t, err, "connection refused", "ms_async_rdma_cm=true")
	a.want("handshake_errors", 1)
}

func TestStrangersCallIsRefused(t *testing.T) {
	a, b := onFake(fake.Profiles()["iWARP"])(t, Options{}, Options{})
	control := dialPlain(t, b.listen())
	s, err := a.newSocket(control, "fake", 8)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Abandon()
	mustWrite(t, control, []byte(wire.DialerGreeting))
	mustRead(t, control, []byte(wire.ListenerGreeting))
	_ = s.Hello().Message().Send(control) // a failure shows in the answer
	m, _ := wire.ReadMessage(control)
	answer, err := wire.ParseHello(m.Body)
	if err != nil {
		t.Fatal(err)
	}
	for _, token := range []verbs.Token{{}, {1}, answer.Callback.Token} {
		call, _ := a.host.Resolve(t.Context(), s.path.Addr, answer.Callback.Addr)
		if err := call.Join(t.Context(), s.qp, verbs.Link{}, token); (err == nil) != (token == answer.Callback.Token) {
			t.Errorf("with the token %x in place of %x: got %v", token, answer.Callback.Token, err)
		}
		call.Close()
	}
}
