package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/asyncmsgr/msgr/config"
	"github.com/asyncmsgr/msgr/stack/rdma"
)

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Show this host's RDMA devices and limits, and what to change",
		Long: `Show the RDMA devices, ports and GIDs and the memlock limit, as a service would
find them, and say what to change. Run it with the service's options, as the
service's user and in its container.

With --test it also sends real traffic through each active port, by every
transfer path, in under a minute. It needs no second host. Attach its output to
a bug report.

The exit status is 1 if the RDMA stack cannot start with these options, or if
the traffic fails.`,
		Example: "  msgrctl doctor --set ms_async_rdma_provider=ibverbs\n  msgrctl doctor --test --json >report.json",
		Args:    needArgs(0, 0),
	}
	var sources config.Sources
	sources.AddFlags(cmd.Flags())
	for _, idle := range []string{"stack", "admin-socket"} {
		cmd.Flags().Lookup(idle).Hidden = true
	}
	asJSON := cmd.Flags().Bool("json", false, "print one JSON object")
	test := cmd.Flags().Bool("test", false, "send traffic through each port")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := config.Load(sources)
		if err != nil {
			return err
		}
		c, err := examine(cfg.RDMAOptions())
		if err != nil {
			return err
		}
		if *test {
			c.Traffic = newTrafficReport(testPorts(cmd.Context(), cfg.RDMAOptions(), c.Host, trafficTime))
		}
		if *asJSON {
			err = printIndented(cmd.OutOrStdout(), c)
		} else {
			_, err = io.WriteString(cmd.OutOrStdout(), c.String())
		}
		if err == nil && c.StartError != "" {
			err = errors.New("the RDMA stack cannot start with these options")
		}
		if err == nil && *test {
			err = c.Traffic.verdict()
		}
		return err
	}
	return cmd
}

// A checkup is the host, and what becomes of an RDMA stack on it.
type checkup struct {
	rdma.Host
	Providers  []rdma.ProviderDump `json:"providers"`
	Fallback   bool                `json:"fallback"`
	StartError string              `json:"start_error"`
	Traffic    *trafficReport      `json:"traffic,omitempty"`
}

func examine(o rdma.Options) (checkup, error) {
	host, err := rdma.InspectHost(o)
	if err != nil {
		return checkup{}, err
	}
	c := checkup{Host: host, Providers: []rdma.ProviderDump{}, Fallback: o.Fallback}
	st, err := rdma.New(o)
	if err != nil {
		c.StartError = err.Error()
		return c, nil
	}
	c.Providers = st.Dump().Providers
	return c, st.Close()
}

func (c checkup) String() string {
	if c.Traffic != nil {
		return c.describeHost() + c.Traffic.render(c.Host)
	}
	return c.describeHost()
}

func (c checkup) describeHost() string {
	var b strings.Builder
	b.WriteString(paragraph("", c.verdict()))
	for _, port := range c.Ports {
		b.WriteString("\n" + describePort(port))
	}
	limit := "no limit applies to this process"
	if c.MemlockLimit >= 0 {
		limit = humanize.IBytes(uint64(c.MemlockLimit))
	}
	fmt.Fprintf(&b, "\nLocked memory: %s\n\n", limit)

	problems := slices.Clone(c.Problems)
	for _, p := range c.Providers {
		if p.Name == rdma.ProviderShm && !p.Usable {
			problems = append(problems, "shared memory cannot be used: "+p.Problem)
		}
	}
	if len(problems) == 0 && c.StartError != "" {
		problems = append(problems, c.StartError)
	}
	if len(problems) == 0 {
		return b.String() + "Nothing needs changing.\n"
	}
	b.WriteString("What to change:\n")
	for _, problem := range problems {
		b.WriteString(paragraph("  ", "- "+problem))
	}
	return b.String()
}

func (c checkup) verdict() string {
	offers := func(name string) bool {
		return slices.ContainsFunc(c.Providers, func(p rdma.ProviderDump) bool { return p.Name == name && p.Usable })
	}
	switch {
	case c.StartError != "":
		return "The RDMA stack cannot start."
	case c.Usable && offers(rdma.ProviderIBVerbs):
		return "The RDMA stack can run on a device."
	case offers(rdma.ProviderShm) && c.Fallback:
		return "The RDMA stack will use no device: shared memory for peers on this host, and TCP for the others."
	case offers(rdma.ProviderShm):
		return "The RDMA stack will use no device. It reaches peers on this host through shared memory; " +
			"for the others, set ms_async_rdma_fallback=true to use TCP."
	case c.Fallback:
		return "The RDMA stack will use no device: every connection falls back to TCP."
	}
	return "The RDMA stack starts, but no device can carry a connection."
}

func describePort(p rdma.HostPort) string {
	facts := []string{p.Fabric, p.State}
	if p.Rate != "" {
		facts = append(facts, p.Rate)
	}
	if p.MTU != 0 {
		facts = append(facts, fmt.Sprint("MTU ", p.MTU))
	}
	if p.LID != 0 {
		facts = append(facts, fmt.Sprint("LID ", p.LID))
	}
	heading := paragraph("", fmt.Sprintf("%s port %d: %s", p.Device, p.Port, strings.Join(facts, ", ")))
	if len(p.GIDs) == 0 {
		return heading + "  no GIDs\n"
	}
	gids := newTable("GID", "<Type", "<Interface", "<Address", "<Chosen")
	for _, gid := range p.GIDs {
		chosen := ""
		if len(gid.ChosenFor) > 0 {
			chosen = "yes"
		}
		gids.add(false, strconv.Itoa(gid.Index), gid.Type, cmp.Or(gid.Netdev, "-"), gid.Address.String(), chosen)
	}
	return heading + gids.render(proseWidth, len(p.GIDs), false) + "\n"
}
