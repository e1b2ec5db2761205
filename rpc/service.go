package rpc

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/msgr/internal/callcount"
)

// A catalog is what a Server offers. It is replaced, never changed.
type catalog struct {
	methods  map[string]*method // by their full names
	services map[string]grpc.ServiceInfo
}

// A method is one method of a registered service.
type method struct {
	grpc.MethodInfo
	fullName string
	serve    func(*serverCall) error
	counters *callcount.Method
	pace     pace
}

func (m *method) unary() bool { return !m.IsClientStream && !m.IsServerStream }

// RegisterService registers a service and its implementation. Generated RegisterXxxServer
// functions call it. It panics if the service is already registered, or if service does
// not implement desc's interface.
func (s *Server) RegisterService(desc *grpc.ServiceDesc, service any) {
	if service != nil && desc.HandlerType != nil {
		if want := reflect.TypeOf(desc.HandlerType).Elem(); !reflect.TypeOf(service).Implements(want) {
			panic(fmt.Sprintf("rpc: RegisterService of %s: %T does not implement %v", desc.ServiceName, service, want))
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.catalog.Load()
	if _, taken := old.services[desc.ServiceName]; taken {
		panic("rpc: RegisterService of " + desc.ServiceName + " for a second time")
	}
	next, info := &catalog{maps.Clone(old.methods), maps.Clone(old.services)}, grpc.ServiceInfo{Metadata: desc.Metadata}
	for _, m := range s.methodsOf(desc, service) {
		m.counters = s.counters.Of(m.fullName)
		m.pace.init()
		next.methods[m.fullName], info.Methods = m, append(info.Methods, m.MethodInfo)
	}
	next.services[desc.ServiceName] = info
	s.catalog.Store(next)
}

func (s *Server) methodsOf(desc *grpc.ServiceDesc, service any) (methods []*method) {
	prefix, intercept := "/"+desc.ServiceName+"/", chainUnaryServer(s.options.UnaryInterceptors)
	for _, d := range desc.Methods {
		methods = append(methods, &method{
			MethodInfo: grpc.MethodInfo{Name: d.MethodName}, fullName: prefix + d.MethodName,
			serve: func(c *serverCall) error {
				reply, err := d.Handler(service, c.ctx, c.RecvMsg, intercept)
				if err != nil {
					return err
				}
				return c.SendMsg(reply)
			},
		})
	}
	for _, d := range desc.Streams {
		info := grpc.StreamServerInfo{FullMethod: prefix + d.StreamName, IsClientStream: d.ClientStreams, IsServerStream: d.ServerStreams}
		handler := chainStreamServer(s.options.StreamInterceptors, info, d.Handler)
		methods = append(methods, &method{
			MethodInfo: grpc.MethodInfo{Name: d.StreamName, IsClientStream: d.ClientStreams, IsServerStream: d.ServerStreams},
			fullName:   info.FullMethod,
			serve:      func(c *serverCall) error { return handler(service, c) },
		})
	}
	return methods
}

// GetServiceInfo returns the registered services by full name, as gRPC's reflection
// service requires. The caller may modify the map.
func (s *Server) GetServiceInfo() map[string]grpc.ServiceInfo {
	services := maps.Clone(s.catalog.Load().services)
	for name, info := range services {
		info.Methods = slices.Clone(info.Methods)
		services[name] = info
	}
	return services
}

// unknown returns the status for a method that c does not have.
func (c *catalog) unknown(fullName string) error {
	path, rooted := strings.CutPrefix(fullName, "/")
	slash := strings.LastIndex(path, "/")
	if !rooted || slash < 0 {
		return status.Errorf(codes.Unimplemented, "malformed method name: %.256q", fullName)
	}
	if _, known := c.services[path[:slash]]; !known {
		return status.Errorf(codes.Unimplemented, "unknown service %.256s", path[:slash])
	}
	return status.Errorf(codes.Unimplemented, "unknown method %.256s for service %s", path[slash+1:], path[:slash])
}
