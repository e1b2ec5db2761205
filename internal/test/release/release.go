// Package release lists the releases that this tree must work with, and builds
// programs from their source. Its tests run against each of them, in both roles.
package release

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// Commits returns the commit of each release, oldest first.
func Commits() []string {
	return []string{"1a2244a"}
}

// Find returns an error unless the git clone at root has commit.
func Find(ctx context.Context, root, commit string) error {
	if err := run(ctx, root, "git", "rev-parse", "--verify", "--end-of-options", commit+"^{commit}"); err != nil {
		return fmt.Errorf("commit %s in a git clone with its history: %w", commit, err)
	}
	return nil
}

// Extract writes the source of a commit of the clone at root into dir, which must exist.
func Extract(ctx context.Context, root, commit, dir string) error {
	if err := Find(ctx, root, commit); err != nil {
		return fmt.Errorf("find %w", err)
	}
	archive := filepath.Join(dir, "source.tar")
	defer os.Remove(archive)
	if err := run(ctx, root, "git", "archive", "--output", archive, "--end-of-options", commit); err != nil {
		return err
	}
	return run(ctx, dir, "tar", "-xf", archive)
}

// Build compiles the main package pkg of the source in dir into the file program.
func Build(ctx context.Context, dir, pkg, program string, flags ...string) error {
	return run(ctx, dir, "go", slices.Concat([]string{"build", "-buildvcs=false", "-o", program}, flags, []string{pkg})...)
}

func run(ctx context.Context, dir, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w: %s", program, args[0], err, bytes.TrimSpace(out))
	}
	return nil
}
