package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestConfigShow(t *testing.T) {
	t.Setenv("MSGR_MS_TCP_RCVBUF", "1M")
	out, err := msgrctl(t, "config", "show", "--config", "../../config/testdata/ceph.conf", "--name", "client.app", "--set", "mon_host=<a&b>")
	var values map[string]string
	if err != nil || json.Unmarshal([]byte(out), &values) != nil {
		t.Fatalf("got %v and\n%s", err, out)
	}
	for option, want := range map[string]string{"ms_type": "async+rdma", "ms_async_rdma_gid_idx": "3", "ms_tcp_rcvbuf": "1048576", "mon_host": "<a&b>"} {
		if values[option] != want {
			t.Errorf("%s is %q, want %q", option, values[option], want)
		}
	}
}

func TestBadConfigurationsFail(t *testing.T) {
	for words, want := range map[string]string{
		"config show --stack rmda":                  "the nearest is async+rdma",
		"config show ceph.conf":                     "usage: msgrctl config show",
		"config shwo":                               `unknown command "shwo"`,
		"doctor --set ms_async_rdma_gid_idx=first":  "ms_async_rdma_gid_idx cannot be",
		"router --allow 127.0.0.1":                  "give --listen",
		"router --listen 127.0.0.1:0":               "the allow-list is empty",
		"router --listen 127.0.0.1:0 --allow all":   `ms_router_allow cannot be "all"`,
		"router --allow 127.0.0.1 --next-stack udp": "no such stack",
	} {
		if out, err := msgrctl(t, strings.Fields(words)...); !strings.Contains(fmt.Sprint(err), want) || out != "" {
			t.Errorf("%s: got %q and %v, want only the error %q", words, out, err, want)
		}
	}
}
