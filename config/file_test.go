package config

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/asyncmsgr/msgr/config/internal/conffile"
)

// The files in testdata stand for those that users have stored: they must keep
// giving these values. Add files; do not change them.
var (
	storedFiles  = []string{"ceph.conf", "app.yaml", "app.toml", "app.json"}
	storedValues = map[string]string{
		"mon_host": "[v2:192.0.2.1:3300/0,v1:192.0.2.1:6789/0] 192.0.2.2", "ms_type": "async+rdma",
		"ms_async_rdma_buffer_size": "32768", "ms_async_rdma_send_buffers": "2000", "ms_max_backoff": "2.5",
		"admin_socket": "/run/ceph-client.app.asok", "admin_socket_mode": "0660", "keyring": "/etc/app/app.keyring",
		"ms_async_rdma_fallback": "true", "ms_async_rdma_gid_idx": "3", "ms_routers": "192.0.2.7:7000,192.0.2.8:7000",
		"auth_client_required": "cephx", "auth_service_required": "cephx", "ms_client_mode": "secure", "ms_service_mode": "secure",
	}
)

func stored(name string) string { return string(must(os.ReadFile(filepath.Join("testdata", name)))) }

func TestStoredFilesHoweverSaved(t *testing.T) {
	want := mustLoad(t, Sources{}).Values()
	maps.Copy(want, storedValues)
	replace := func(pattern, with string) func(string) string {
		return func(s string) string { return regexp.MustCompile(pattern).ReplaceAllString(s, with) }
	}
	keys := regexp.MustCompile(`\bms_\w+|\bglobal\b|\bclient(\.app)?["\]:]|async\+rdma`)
	for how, save := range map[string]func(string) string{
		"as it is":        func(s string) string { return s },
		"CRLF":            replace(`\n`, "\r\n"),
		"CR":              replace(`\n`, "\r"),
		"byte-order mark": func(s string) string { return "\ufeff" + s },
		"UTF-16": func(s string) string {
			return must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s))
		},
		"upper case":        func(s string) string { return keys.ReplaceAllStringFunc(s, strings.ToUpper) },
		"dashes":            replace(`ms_async_rdma_`, "ms-async-rdma-"),
		"tabs":              replace(` = `, "\t=\t"),
		"blank lines":       replace(`\n`, " \n\n"),
		"no last line end":  strings.TrimSpace,
		"trailing comments": replace(`\n`, " # why\n"),
	} {
		for _, name := range storedFiles {
			if how == "trailing comments" && name == "app.json" {
				continue
			}
			c, err := Load(Sources{File: write(t, name, save(stored(name))), Name: "client.app"})
			if err != nil {
				t.Errorf("%s, %s: %v", name, how, err)
				continue
			}
			wantValues(t, name+", "+how, c.Values(), want)
		}
	}
}

func TestFileGives(t *testing.T) {
	for _, tt := range []struct{ name, text, option, want string }{
		{"a.conf", "", "ms_type", "async+posix"},
		{"a.json", " \n", "ms_type", "async+posix"},
		{"a.yaml", "# nothing\n---\n", "ms_type", "async+posix"},
		{"a.YML", "---\nms_max_connections: 010\n---\n", "ms_max_connections", "10"},
		{"a.yaml", "osd: &same {ms_type: rdma}\nclient: {<<: *same}", "ms_type", "async+rdma"},
		{"a.yaml", "os_type: a\nmsg_type: b\nmds_session_timeout: 1", "ms_session_timeout", "120"},
		{"a.yaml", "keyring:\n", "keyring", ""},
		{"a.json", `{"ms_send_queue_bytes": 10000000000}`, "ms_send_queue_bytes", "10000000000"},
		{"a", "ms_type = rdma\n[osd]\nms_type = x", "ms_type", "async+rdma"},
		{"a.conf", "[client.App]\nkeyring=a\n[client.app]\nkeyring=b\n[client.APP]\nkeyring=c", "keyring", "b"},
		{"a.conf", "[global]\nms_type=rdma\nms_public_type=async+posix", "ms_type", "async+posix"},
		{"a.conf", "[global]\nauth supported=none\nauth client required=cephx", "auth_client_required", "none"},
		{"a.conf", "[global]\nms_of_a_later_ceph=1\n[backup tool]\nkeyring=a", "keyring", ""},
		{"a.conf", "[global]\nkeyring=\"a;b\" ; c", "keyring", "a;b"},
		{"a.conf", "[global]\n# C:\\\nkeyring=a", "keyring", "a"},
	} {
		c, err := Load(Sources{File: write(t, tt.name, tt.text), Name: "client.app"})
		if err != nil {
			t.Errorf("%q: %v", tt.text, err)
			continue
		}
		wantValues(t, tt.text, c.Values(), map[string]string{tt.option: tt.want})
	}
}

func TestBadFilesAreNamed(t *testing.T) {
	bomb := "a: &a {k: x}\n"
	for c := 'b'; c <= 'z'; c++ {
		bomb += strings.NewReplacer("N", string(c), "P", string(c-1)).Replace("N: &N {p: *P, q: *P, r: *P}\n")
	}
	for _, tt := range []struct{ name, text, want string }{
		{"a.conf", "[global]\nx = a\\\nb\nms type = async+rmda", `a.conf:4: ms_type cannot be "async+rmda": there is no such stack; the nearest is async+rdma`},
		{"a.conf", "[global]\nms tpye = rdma", `a.conf:2: unknown option "ms_tpye"; the nearest is ms_type`},
		{"a.conf", "[client]\nadmin sockt = a", "the nearest is admin_socket"},
		{"a.conf", "[client]\nms_async_rdma_window = 1", "unknown option"},
		{"a.conf", "[globl]\nkeyring = a", "the nearest is global"},
		{"a.conf", "[global\nms_type = rdma", "line 1: a section begins"},
		{"a.conf", "[global]\nms_type: rdma", "line 2: expected KEY = VALUE"},
		{"a.conf", "keyring = 'a", "must end with one"},
		{"a.conf", "keyring = $a\na = $keyring", "refer to itself"},
		{"a.conf", strings.Repeat("#", conffile.MaxSize+1), "larger than 1 MiB"},
		{"a.json", `{"msAsyncRdmaBufferSize": 1}`, "the nearest is ms_async_rdma_buffer_size"},
		{"a.yaml", "ms_nonsense: 1", "unknown option"},
		{"a.yaml", "msgr:\n  ms_type: rdma", "applies to nobody"},
		{"a.yaml", "ms:\n  type: rdma", "write ms_type as one key"},
		{"a.yaml", "keyring:\n  path: a", "has keys under it"},
		{"a.yaml", "ms_type: rdma\nMS-TYPE: posix", "given twice"},
		{"a.yaml", "ms_type = rdma", "KEY: VALUE"},
		{"a.yaml", "ms_type: rdma\n---\nkeyring: a", "second YAML document"},
		{"a.yaml", bomb, "aliasing"},
		{"a.yaml", strings.Repeat("a: 1\n", 5000), "more than 4096 keys"},
		{"a.yaml", "client:\n\tms_type: rdma", "replace the file's tabs with spaces"},
		{"a.yaml", "a: b\nms_type:\u00a0rdma\nc: d", "no-break spaces"},
		{"a.toml", "ms_type =\u00a0'rdma'", "no-break spaces"},
		{"a.json", "{\"ms_type\":\u00a0\"rdma\"}", "no-break spaces"},
		{"a.toml", "\nms_type = rdma", "line 2"},
		{"a.toml", "admin_socket_mode = 0o660", "octal"},
		{"a.toml", "[client]\nms.type = 'rdma'", "write ms_type as one key"},
		{"a.toml", "a = " + strings.Repeat("[", 1_000_000), "more than"},
		{"a.json", "{\n\"ms_type\": \"rdma\",\n}", "line 3"},
		{"a.json", "[]", "JSON object"},
	} {
		_, err := Load(Sources{File: write(t, tt.name, tt.text)})
		wantError(t, tt.text, err, tt.name, tt.want)
	}
	_, err := Load(Sources{File: "testdata/missing.conf"})
	wantError(t, "no file", err, "missing.conf", "no such file")
	mustLoad(t, Sources{File: write(t, "a.conf", strings.Repeat("#", conffile.MaxSize))})
}

// Whatever loads must show values that load as themselves.
func FuzzLoad(f *testing.F) {
	for format, name := range storedFiles {
		f.Add(uint8(format), stored(name))
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, format uint8, text string) {
		path := filepath.Join(dir, storedFiles[int(format)%len(storedFiles)])
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		c, err := Load(Sources{File: path, Name: "client.app"})
		if err != nil {
			return
		}
		again, values := defaultSettings(nil, nil), c.Values()
		for _, o := range again.options() {
			shown := values[o.name]
			if err := o.set(shown); err != nil || o.get() != shown {
				t.Errorf("%s shows as %q, which loads as %q, %v", o.name, shown, o.get(), err)
			}
		}
	})
}
