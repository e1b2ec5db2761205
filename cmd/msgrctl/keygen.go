package main

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/msgr/cephx"
)

func newKeygenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "keygen NAME",
		Short: "Make a key for an entity, such as client.app",
		Long: `Make a key for an entity, and write it to a keyring with mode 0600. A keyring
that exists is added to; a key that exists is never replaced.

A dialer needs its own key, and a listener the keys of all that it admits.
Keyrings can be joined with cat.

With --pending the entity gets a second key, which begins a rotation.
"keyring commit" ends it.`,
		Example: "  msgrctl keygen client.app --type aes256k --out app.keyring",
		Args:    needArgs(1, 1),
	}
	out := cmd.Flags().StringP("out", "o", "", "the keyring `FILE` (default ceph.NAME.keyring)")
	typeName := cmd.Flags().String("type", "aes", "aes, which all of Ceph's tools read, or the stronger aes256k, which new Ceph 20 clusters require")
	pending := cmd.Flags().Bool("pending", false, "add a pending key to an entity that has a key")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		entity, path := args[0], *out
		if path == "" {
			path = "ceph." + entity + ".keyring"
		}
		keyType, ok := map[string]cephx.KeyType{"aes": cephx.AES, "aes256k": cephx.AES256K}[strings.ToLower(*typeName)]
		if !ok {
			return fmt.Errorf("--type %q is neither aes nor aes256k", *typeName)
		}
		keyring, err := loadKeyringToChange(path)
		if errors.Is(err, fs.ErrNotExist) {
			keyring, err = new(cephx.Keyring), nil
		}
		if err != nil {
			return err
		}
		generate, what := keyring.Generate, "key"
		if *pending {
			generate, what = keyring.GeneratePending, "pending key"
		}
		if err := generate(entity, keyType); err != nil {
			return err
		}
		if err := keyring.WriteFile(path); err != nil {
			return err
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Wrote a %s for %s to %s.\n", what, entity, printable(path))
		return err
	}
	return cmd
}
