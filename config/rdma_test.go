package config

import "testing"

func TestEitherOfCephsOptionsSelectsTheConnectionManager(t *testing.T) {
	for setting, want := range map[string]bool{"ms_async_rdma_type=ib": false, "ms_async_rdma_type=iwarp": true, "ms_async_rdma_cm=true": true} {
		c, err := Load(Sources{Set: []string{setting}})
		if err != nil || c.RDMAOptions().CM != want {
			t.Errorf("%s: got the error %v, or CM is not %v", setting, err, want)
		}
	}
}
