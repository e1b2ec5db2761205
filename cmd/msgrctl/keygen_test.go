package main

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/cephx"
)

func TestKeygenAddsAndNeverReplaces(t *testing.T) {
	t.Chdir(t.TempDir())
	const path = "ceph.client.app.keyring"
	printed, err := msgrctl(t, "keygen", "client.app")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := msgrctl(t, "keygen", "osd.1", "--type", "AES256K", "--out", path); err != nil {
		t.Fatal(err)
	}
	keyring, err := cephx.LoadKeyring(path)
	if err != nil {
		t.Fatal(err)
	}
	for entity, start := range map[string]string{"client.app": "AQ", "osd.1": "Ag"} {
		if key, _ := keyring.Key(entity); !strings.HasPrefix(key, start) || strings.Contains(printed, key) {
			t.Errorf("%s: key %q, want one that starts with %s and is not in %q", entity, key, start, printed)
		}
	}
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
		t.Errorf("got %v, %v; want mode 0600", info, err)
	}

	before, _ := os.ReadFile(path)
	for words, want := range map[string]string{
		"client.app":             "has a key already",
		"app":                    "is not TYPE.ID",
		"client.b --type aes128": "neither aes nor aes256k",
	} {
		if _, err := msgrctl(t, strings.Fields("keygen -o "+path+" "+words)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", words, err, want)
		}
	}
	if after, _ := os.ReadFile(path); !bytes.Equal(after, before) {
		t.Error("a refused keygen changed the keyring")
	}
}

func TestKeygenLeavesAloneWhatIsNoKeyring(t *testing.T) {
	t.Chdir(t.TempDir())
	for text, isKeyring := range map[string]bool{
		"": true, "# none yet\n": true, "[mon.]\ncaps mon = \"allow *\"\nauid = 0\n": true,
		"[global]\nfsid = 1\n": false, "[global]\n": false, "[client]\nkeyring = x\n": false, "[1, 2]\n": false, "ms_type: posix\n": false,
		"[client.a]\nkey = AQAAAAAAAAAAABAAAAECAwQFBgcICQoLDA0ODw==\nlog file = x\n": false,
	} {
		if err := os.WriteFile("file", []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		_, err := msgrctl(t, "keygen", "client.app", "--out", "file")
		if after, _ := os.ReadFile("file"); (err == nil) != isKeyring || (string(after) != text) != isKeyring {
			t.Errorf("%q: got %v, and the file is now %q", text, err, after)
		}
	}
}
