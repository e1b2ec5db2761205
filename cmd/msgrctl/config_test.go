package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestConfigShow(t *testing.T) {
	t.Setenv("MSGR_MS_TCP_RCVBUF", "1M")
	out, err := msgrctl(t, "config", "show", "--config", "../../config/testdata/ceph.conf", "--name", "client.app", "--set", "mon_host=<a&b>")
	var values map[string]string
	warnings, object, _ := strings.Cut(out, "{")
	if !strings.Contains(warnings, "ceph.conf:3: fsid") || !strings.Contains(warnings, "a start would fail: config: cephx is required") {
		t.Errorf("got the warnings %q, want the ignored keys and the missing keyring", warnings)
	}
	if err != nil || json.Unmarshal([]byte("{"+object), &values) != nil {
		t.Fatalf("got %v and\n%s", err, out)
	}
	for option, want := range map[string]string{"ms_type": "async+rdma", "ms_async_rdma_gid_idx": "3", "ms_tcp_rcvbuf": "1048576", "mon_host": "<a&b>"} {
		if values[option] != want {
			t.Errorf("%s is %q, want %q", option, values[option], want)
		}
	}
}

func TestConfigCheck(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("ceph.conf", []byte("fsid = 1\n\x1b[2J = 2\npublic addr = 127.0.0.1"), 0o600); err != nil {
		t.Fatal(err)
	}
	out, err := msgrctl(t, "config", "check", "ceph.conf")
	for _, want := range []string{"ignored: ceph.conf:1: fsid\n", "admits anyone, without cephx", "client.admin would start"} {
		if err != nil || !strings.Contains(out, want) || strings.Contains(out, "\x1b") {
			t.Errorf("got %q and %v, want %q and no escape", out, err, want)
		}
	}
}

func TestBadConfigurationsFail(t *testing.T) {
	for words, want := range map[string]string{
		"config show --stack rmda":                     "the nearest is async+rdma",
		"config show ceph.conf":                        "usage: msgrctl config show",
		"config check":                                 "give one file",
		"config check /dev/null --set keyring=/absent": "no keyring is at",
		"config shwo":                                  `unknown command "shwo"`,
		"doctor --set ms_async_rdma_gid_idx=first":     "ms_async_rdma_gid_idx cannot be",
		"router --allow 127.0.0.1":                     "give --listen",
		"router --listen 127.0.0.1:0":                  "the allow-list is empty",
		"router --listen 127.0.0.1:0 --allow all":      `ms_router_allow cannot be "all"`,
		"router --allow 127.0.0.1 --next-stack udp":    "no such stack",
	} {
		if out, err := msgrctl(t, strings.Fields(words)...); !strings.Contains(fmt.Sprint(err), want) || out != "" {
			t.Errorf("%s: got %q and %v, want only the error %q", words, out, err, want)
		}
	}
}
