package stack_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"testing"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// An adapting stack uses only the net.Conn methods of the sockets under it.
type adapting struct {
	stack.Stack
	pool *stack.Pool
}

func (a adapting) adapt(c net.Conn, err error) (stack.Socket, error) {
	if err != nil {
		return nil, err
	}
	return stack.Adapt(c, "plain", a.pool), nil
}

func (a adapting) Dial(ctx context.Context, addr string) (stack.Socket, error) {
	return a.adapt(a.Stack.Dial(ctx, addr))
}

func (a adapting) Listen(ctx context.Context, addr string) (stack.Listener, error) {
	l, err := a.Stack.Listen(ctx, addr)
	return adaptingListener{l, a}, err
}

type adaptingListener struct {
	stack.Listener
	stack adapting
}

func (l adaptingListener) Accept() (stack.Socket, error) { return l.stack.adapt(l.Listener.Accept()) }

func TestAdaptedSocketsPassTheSuite(t *testing.T) {
	s := adapting{stacktest.NewNetwork(0).Host("10.0.0.1"), new(stack.Pool)}
	stacktest.Run(t, s, s, "10.0.0.1:0")
}

func TestHTTPRunsOnAStack(t *testing.T) {
	s := stacktest.NewNetwork(0).Host("10.0.0.1")
	defer s.Close()
	l, err := s.Listen(t.Context(), ":80")
	if err != nil {
		t.Fatal(err)
	}
	echoPath := func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.URL.Path) }
	go func() { _ = http.Serve(stack.NetListener(l), http.HandlerFunc(echoPath)) }()

	dial := func(ctx context.Context, _, addr string) (net.Conn, error) { return s.Dial(ctx, addr) }
	client := http.Client{Transport: &http.Transport{DialContext: dial}}
	response, err := client.Get("http://10.0.0.1/hello")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if got, err := io.ReadAll(response.Body); string(got) != "/hello" {
		t.Errorf("got %q, %v, want /hello", got, err)
	}
}
