package router

import (
	"bytes"
	"net/netip"
	"strings"
	"testing"
	"unicode"
)

func TestParseRule(t *testing.T) {
	for text, want := range map[string]string{
		"10.1.0.0/16":                    "10.1.0.0/16",
		" 10.1.2.3/16:3300, 6800 - 7300": "10.1.0.0/16:3300,6800-7300",
		"10.1.2.3":                       "10.1.2.3/32",
		"10.1.2.3:1-65535":               "10.1.2.3/32:1-65535",
		"FD00::/8":                       "fd00::/8",
		"fd00::/8:6789":                  "fd00::/8:6789",
		"[fd00::/8]:6789":                "fd00::/8:6789",
		"[::1]:6789":                     "::1/128:6789",
		"[::1]":                          "::1/128",
		"Storage.example:80":             "storage.example:80",
		"::1":                            "::1/128",
	} {
		if got, err := ParseRule(text); err != nil || got.String() != want {
			t.Errorf("ParseRule(%q) = %v, %v, want %s", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"":                    "not an IP address",
		"10.1.0:80":           "not an IP address",
		"10.0.0.0/33":         "not an IP address",
		"fe80::1%eth0":        "not an IP address",
		"::ffff:10.0.0.0/104": "IPv6 form",
		"10.0.0.0/8:":         `"" is not a port`,
		"10.0.0.0/8:0":        `"0" is not a port`,
		"10.0.0.0/8:65536":    `"65536" is not a port`,
		"10.0.0.0/8:9-8":      `"9-8" is not a port`,
		"10.0.0.0/8:9-":       `"9-" is not a port`,
	} {
		if _, err := ParseRule(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseRule(%q): got %v, want an error with %q", text, err, want)
		}
	}
	if (Rule{}).allows(netip.MustParseAddrPort("10.0.0.1:1")) {
		t.Error("the zero Rule allows an address")
	}
}

func FuzzParseRule(f *testing.F) {
	f.Add("10.1.0.0/16:3300,6800-7300")
	f.Add("[::1]:1")
	f.Fuzz(func(t *testing.T, text string) {
		rule, err := ParseRule(text)
		if err != nil {
			return
		}
		if again, err := ParseRule(rule.String()); err != nil || again.String() != rule.String() {
			t.Errorf("%q reads as %v, and that as %v, %v", text, rule, again, err)
		}
	})
}

const sampleRecord = "msgr-rt\x01" + "\x01" + "\x00\x00\x01\x02" + "\x00\x0a" + "10.0.0.1:7"

func TestRecordLayout(t *testing.T) {
	want := record{kindConnect, 258, "10.0.0.1:7"}
	var wire bytes.Buffer
	if err := want.write(&wire); err != nil || wire.String() != sampleRecord {
		t.Errorf("wrote %q, %v, want %q", &wire, err, sampleRecord)
	}
	wire.WriteString("payload")
	if got, err := readRecord(&wire); got != want || wire.String() != "payload" {
		t.Errorf("read %+v, %v and left %q, want %+v and the payload", got, err, &wire, want)
	}
	for wire, want := range map[string]string{
		"msgr-rt\x02": "version 2",
		"msgr-rt\x01\x01\x00\x00\x00\x00\x04\x01": "1025 bytes",
	} {
		if _, err := readRecord(strings.NewReader(wire)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", wire, err, want)
		}
	}
}

func FuzzReadRecord(f *testing.F) {
	f.Add([]byte(sampleRecord))
	f.Add([]byte("msgr-rt\x01\x03\x00\x00\x00\x00\x00\x06\x1b[2J\n\xff"))
	f.Fuzz(func(t *testing.T, wire []byte) {
		got, err := readRecord(bytes.NewReader(wire))
		if err == nil && (len(got.text) > maxText || strings.ContainsFunc(got.text, unicode.IsControl)) {
			t.Errorf("got the text %q, want a short and printable one", got.text)
		}
	})
}
