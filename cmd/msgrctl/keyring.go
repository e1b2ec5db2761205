package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/internal/auth"
	"github.com/asyncmsgr/msgr/internal/denc"
)

func newKeyringCommand() *cobra.Command {
	return newGroupCommand("keyring", "Change a keyring file", &cobra.Command{
		Use:   "commit NAME FILE",
		Short: "Make an entity's pending key its only one",
		Long: `End the rotation that "keygen --pending" began. Do this once every process that
uses the key has reloaded a keyring with the pending key.`,
		Example: "  msgrctl keyring commit client.app app.keyring",
		Args:    needArgs(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			entity, path := args[0], args[1]
			keyring, err := loadKeyringToChange(path)
			if err != nil {
				return err
			}
			pending, ok := keyring.PendingKey(entity)
			if !ok {
				return fmt.Errorf("%q has no pending key in %s; make one with `msgrctl keygen --pending`", entity, path)
			}
			if err := keyring.Set(entity, pending); err != nil {
				return err
			}
			if err := keyring.WriteFile(path); err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "The pending key of %s is now its only one in %s.\n", printable(entity), printable(path))
			return err
		},
	})
}

// loadKeyringToChange loads a keyring that is about to be rewritten. It rejects other
// files that happen to parse as one, such as a ceph.conf.
func loadKeyringToChange(path string) (*cephx.Keyring, error) {
	keyring, err := cephx.LoadKeyring(path)
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	lines, err := auth.ScanKeyring(string(text))
	for i, line := range lines {
		_, notEntity := denc.ParseEntity(line.Section)
		word, _, _ := strings.Cut(line.Setting, " ")
		belongs := word == "" || word == "caps" || word == "auid" || line.Setting == auth.SettingKey || line.Setting == auth.SettingPending
		if !belongs || line.Section != "" && notEntity != nil {
			return nil, fmt.Errorf("%s is not a keyring, and is left as it is: line %d is neither [TYPE.ID], a key nor caps; name another file", path, i+1)
		}
	}
	return keyring, err
}
