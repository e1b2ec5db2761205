package main

var (
	msgrPosix  = msgrContender("posix", "msgr posix")
	msgrCall   = msgrContender("call", "msgr posix, Call", "--mode=call")
	msgrSecure = secureContender()
	msgrTLS    = tlsContender()
	msgrShm    = msgrContender("shm", "msgr rdma on shm", "--stack=rdma", "--set=ms_async_rdma_provider=shm")
	shmCall    = msgrContender("shm-call", "msgr rdma on shm, Call", "--mode=call", "--stack=rdma", "--set=ms_async_rdma_provider=shm")

	netConn    = peerContender("net", "net.Conn")
	netInline  = peerContender("net-inline", "net.Conn, one goroutine")
	netCRC     = peerContender("net-crc", "net.Conn with a CRC")
	gnetLoop   = peerContender("gnet", "gnet")
	drpcUnary  = peerContender("drpc", "drpc")
	grpcStream = peerContender("grpc-stream", "gRPC stream")
	grpcUnary  = peerContender("grpc-unary", "gRPC unary")
	natsBroker = peerContender("nats", "NATS")

	ucxTCP = ucxContender("ucx-tcp", "UCX TCP *", "UCX_TLS=tcp", "UCX_NET_DEVICES=lo")
	ucxShm = ucxContender("ucx-shm", "UCX shared memory *", "UCX_TLS=posix,sysv,cma,self")
)

// A goalRow has a bound for each standard workload; 0 for none.
type goalRow struct {
	name         string
	ours, theirs *contender
	bounds       [4]float64
}

func (s *suite) addGoals(rows ...goalRow) {
	for _, row := range rows {
		for i, w := range standardWorkloads {
			if row.bounds[i] != 0 {
				s.addRatio(newRatio(row.name, trial{row.ours, w}, trial{row.theirs, w}, w.metric(), row.bounds[i]))
			}
		}
	}
}

func speedSuite() suite {
	var s suite
	for _, w := range standardWorkloads {
		for _, c := range []*contender{
			msgrPosix, netConn, netCRC, netInline, gnetLoop, grpcStream, msgrSecure, msgrTLS, msgrCall, grpcUnary, drpcUnary, natsBroker, ucxTCP, msgrShm, shmCall, ucxShm,
		} {
			s.addTrial(trial{c, w})
		}
	}
	s.addGoals(
		goalRow{"posix-net", msgrPosix, netConn, [4]float64{0.7, 1.1, 1.1, 0.95}},
		goalRow{"posix-crc", msgrPosix, netCRC, [4]float64{0, 0, 0, 0.9}},
		goalRow{"posix-gnet", msgrPosix, gnetLoop, [4]float64{0, 1, 0.6, 0}},
		goalRow{"call-send", msgrCall, msgrPosix, [4]float64{1.15, 0, 0, 0}},
		goalRow{"call-send", shmCall, msgrShm, [4]float64{1.15, 0, 0, 0}},
		goalRow{"posix-grpc", msgrPosix, grpcStream, [4]float64{0.3, 4, 3, 2}},
		goalRow{"call-grpc", msgrCall, grpcUnary, [4]float64{0.2, 10, 5, 2}},
		goalRow{"secure", msgrSecure, msgrPosix, [4]float64{1.2, 0.5, 0.45, 0.35}},
		goalRow{"shm-ucx", msgrShm, ucxShm, [4]float64{3, 0, 0, 1}},
		goalRow{"shm-net", msgrShm, netConn, [4]float64{0, 2.5, 2, 0}},
	)
	return s
}
