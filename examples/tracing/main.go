// Tracing follows one call over two hops with otelgrpc, which is gRPC's
// OpenTelemetry instrumentation, and prints the trace.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/otel/propagation"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/health"
	pb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/stats"

	"github.com/asyncmsgr/msgr/rpc"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

// A front passes each check on.
type front struct {
	pb.UnimplementedHealthServer
	back pb.HealthClient
}

func (f front) Check(ctx context.Context, r *pb.HealthCheckRequest) (*pb.HealthCheckResponse, error) {
	return f.back.Check(ctx, r)
}

func run(ctx context.Context, out io.Writer) error {
	spans := tracetest.NewSpanRecorder() // a real program has an exporter here
	options := []otelgrpc.Option{
		otelgrpc.WithTracerProvider(sdk.NewTracerProvider(sdk.WithSpanProcessor(spans))),
		otelgrpc.WithPropagators(propagation.TraceContext{}),
	}
	err := withHop(ctx, health.NewServer(), options, func(back pb.HealthClient) error {
		return withHop(ctx, front{back: back}, options, func(front pb.HealthClient) error {
			_, err := front.Check(ctx, &pb.HealthCheckRequest{})
			return err
		})
	})
	printChildren(out, spans.Ended(), trace.SpanID{}, "")
	return err
}

// withHop serves a service while use has a client of it.
func withHop(ctx context.Context, service pb.HealthServer, options []otelgrpc.Option, use func(pb.HealthClient) error) error {
	server, err := rpc.NewServer(rpc.ServerOptions{StatsHandlers: []stats.Handler{otelgrpc.NewServerHandler(options...)}})
	if err != nil {
		return err
	}
	defer server.Close()
	pb.RegisterHealthServer(server, service)
	addr, err := server.Listen(ctx, "127.0.0.1:0")
	if err != nil {
		return err
	}
	client, err := rpc.NewClient(addr.String(), rpc.ClientOptions{StatsHandlers: []stats.Handler{otelgrpc.NewClientHandler(options...)}})
	if err != nil {
		return err
	}
	defer client.Close()
	if err := use(pb.NewHealthClient(client)); err != nil {
		return err
	}
	return server.Shutdown(ctx) // a server's span ends just after its reply has left
}

func printChildren(out io.Writer, spans []sdk.ReadOnlySpan, parent trace.SpanID, indent string) {
	for _, span := range spans {
		if span.Parent().SpanID() == parent {
			fmt.Fprintf(out, "%s  %s%s %s\n", span.SpanContext().TraceID(), indent, span.SpanKind(), span.Name())
			printChildren(out, spans, span.SpanContext().SpanID(), indent+"  ")
		}
	}
}
