package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"charm.land/lipgloss/v2"
	"github.com/spf13/cobra"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/stack"
)

const (
	proseWidth = 79

	// One frozen host can stall thousands of connections in the same way.
	shownPerCause = 5
)

func newWhyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "why SOCKET...",
		Short: "Say why traffic has stopped",
		Long: `Say which stalls a service has now, worst first: the cause, the peer, how long
it has lasted, and what to do. Several sockets give one story, root cause first.`,
		Args: needArgs(1, math.MaxInt),
	}
	timeout := answerTimeoutFlag(cmd)
	all := cmd.Flags().Bool("all", false, fmt.Sprintf("show every stall, not only %d of each cause", shownPerCause))
	asJSON := cmd.Flags().Bool("json", false, "print one JSON object")
	check := cmd.Flags().Bool("check", false, fmt.Sprintf("exit with status %d if anything is stalled", stalledStatus))
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		ctx, cancel := awaitAnswer(cmd.Context(), *timeout)
		defer cancel()
		s, err := askFleet(ctx, paths)
		if err != nil {
			return err
		}
		limit := shownPerCause
		if *all {
			limit = math.MaxInt
		}
		if *asJSON {
			err = writeJSON(cmd.OutOrStdout(), s)
		} else {
			_, err = io.WriteString(cmd.OutOrStdout(), s.explain(limit))
		}
		switch {
		case err == nil && *check && s.Stalled:
			return errStalled
		case err == nil && len(s.Silent) > 0:
			return fmt.Errorf("%d of %d sockets gave no answer", len(s.Silent), len(paths))
		}
		return err
	}
	return cmd
}

func askFindings(ctx context.Context, c admin.Client) ([]stack.Finding, error) {
	var reply struct {
		Findings []stack.Finding `json:"findings"`
	}
	err := c.Call(ctx, "messenger diagnose", nil, &reply)
	return reply.Findings, err
}

// explainFindings keeps the causes in the order given, which is worst first.
func explainFindings(findings []stack.Finding, limit int) string {
	if len(findings) == 0 {
		return "Nothing is stalled.\n"
	}
	var causes []stack.Cause
	byCause := make(map[stack.Cause][]stack.Finding)
	for _, f := range findings {
		if byCause[f.Cause] == nil {
			causes = append(causes, f.Cause)
		}
		byCause[f.Cause] = append(byCause[f.Cause], f)
	}
	var parts []string
	for _, cause := range causes {
		parts = append(parts, explainCause(byCause[cause], limit))
	}
	return strings.Join(parts, "\n")
}

func explainCause(findings []stack.Finding, limit int) string {
	shown := findings[:min(len(findings), limit)]
	var b strings.Builder
	b.WriteString(paragraph("", fmt.Sprintf("%s (%s).", headline(shown[0].Cause), shown[0].Cause)))
	for i, f := range shown {
		who := "For "
		if f.Peer != "" {
			who = "Peer " + f.Peer + ", for "
		}
		b.WriteString(paragraph("  ", who+stallAge(f)+": "+f.Detail))
		last := i == len(shown)-1
		if more := len(findings) - len(shown); last && more > 0 {
			b.WriteString(paragraph("  ", fmt.Sprintf("And %d more; --all shows them.", more)))
		}
		if f.Advice != "" && (last || shown[i+1].Advice != f.Advice) {
			b.WriteString(paragraph("  ", "What to do: "+f.Advice))
		}
	}
	return b.String()
}

func headline(cause stack.Cause) string {
	return cmp.Or(map[stack.Cause]string{
		stack.HandlerSlow:            "A handler in this process is not keeping up",
		stack.PeerNotReading:         "A peer is not reading what this process sends",
		stack.PeerStalledMidMessage:  "A peer stopped in the middle of a message",
		stack.RxChunksHeld:           "This process is holding RDMA receive chunks",
		stack.RxPoolExhausted:        "Memory for receiving has run out",
		stack.NoCredits:              "Writes wait for RDMA credits",
		stack.CompletionsLate:        "RDMA work requests are not completing",
		stack.RouterBuffersExhausted: "Streams wait for the router's buffers",
		stack.HandshakesPending:      "Connections are stuck in their handshakes",
		stack.Reconnecting:           "A connection is down and waits to resume",
		stack.CallsUnanswered:        "Calls get no reply",
		stack.RequestsHeld:           "This process holds requests and does not reply",
		stack.Deadlock:               "Processes wait for each other",
		stack.SendBudgetExhausted:    "Memory for sending has run out",
		stack.NetworkLosing:          "The network loses packets",
		stack.NetworkSlow:            "The network is the limit",
		stack.DialFailing:            "A peer cannot be dialled",
		stack.DescriptorsExhausted:   "This process has run out of descriptors",
		stack.RailDown:               "One of the links to a peer is out of use",
	}[cause], "Traffic has stopped")
}

func stallAge(f stack.Finding) string {
	age := time.Duration(f.AgeSeconds * float64(time.Second))
	if age < time.Minute {
		return age.Round(100 * time.Millisecond).String()
	}
	return age.Round(time.Second).String()
}

// paragraph wraps text at spaces only, so that names and flags stay whole.
func paragraph(indent, text string) string {
	var b strings.Builder
	line := indent
	for i, word := range strings.Fields(printable(text)) {
		if i > 0 && lipgloss.Width(line+" "+word) > proseWidth {
			b.WriteString(line + "\n")
			line = indent + "  "
		} else if i > 0 {
			line += " "
		}
		line += word
	}
	return b.String() + line + "\n"
}
