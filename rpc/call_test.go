package rpc_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/reflection"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/internal/test/testca"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/rpc"
	"github.com/asyncmsgr/msgr/stack/mtls"
)

func TestZeroOptionsWork(t *testing.T) {
	reply, err := withZeroOptions(t).UnaryCall(t.Context(), &request{Payload: text("hello")})
	if got := string(reply.GetPayload().GetBody()); err != nil || got != "hello" {
		t.Errorf("got %q and %v, want hello", got, err)
	}
}

func TestTheEndOfAContextReachesOnwardCalls(t *testing.T) {
	for _, why := range []error{context.DeadlineExceeded, context.Canceled} {
		simulate(t, func(w *world) {
			var deadline time.Time
			ended := make(chan error, 1)
			last := w.pair(stub{unary: func(ctx context.Context, r *request) (*response, error) {
				deadline, _ = ctx.Deadline()
				<-ctx.Done()
				ended <- ctx.Err()
				return nil, ctx.Err()
			}})
			first := w.pair(stub{unary: func(ctx context.Context, r *request) (*response, error) { return last.UnaryCall(ctx, r) }})

			ctx, cancel := context.WithTimeout(w.Context(), 5*time.Second)
			defer cancel()
			code := codes.DeadlineExceeded
			if errors.Is(why, context.Canceled) {
				code = codes.Canceled
				time.AfterFunc(time.Second, cancel)
			}
			w.wantCode(first.call(ctx, nil), code)
			got := <-ended
			if want, _ := ctx.Deadline(); !errors.Is(got, why) || !deadline.Equal(want) {
				t.Errorf("the last handler saw %v with a deadline of %v, want %v and %v", got, deadline, why, want)
			}
		})
	}
}

func TestAHandlerIsCancelledWhenItsClientIsGone(t *testing.T) {
	simulate(t, func(w *world) {
		s := w.serve(stub{unary: untilCancelled}, rpc.ServerOptions{})
		c := w.dial(s.addr, rpc.ClientOptions{})
		done, stream := c.start(w.ctx(), nil), must(c.FullDuplexCall(w.ctx()))
		settle()
		c.Close()
		w.wantCode(<-done, codes.Canceled, "closed")
		w.wantCode(roundTrip(stream, nil), codes.Canceled, "closed")
		w.wantCode(c.ping(w.ctx()), codes.Canceled, "closed")
		if settle(); s.Held() != 0 || s.count(unarySection, "status_cancelled") != 1 {
			t.Errorf("the server's calls still hold %d bytes", s.Held())
		}
	})
}

func TestARequestThatWasGivenUpIsNotRun(t *testing.T) {
	for name, giveUp := range map[string]func(*world, *client, *server) error{
		"cancelled before": func(w *world, c *client, _ *server) error {
			ctx, cancel := context.WithCancel(w.Context())
			cancel()
			return c.call(ctx, nil)
		},
		"expired before": func(w *world, c *client, _ *server) error { return c.call(w.within(-time.Second), nil) },
		"expired in the queue": func(w *world, c *client, s *server) error {
			w.network.Stall(c.ip, s.ip)
			defer w.network.Resume(c.ip, s.ip)
			go c.Invoke(w.ctx(), "/no.Such/Method", body(3<<20), nil) //nolint:errcheck // it only fills the socket
			settle()
			return c.call(w.within(time.Second), body(100<<10))
		},
		"expired half sent": func(w *world, c *client, s *server) error {
			w.network.Stall(c.ip, s.ip)
			defer w.network.Resume(c.ip, s.ip)
			defer settle()
			return c.call(w.within(time.Second), body(3<<20))
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				var ran atomic.Bool
				s := w.serve(stub{unary: func(context.Context, *request) (*response, error) {
					ran.Store(true)
					return &response{}, nil
				}}, rpc.ServerOptions{})
				c := w.dial(s.addr, rpc.ClientOptions{})
				w.check(c.ping(w.ctx()))
				err := giveUp(w, c, s)
				if time.Sleep(time.Second); err == nil || ran.Load() {
					t.Errorf("the call returned %v, and its handler ran: %t", err, ran.Load())
				}
				w.check(c.ping(w.ctx()))
			})
		})
	}
}

// The client cannot know how long its request was on the way, so the handler's deadline may be late.
func TestAHandlerDoesNotOutliveTheDeadlineOfADelayedRequest(t *testing.T) {
	simulate(t, func(w *world) {
		s := w.serve(stub{unary: untilCancelled}, rpc.ServerOptions{})
		c := w.dial(s.addr, rpc.ClientOptions{})
		w.check(c.ping(w.ctx()))
		w.network.Stall(c.ip, s.ip)
		time.AfterFunc(4*time.Second, func() { w.network.Resume(c.ip, s.ip) })
		w.wantCode(c.call(w.within(5*time.Second), nil), codes.DeadlineExceeded)
		if settle(); s.count(unarySection, "calls") != 1 || s.count(unarySection, "open_calls") != 0 {
			t.Error("the handler did not run, or still does")
		}
	})
}

func TestPeerHasTheProvenIdentity(t *testing.T) {
	var keyring cephx.Keyring
	if err := keyring.Generate("client.backup", cephx.AES); err != nil {
		t.Fatal(err)
	}
	for name, tt := range map[string]struct {
		security messenger.Security
		entity   string
		level    credentials.SecurityLevel
	}{
		"a key":                {messenger.Security{Keyring: &keyring}, "client.backup", credentials.PrivacyAndIntegrity},
		"a name that is a lie": {messenger.Security{}, "", credentials.NoSecurity},
		"no encryption": {messenger.Security{
			Keyring: &keyring, DialModes: []messenger.Mode{messenger.ModeCRC}, ListenModes: []messenger.Mode{messenger.ModeCRC},
		}, "client.backup", credentials.NoSecurity},
	} {
		simulate(t, func(w *world) {
			var atServer, atClient peer.Peer
			o := messenger.Options{Name: "client.backup", Security: tt.security}
			s := w.serve(stub{unary: func(ctx context.Context, _ *request) (*response, error) {
				p, _ := peer.FromContext(ctx)
				atServer = *p
				return &response{}, nil
			}}, rpc.ServerOptions{Messenger: o})
			c := w.dial(s.addr, rpc.ClientOptions{Messenger: o})
			w.check(c.call(w.ctx(), nil, grpc.Peer(&atClient)))
			if info := atServer.AuthInfo.(rpc.AuthInfo); info.Peer.Entity != tt.entity || info.SecurityLevel != tt.level {
				t.Errorf("%s: got %q at %v, want %q at %v", name, info.Peer.Entity, info.SecurityLevel, tt.entity, tt.level)
			}
			if !strings.HasPrefix(atServer.Addr.String(), c.ip+":") || atServer.LocalAddr.String() != s.addr || atClient.Addr.String() != s.addr {
				t.Errorf("%s: the server at %s saw %v, and the client at %s saw %v", name, s.addr, &atServer, c.ip, &atClient)
			}
		})
	}
}

func TestPeerHasTheIdentityOfItsCertificate(t *testing.T) {
	simulate(t, func(w *world) {
		ca := testca.New()
		withTLS := func(id string) (*mtls.Stack, string) {
			st, ip := w.newHost()
			return mtls.New(st, must(mtls.FromFiles(ca.Issue(w.TempDir(), id, ip))), mtls.Options{}), ip
		}
		var atServer, atClient peer.Peer
		st, ip := withTLS("spiffe://test/store")
		s := w.serveAt(st, ip+":0", stub{unary: func(ctx context.Context, _ *request) (*response, error) {
			p, _ := peer.FromContext(ctx)
			atServer = *p
			return &response{}, nil
		}}, rpc.ServerOptions{})
		st, _ = withTLS("spiffe://test/app")
		c := must(rpc.NewClient(s.addr, rpc.ClientOptions{Messenger: messenger.Options{Stack: st}}))
		defer c.Close()
		must(pb.NewTestServiceClient(c).UnaryCall(w.ctx(), &request{}, grpc.Peer(&atClient)))
		for want, p := range map[string]peer.Peer{"spiffe://test/app": atServer, "spiffe://test/store": atClient} {
			if info := p.AuthInfo.(rpc.AuthInfo); info.Peer.Identity != want || info.SecurityLevel != credentials.PrivacyAndIntegrity {
				t.Errorf("got %q at %v, want %q and privacy", info.Peer.Identity, info.SecurityLevel, want)
			}
		}
	})
}

func TestAdmitRefusesAClient(t *testing.T) {
	simulate(t, func(w *world) {
		s := w.serve(stub{}, rpc.ServerOptions{Messenger: messenger.Options{Admit: func(messenger.Peer) error { return errors.New("not today") }}})
		w.wantCode(w.dial(s.addr, rpc.ClientOptions{}).ping(w.ctx()), codes.Unavailable, "not today")
	})
}

func TestAHandlerThatFailsEndsOnlyItsCall(t *testing.T) {
	for cause, fail := range map[string]func(){"a secret": func() { panic("a secret") }, "runtime.Goexit": runtime.Goexit} {
		simulate(t, func(w *world) {
			s := w.serve(stub{
				unary: func(_ context.Context, r *request) (*response, error) {
					if r.Payload != nil {
						fail()
					}
					return &response{}, nil
				},
				duplex: func(duplexServer) error { fail(); return nil },
			}, rpc.ServerOptions{})
			c := w.dial(s.addr, rpc.ClientOptions{})
			for range 20 { // first on goroutines of their own, and then on the reader's
				err := c.call(w.ctx(), text("fail"))
				if w.wantCode(err, codes.Internal, "panicked"); strings.Contains(err.Error(), cause) {
					t.Errorf("the client was told the cause: %v", err)
				}
				w.check(c.call(w.ctx(), nil))
			}
			w.wantCode(roundTrip(must(c.FullDuplexCall(w.ctx())), nil), codes.Internal, "panicked")
			for _, want := range []string{cause, "/UnaryCall", "/FullDuplexCall", "call_test.go"} {
				if !strings.Contains(s.logged(), want) {
					t.Errorf("the log lacks %q:\n%s", want, s.logged())
				}
			}
			if n := s.count(workerSection, "msgr_created_connections"); n != 1 {
				t.Errorf("the calls took %d connections, want 1", n)
			}
		})
	}
}

func TestHealth(t *testing.T) {
	simulate(t, func(w *world) {
		s, state := w.serve(stub{}, rpc.ServerOptions{}), health.NewServer()
		healthpb.RegisterHealthServer(s, state)
		c := healthpb.NewHealthClient(w.dial(s.addr, rpc.ClientOptions{}).Client)
		_, err := c.Check(w.ctx(), &healthpb.HealthCheckRequest{Service: "store"})
		w.wantCode(err, codes.NotFound)

		watch := must(c.Watch(w.ctx(), &healthpb.HealthCheckRequest{}))
		for _, want := range []healthpb.HealthCheckResponse_ServingStatus{healthpb.HealthCheckResponse_SERVING, healthpb.HealthCheckResponse_NOT_SERVING} {
			watched, checked := must(watch.Recv()).Status, must(c.Check(w.ctx(), &healthpb.HealthCheckRequest{})).Status
			if watched != want || checked != want {
				t.Errorf("watched %v and checked %v, want %v", watched, checked, want)
			}
			state.Shutdown()
		}
	})
}

func TestReflection(t *testing.T) {
	simulate(t, func(w *world) {
		s := w.serve(stub{}, rpc.ServerOptions{})
		reflection.Register(s)
		stream := must(reflectionpb.NewServerReflectionClient(w.dial(s.addr, rpc.ClientOptions{}).Client).ServerReflectionInfo(w.ctx()))
		w.check(stream.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}}))
		services := must(stream.Recv()).GetListServicesResponse().GetService()
		if !slices.ContainsFunc(services, func(s *reflectionpb.ServiceResponse) bool { return s.Name == "grpc.testing.TestService" }) {
			t.Errorf("the services are %v", services)
		}
		w.check(stream.Send(&reflectionpb.ServerReflectionRequest{
			MessageRequest: &reflectionpb.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: "grpc.testing.TestService.UnaryCall"},
		}))
		if files := must(stream.Recv()).GetFileDescriptorResponse().GetFileDescriptorProto(); len(files) == 0 {
			t.Error("no file has the method")
		}
	})
}

func TestAStreamingMethodCanBeInvoked(t *testing.T) {
	simulate(t, func(w *world) {
		const method = "/grpc.testing.TestService/FullDuplexCall"
		for replies, code := range []codes.Code{codes.Internal, codes.OK, codes.Internal} {
			c := w.pair(stub{duplex: func(stream duplexServer) error {
				in := must(stream.Recv())
				for range replies {
					if err := stream.Send(&streamOut{Payload: in.Payload}); err != nil {
						return err
					}
				}
				_, err := stream.Recv()
				return ignoreEOF(err)
			}})
			var out streamOut
			if w.wantCode(c.Invoke(w.ctx(), method, &streamIn{Payload: text("hello")}, &out), code); code == codes.OK && string(out.Payload.Body) != "hello" {
				t.Errorf("got %v, want hello", &out)
			}
		}
	})
}

func TestAHandlerAlwaysHasMetadataAndItsMethod(t *testing.T) {
	simulate(t, func(w *world) {
		c := w.pair(stub{unary: func(ctx context.Context, _ *request) (*response, error) {
			method, _ := grpc.Method(ctx)
			if _, ok := metadata.FromIncomingContext(ctx); !ok || method != "/grpc.testing.TestService/UnaryCall" {
				t.Errorf("the handler of %q has metadata: %t", method, ok)
			}
			return &response{}, nil
		}})
		w.check(c.call(w.ctx(), nil))
	})
}
