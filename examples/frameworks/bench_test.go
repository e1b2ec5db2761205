package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma"
)

// serverVariable makes the test binary a server, on the transport that it names.
const serverVariable = "FRAMEWORKS_SERVER"

// BenchmarkGRPC echoes one unary call at a time off a second process.
// "tcp" is gRPC as it comes, with none of this library under it.
func BenchmarkGRPC(b *testing.B) {
	for _, size := range []int{64, 1 << 20} {
		for _, transport := range []string{"tcp", rdma.ProviderShm} {
			b.Run(fmt.Sprintf("size=%d/transport=%s", size, transport), func(b *testing.B) {
				conn, body := connect(b, transport, startServer(b, transport)), noise(size)
				call := func() {
					if reply, err := callGRPC(b.Context(), conn, body); err != nil || len(reply) != size {
						b.Fatalf("got %d bytes and error %v, want %d", len(reply), err, size)
					}
				}
				for range 100 { // gRPC connects, and grows its windows
					call()
				}
				b.SetBytes(int64(size))
				for b.Loop() {
					call()
				}
			})
		}
	}
}

func connect(b *testing.B, transport, addr string) (conn *grpc.ClientConn) {
	var err error
	if transport == "tcp" {
		conn, err = grpc.NewClient(addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	} else {
		conn, err = dialGRPC(newStack(b, rdma.Options{Provider: transport}), addr)
	}
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { conn.Close() })
	return conn
}

func startServer(b *testing.B, transport string) (addr string) {
	server := exec.Command(os.Args[0])
	server.Env, server.Stderr = append(os.Environ(), serverVariable+"="+transport), os.Stderr
	stdin, err := server.StdinPipe()
	if err != nil {
		b.Fatal(err)
	}
	stdout, err := server.StdoutPipe()
	if err != nil {
		b.Fatal(err)
	}
	if err := server.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		stdin.Close()
		if err := server.Wait(); err != nil {
			b.Error(err)
		}
	})
	if _, err := fmt.Fscanln(stdout, &addr); err != nil {
		b.Fatal(err)
	}
	return addr
}

// serveBenchmark prints its address, and serves until standard input ends.
func serveBenchmark(transport string) {
	l, err := listen(transport)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(l.Addr())
	server := newGRPCServer()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		server.Stop()
	}()
	if err := server.Serve(l); err != nil {
		log.Fatal(err)
	}
}

func listen(transport string) (net.Listener, error) {
	if transport == "tcp" {
		return net.Listen("tcp", "127.0.0.1:0")
	}
	st, err := rdma.New(rdma.Options{Provider: transport})
	if err != nil {
		return nil, err
	}
	l, err := st.Listen(context.Background(), "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	return stack.NetListener(l), nil
}
