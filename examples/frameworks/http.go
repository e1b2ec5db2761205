package main

import (
	"context"
	"io"
	"net"
	"net/http"

	"github.com/asyncmsgr/msgr/stack"
)

// serveHTTP echoes the bodies of requests at addr until stop is called.
func serveHTTP(ctx context.Context, st stack.Stack, addr string) (bound net.Addr, stop func(), err error) {
	l, err := st.Listen(ctx, addr)
	if err != nil {
		return nil, nil, err
	}
	server := &http.Server{Handler: http.MaxBytesHandler(http.HandlerFunc(echoBody), 16<<20)}
	go server.Serve(stack.NetListener(l)) //nolint:errcheck // it ends with Close
	return l.Addr(), func() { server.Close() }, nil
}

func newHTTPClient(st stack.Stack) *http.Client {
	return &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) {
			return st.Dial(ctx, addr)
		},
	}}
}

func echoBody(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = w.Write(body) // fails only if the client has gone
}
