package main

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/internal/bench/load"
	"github.com/asyncmsgr/msgr/internal/test/testca"
)

// msgrContender is `msgr-bench run`: the public API, with default options.
func msgrContender(name, title string, flags ...string) *contender {
	return &contender{name: name, title: title, ours: true, run: func(ctx context.Context, r *rig, w workload) (load.Result, error) {
		return r.runMsgr(ctx, w, "run", flags...)
	}}
}

func secureContender() *contender {
	return &contender{name: "secure", title: "msgr posix, secure", ours: true, run: func(ctx context.Context, r *rig, w workload) (load.Result, error) {
		var keyring cephx.Keyring
		path := filepath.Join(r.dir, "keyring")
		if err := keyring.Generate("client.admin", cephx.AES); err != nil {
			return load.Result{}, err
		}
		if err := keyring.WriteFile(path); err != nil {
			return load.Result{}, err
		}
		result, err := r.runMsgr(ctx, w, "run", "--set=keyring="+path)
		if err == nil && result.Security != "secure" {
			err = fmt.Errorf("the connection was in mode %q, not secure", result.Security)
		}
		return result, err
	}}
}

func tlsContender() *contender {
	return &contender{name: "tls", title: "msgr posix, TLS", ours: true, run: func(ctx context.Context, r *rig, w workload) (load.Result, error) {
		var flags []string
		for _, option := range testca.Options(testca.New().Issue(r.dir, "127.0.0.1")) {
			flags = append(flags, "--set="+option)
		}
		result, err := r.runMsgr(ctx, w, "run", flags...)
		if err == nil && result.Security != "tls" {
			err = fmt.Errorf("the connection was in mode %q, not tls", result.Security)
		}
		return result, err
	}}
}

func (r *rig) msgrWords(command string, flags ...string) []string {
	words := append([]string{r.binary, command, "--json"}, flags...)
	for _, setting := range r.set {
		words = append(words, "--set="+setting)
	}
	return words
}

func (r *rig) runMsgr(ctx context.Context, w workload, command string, flags ...string) (load.Result, error) {
	return r.result(ctx, w, append(r.msgrWords(command, flags...),
		fmt.Sprint("--conns=", w.conns), fmt.Sprint("--idle-conns=", w.idle), fmt.Sprint("--lossless=", w.lossless))...)
}
