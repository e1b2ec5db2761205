package cephx

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

const (
	testKey  = "AQAAAAAAAAAAABAAAAECAwQFBgcICQoLDA0ODw==" // the secret 00 01 ... 0f
	otherKey = "AQAAAAAAAAAAABAAAQECAwQFBgcICQoLDA0ODw=="
)

func TestKeyringsAsPeopleSaveThem(t *testing.T) {
	for name, text := range map[string]string{
		"as Ceph writes it":   "[client.a]\n\tkey = KEY\n\tcaps mon = \"allow r; allow command x=y\"\n",
		"from Windows":        "\ufeff[client.a]\r\n\r\n  key = KEY\r\n",
		"typed in a hurry":    "[ client.a ]\nKey=KEY",
		"quoted, commented":   "# ours\n[client.a] ; ours\nkey = \"KEY\" # since May\n",
		"concatenated twice":  "[client.a]\nkey = KEY\n[client.a]\nkey = KEY\n",
		"with other settings": "[global]\nfsid = 1\n[client.a]\npending key = x\nauid = 0\nkey = KEY\n",
	} {
		k, err := ParseKeyring([]byte(strings.ReplaceAll(text, "KEY", testKey)))
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		if got, _ := k.Key("client.a"); got != testKey || len(k.Entities()) != 1 {
			t.Errorf("%s: key %q among %v, want %q alone", name, got, k, testKey)
		}
	}
}

func TestErrorsNameTheCauseAndNeverTheKey(t *testing.T) {
	for text, want := range map[string]string{
		testKey:                              `line 1: expected "[TYPE.ID]"`,
		"[client.a]\n" + testKey:             `line 2: expected "[TYPE.ID]"`,
		"[client.a]\nkey " + testKey[:38]:    `line 2: expected "[TYPE.ID]"`,
		"[client.a]\nkey = " + testKey[:32]:  "cut short",
		"[client.a]\nkey = !" + testKey:      "not base64",
		"[client.a]\nkey = Aw" + testKey[2:]: "neither aes nor aes256k",
		"[Client.a]\nkey = " + testKey:       `"Client.a" is not TYPE.ID`,
	} {
		_, err := ParseKeyring([]byte(text))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), testKey[20:30]) {
			t.Errorf("%q: %v, want %q and no key", text, err, want)
		}
	}
}

func TestAddRefusesWhatItCouldNotReadBack(t *testing.T) {
	var k Keyring
	if err := k.Add("client.a", testKey+"\n"); err != nil {
		t.Fatal(err)
	}
	for _, entity := range []string{"client.a", "admin", "client.a]\n[client.b", "client.a#b", "client.a b"} {
		if err := k.Generate(entity, AES); err == nil {
			t.Errorf("Generate(%q) succeeded", entity)
		}
	}
	if err := k.Generate("client.b", 0); err == nil {
		t.Error("Generate with key type 0 succeeded")
	}
}

func TestWriteFileKeepsTheRestAndIsPrivate(t *testing.T) {
	path := filepath.Join(t.TempDir(), "keyring")
	before := "# ours\n[client.a]\nkey = " + testKey + "\ncaps mon = \"allow r\""
	if err := os.WriteFile(path, []byte(before), 0o644); err != nil {
		t.Fatal(err)
	}
	k, err := LoadKeyring(path)
	if err != nil {
		t.Fatal(err)
	}
	if err := k.Generate("osd.1", AES256K); err != nil {
		t.Fatal(err)
	}
	if err := k.WriteFile(path); err != nil {
		t.Fatal(err)
	}
	key, _ := k.Key("osd.1")
	if got, _ := os.ReadFile(path); string(got) != before+"\n[osd.1]\n\tkey = "+key+"\n" || !strings.HasPrefix(key, "Ag") {
		t.Errorf("the file is now %q", got)
	}
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
		t.Errorf("got %v, %v; want mode 0600", info, err)
	}
}

func TestRotationRewritesOnlyTheKeys(t *testing.T) {
	const before, after = "# ours\n[client.a]\n", "caps mon = \"allow r\"\n[client.b]\nkey = " + otherKey + "\n"
	k, err := ParseKeyring([]byte(before + "key = " + testKey + "\n" + after))
	if err != nil {
		t.Fatal(err)
	}
	if err := k.GeneratePending("client.a", AES256K); err != nil {
		t.Fatal(err)
	}
	for _, entity := range []string{"client.a", "client.absent"} {
		if k.GeneratePending(entity, AES) == nil {
			t.Errorf("%s got a pending key", entity)
		}
	}
	pending, _ := k.PendingKey("client.a")
	if got, want := string(k.text()), before+"key = "+testKey+"\n\tpending key = "+pending+"\n"+after; got != want {
		t.Errorf("with a pending key: got %q, want %q", got, want)
	}
	if err := k.Set("client.a", pending); err != nil {
		t.Fatal(err)
	}
	_, stillPending := k.PendingKey("client.a")
	if got, want := string(k.text()), before+"\tkey = "+pending+"\n"+after; got != want || stillPending {
		t.Errorf("after the commit: got %q, want %q", got, want)
	}
}

func TestEntityListedTwiceIsReadAsCephReadsIt(t *testing.T) {
	testenv.Need(t, "ceph-authtool")
	path := filepath.Join(t.TempDir(), "keyring")
	for _, between := range []string{"", "[client.a]\n", "[client.b]\nkey = " + testKey + "\n[client.a]\n"} {
		text := []byte("[client.a]\nkey = " + testKey + "\n" + between + "key = " + otherKey + "\n[client.a]\ncaps mon = x\n")
		if err := os.WriteFile(path, text, 0o600); err != nil {
			t.Fatal(err)
		}
		want, err := exec.Command("ceph-authtool", path, "--print-key", "-n", "client.a").Output()
		k, parseErr := ParseKeyring(text)
		if err != nil || parseErr != nil {
			t.Fatal(err, parseErr)
		}
		if got, _ := k.Key("client.a"); got+"\n" != string(want) {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func TestPrintingShowsNoKey(t *testing.T) {
	k, err := ParseKeyring([]byte("[client.a]\nkey = " + testKey + "\npending key = " + testKey))
	if err != nil {
		t.Fatal(err)
	}
	var out bytes.Buffer
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%d", "%x"} {
		for _, holder := range []any{k, *k, struct{ k Keyring }{*k}, struct{ k *Keyring }{k}} {
			fmt.Fprintf(&out, verb, holder)
		}
	}
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "keyring", k)
	for _, leak := range []string{testKey, "1 2 3", "0x1, 0x2", "65 81 65", "0x41, 0x51", "0102030405", "4151414141"} {
		if strings.Contains(out.String(), leak) {
			t.Errorf("printed %q in %s", leak, &out)
		}
	}
}

func TestCephsToolReadsOursAndWeReadIts(t *testing.T) {
	testenv.Need(t, "ceph-authtool")
	path := filepath.Join(t.TempDir(), "keyring")
	authtool := func(args ...string) string {
		out, err := exec.Command("ceph-authtool", append([]string{path}, args...)...).CombinedOutput()
		if err != nil {
			t.Fatalf("ceph-authtool %v: %v: %s", args, err, out)
		}
		return strings.TrimSpace(string(out))
	}
	var ours Keyring
	if err := ours.Generate("client.ours", AES); err != nil {
		t.Fatal(err)
	}
	if err := ours.WriteFile(path); err != nil {
		t.Fatal(err)
	}
	authtool("--gen-key", "-n", "client.theirs", "--cap", "mon", "allow *")
	both, err := LoadKeyring(path)
	if err != nil {
		t.Fatal(err)
	}
	for entity, k := range map[string]*Keyring{"client.ours": &ours, "client.theirs": both} {
		if got, _ := k.Key(entity); got != authtool("--print-key", "-n", entity) {
			t.Errorf("%s: our key differs from the one that ceph-authtool prints", entity)
		}
	}
}

func FuzzParseKeyring(f *testing.F) {
	f.Add([]byte("[client.a]\n\tkey = " + testKey + "\n\tcaps mon = \"allow *\"\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		k, err := ParseKeyring(text)
		if err != nil || k.Add("osd.9", otherKey) != nil {
			return
		}
		if again, err := ParseKeyring(k.text()); err != nil || !slices.Equal(again.Entities(), k.Entities()) {
			t.Errorf("%v was written and read back as %v, %v", k, again, err)
		}
	})
}
