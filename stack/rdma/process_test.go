package rdma

func serveIfChild() {}
