package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
)

func newLabCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "lab",
		Short: "Run `card` between the two Soft-RoCE devices of scripts/rdma-lab, in one boot",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.check(); err != nil {
				return err
			}
			for _, path := range []string{o.markdown, o.plot} {
				if path != "" && !filepath.IsLocal(path) {
					return fmt.Errorf("%s: the lab can write only under the current folder; give a relative path", path)
				}
			}
			root, err := sourceRoot(cmd.Context())
			if err != nil {
				return err
			}
			r, err := newRig(cmd.Context(), o) // builds outside the guest, which is slow
			if err != nil {
				return err
			}
			defer r.close()
			guest := exec.Command(filepath.Join(root, "scripts", "rdma-lab"), r.self, "card",
				"--client-device=rxe0", "--server-device=rxe1", "--msgr-bench="+r.binary,
				fmt.Sprint("--rounds=", o.rounds), fmt.Sprint("--duration=", o.duration), "--markdown="+o.markdown, "--plot="+o.plot,
				"--goal="+strings.Join(o.goals, ","), "--workload="+strings.Join(o.workloads, ","), "--contender="+strings.Join(o.contenders, ","))
			for _, setting := range o.set {
				guest.Args = append(guest.Args, "--set="+setting)
			}
			guest.Stdout, guest.Stderr = os.Stdout, os.Stderr
			return guest.Run()
		},
	}
}
