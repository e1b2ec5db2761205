// Frameworks runs gRPC-Go and net/http, unchanged, over the RDMA stack.
// A server needs [stack.NetListener], and a client a dial function.
package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"

	"google.golang.org/grpc"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/asyncmsgr/msgr/stack/rdma"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	// Leave Provider out to use a device where there is one.
	st, err := rdma.New(rdma.Options{Provider: rdma.ProviderShm})
	if err != nil {
		return err
	}
	defer st.Close()

	grpcAddr, stopGRPC, err := serveGRPC(ctx, st, "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer stopGRPC()
	conn, err := dialGRPC(st, grpcAddr.String())
	if err != nil {
		return err
	}
	defer conn.Close()
	reply, err := callGRPC(ctx, conn, []byte("hello, gRPC"))
	if err != nil {
		return err
	}
	fmt.Printf("%s\n", reply)

	httpAddr, stopHTTP, err := serveHTTP(ctx, st, "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer stopHTTP()
	if reply, err = callHTTP(newHTTPClient(st), httpAddr, []byte("hello, HTTP")); err != nil {
		return err
	}
	fmt.Printf("%s\n", reply)
	return nil
}

func callGRPC(ctx context.Context, conn *grpc.ClientConn, body []byte) ([]byte, error) {
	reply, err := pb.NewBenchmarkServiceClient(conn).UnaryCall(ctx, &pb.SimpleRequest{Payload: &pb.Payload{Body: body}})
	return reply.GetPayload().GetBody(), err
}

func callHTTP(client *http.Client, addr net.Addr, body []byte) ([]byte, error) {
	reply, err := client.Post("http://"+addr.String(), "application/octet-stream", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("POST to %s: %s", addr, reply.Status)
	}
	return io.ReadAll(reply.Body)
}
