package rdma_test

import (
	"context"
	"fmt"
	"io"
	"log"

	"github.com/asyncmsgr/msgr/stack/rdma"
)

// A socket is a net.Conn. To send messages, give the Stack to a messenger in its Options.
func Example() {
	ctx := context.Background()
	// Leave Provider out to use a device where there is one.
	st, err := rdma.New(rdma.Options{Provider: rdma.ProviderShm})
	if err != nil {
		log.Fatal(err)
	}
	defer st.Close()
	l, err := st.Listen(ctx, "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		s, err := l.Accept()
		if err != nil {
			log.Fatal(err)
		}
		defer s.Close()
		fmt.Fprint(s, "hello")
	}()

	s, err := st.Dial(ctx, l.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()
	greeting, err := io.ReadAll(s)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s, by %s\n", greeting, s.Status().Provider)
	// Output: hello, by shm
}

// Credit settings are held to their ranges.
func ExampleOptions_Effective() {
	o, err := rdma.Options{PeerCredits: 64, PeerCreditsHiw: 100}.Effective()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(o.PeerCredits, o.PeerCreditsHiw, o.ConcurrentSends)
	// Output: 64 63 64
}
