package prom

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"
)

const (
	maxConnections = 64 // further ones wait in the kernel's backlog
	maxScrapes     = 8  // further ones get 503
	maxHeaderBytes = 16 << 10

	readTimeout   = 5 * time.Second // also how long a connection may idle
	scrapeTimeout = 10 * time.Second
	writeTimeout  = 2 * scrapeTimeout
)

// A Server is an HTTP server for GET /metrics. It has no TLS and no authentication.
type Server struct {
	addr    net.Addr
	http    *http.Server
	serving sync.WaitGroup
}

// Listen serves /metrics on addr (HOST:PORT) in the background until [Server.Close].
// It exports the metrics of [NewCollector], along with the standard process and Go
// runtime metrics.
func Listen(addr string, o Options) (*Server, error) {
	l, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("prom: serve /metrics: %w", err)
	}
	o.Logger = cmp.Or(o.Logger, slog.Default())
	s := &Server{addr: l.Addr(), http: newHTTPServer(o)}
	s.serving.Go(func() {
		if err := s.http.Serve(netutil.LimitListener(l, maxConnections)); !errors.Is(err, http.ErrServerClosed) {
			o.Logger.Error("stopped serving /metrics", "listener", s.addr.String(), "error", err)
		}
	})
	return s, nil
}

func newHTTPServer(o Options) *http.Server {
	errorLog := slog.NewLogLogger(o.Logger.Handler(), slog.LevelWarn)
	registry := prometheus.NewRegistry()
	registry.MustRegister(NewCollector(o), collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorLog:            errorLog,
		ErrorHandling:       promhttp.ContinueOnError,
		MaxRequestsInFlight: maxScrapes,
		Timeout:             scrapeTimeout,
	}))
	return &http.Server{
		Handler:        mux,
		ReadTimeout:    readTimeout,
		WriteTimeout:   writeTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:       errorLog,
	}
}

// Addr returns the address that the Server listens on.
func (s *Server) Addr() net.Addr { return s.addr }

// Close stops listening and closes all connections. It may be called more than once.
func (s *Server) Close() error {
	err := s.http.Close()
	s.serving.Wait()
	return err
}
