package audit

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/config"
)

// Package config tests that the generated pages say what the code does.

func TestOptionsAreKept(t *testing.T) {
	var names []string
	for _, row := range generatedRows(t, "docs/options.md") {
		kind, _, _ := strings.Cut(row.kind, ":")
		names = append(names, row.name+" "+kind)
	}
	keepsPromise(t, "options.txt", names)
}

func TestCountersAreKept(t *testing.T) {
	var names []string
	for _, row := range generatedRows(t, "docs/counters.md") {
		names = append(names, row.heading+" "+row.name+" "+row.kind)
	}
	keepsPromise(t, "counters.txt", names)
}

type generatedRow struct{ heading, name, kind string }

func generatedRows(t *testing.T, page string) (rows []generatedRow) {
	t.Helper()
	heading, named := "", regexp.MustCompile("^\\| `([^`]+)` \\| ([^|]+) \\|")
	for line := range strings.Lines(readPage(t, pages(t, page)[0])) {
		if title, ok := strings.CutPrefix(line, "## "); ok {
			heading = strings.TrimSpace(title)
		} else if match := named.FindStringSubmatch(line); match != nil {
			rows = append(rows, generatedRow{heading, match[1], match[2]})
		}
	}
	return rows
}

func TestAdminCommandsAreKept(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	c, err := config.Load(config.Sources{Set: []string{"admin_socket=" + path, "ms_type=rdma", "ms_async_rdma_provider=shm", "ms_rails=127.0.0.1"}})
	if err != nil {
		t.Fatal(err)
	}
	service, err := c.Start(config.Program{})
	if err != nil {
		t.Fatal(err)
	}
	defer service.Close()
	var help map[string]string
	if err := (admin.Client{Path: path}).Call(t.Context(), "help", nil, &help); err != nil {
		t.Fatal(err)
	}
	var names []string
	for command := range help {
		names = append(names, command)
	}
	keepsPromise(t, "admin.txt", names)
}

func TestFlagsAreKept(t *testing.T) {
	dir := t.TempDir()
	if out, err := goCommand("build", "-ldflags=-w", "-o", dir, "./cmd/...").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	keepsPromise(t, "flags.txt", append(commandLines(t, dir, "msgr-bench"), commandLines(t, dir, "msgrctl")...))
}

// commandLines reads a command's help for its flags, and for the commands under it.
func commandLines(t *testing.T, dir string, words ...string) []string {
	t.Helper()
	help, err := exec.Command(filepath.Join(dir, words[0]), append([]string{"help"}, words[1:]...)...).Output()
	if err != nil {
		t.Fatalf("help for %v: %v", words, err)
	}
	command := strings.Join(words, " ")
	lines := []string{command}
	_, flags, _ := strings.Cut(string(help), "\nFlags:\n")
	for _, match := range regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)`).FindAllStringSubmatch(flags, -1) {
		lines = append(lines, command+" "+match[2])
		if match[1] != "" {
			lines = append(lines, command+" "+match[1])
		}
	}
	_, commands, _ := strings.Cut(string(help), "\nAvailable Commands:\n")
	commands, _, _ = strings.Cut(commands, "\n\n")
	for line := range strings.Lines(commands) {
		if name := strings.Fields(line)[0]; name != "help" && name != "completion" {
			lines = append(lines, commandLines(t, dir, append(words[:len(words):len(words)], name)...)...)
		}
	}
	return lines
}
