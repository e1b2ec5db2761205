package stack_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/posix"
)

// net/http runs on any stack.
func ExampleNetListener() {
	var st stack.Stack = posix.New(posix.Options{})
	defer st.Close()
	l, err := st.Listen(context.Background(), "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "you asked for ", r.URL.Path)
	})}
	defer server.Close()
	go server.Serve(stack.NetListener(l)) //nolint:errcheck // it ends with Close

	client := &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) { return st.Dial(ctx, addr) },
	}}
	reply, err := client.Get("http://" + l.Addr().String() + "/tea")
	if err != nil {
		log.Fatal(err)
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", body)
	// Output: you asked for /tea
}

// Retain copies borrowed memory, and shares counted memory.
func ExampleBuffer_Retain() {
	mine := []byte("first")
	kept := stack.Borrow(mine).Retain()
	copy(mine, "other")

	shared := kept.Retain()
	fmt.Println("same memory:", &shared.Bytes()[0] == &kept.Bytes()[0])
	kept.Release()
	fmt.Printf("%s\n", shared.Bytes())
	shared.Release()
	// Output:
	// same memory: true
	// first
}

// A page is memory of the program's own, which hears when the last user is done.
type page struct {
	block stack.Block
	bytes [4096]byte
}

func (*page) Recycle() { fmt.Println("recycled") }

func ExampleBlock_Lend() {
	var p page
	b := p.block.Lend(p.bytes[:], &p)
	sending := b.Retain() // as Send does
	b.Release()
	fmt.Println("still in use")
	sending.Release()
	// Output:
	// still in use
	// recycled
}
