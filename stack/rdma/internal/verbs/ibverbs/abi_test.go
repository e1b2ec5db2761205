//go:build linux && cgo

package ibverbs

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

var (
	constantLine = regexp.MustCompile(`^\t((?:ABI|CMA)_\w+) = `)
	structLine   = regexp.MustCompile(`^((?:struct|union) \w+) \{(?: // (prefix|grows))?$`)
	functionLine = regexp.MustCompile(`^\t(.*)\(\*(\w+)\)(\(.*\));(?: // (\S+))?$`)
	memberLine   = regexp.MustCompile(`^\t[^(]*\b(\w+)(?:\[\d+\])?;(?: // (\S+))?$`)
)

const headers = "#include <infiniband/verbs.h>\n#include <rdma/rdma_cma.h>\n"

// comparison turns every declaration into C that compiles only if the real header agrees.
func comparison(t *testing.T, declarations string) string {
	var c strings.Builder
	c.WriteString(headers + declarations)
	assert := func(format string, args ...any) {
		fmt.Fprintf(&c, "_Static_assert(%s, %[1]q);\n", fmt.Sprintf(format, args...))
	}
	theirs := strings.NewReplacer("abi_", "ibv_", "ABI_", "IBV_", "cma_", "rdma_", "CMA_", "RDMA_").Replace
	var current string
	sameMember := func(our, their string) {
		assert("offsetof(%s, %s) == offsetof(%s, %s)", current, our, theirs(current), their)
		assert("sizeof ((%s *)0)->%s == sizeof ((%s *)0)->%s", current, our, theirs(current), their)
	}
	for line := range strings.SplitSeq(declarations, "\n") {
		if m := constantLine.FindStringSubmatch(line); m != nil {
			assert("(int)%s == (int)%s", m[1], theirs(m[1]))
		} else if m := structLine.FindStringSubmatch(line); m != nil {
			if current = m[1]; m[2] == "" && !strings.HasSuffix(current, "library") {
				assert("sizeof(%s) == sizeof(%s)", current, theirs(current))
				assert("_Alignof(%s) == _Alignof(%s)", current, theirs(current))
			}
		} else if m := functionLine.FindStringSubmatch(line); m != nil {
			function := "&ibv_" + m[2]
			if current == "struct cm_library" {
				function = "&rdma_" + m[2]
			}
			if m[4] != "" {
				sameMember(m[2], m[4])
				function = fmt.Sprintf("((%s *)0)->%s", theirs(current), m[4])
			}
			signature := strings.Replace(theirs(m[1]+"(*)"+m[3]), "ibv_port_attr", "_compat_ibv_port_attr", 1)
			assert("__builtin_types_compatible_p(__typeof__(%s), %s)", function, signature)
		} else if m := memberLine.FindStringSubmatch(line); m != nil {
			if !strings.HasPrefix(m[1], "pad") {
				sameMember(m[1], cmp.Or(m[2], m[1]))
			}
		} else if strings.HasPrefix(line, "\t") {
			t.Errorf("abi.h has a line that this test cannot check: %q", line)
		}
	}
	return c.String()
}

func compile(source string) error {
	gcc := exec.Command("gcc", "-fsyntax-only", "-x", "c", "-")
	gcc.Stdin = strings.NewReader(source)
	if out, err := gcc.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return nil
}

func TestDeclarationsMatchHeader(t *testing.T) {
	testenv.Need(t, "gcc")
	if compile(headers) != nil {
		testenv.Missing(t, "libibverbs-dev and librdmacm-dev")
	}
	declarations, err := os.ReadFile("abi.h")
	if err != nil {
		t.Fatal(err)
	}
	if err := compile(comparison(t, string(declarations))); err != nil {
		t.Fatal(err)
	}
	for right, wrong := range map[string]string{
		"ABI_WR_BIND_MW = 8":                 "ABI_WR_BIND_MW = 7",
		"CMA_PS_TCP = 0x106":                 "CMA_PS_TCP = 0x111",
		"void *pad3[12]":                     "void *pad3[11]",
		"int pad5[18]":                       "int pad5[16]",
		"(struct abi_cq *, unsigned int);\n": "(struct abi_cq *, long);\n",
		"uint16_t dlid; // ah_attr.dli":      "uint8_t dlid; // ah_attr.dli",
	} {
		if compile(comparison(t, strings.Replace(string(declarations), right, wrong, 1))) == nil {
			t.Errorf("the comparison misses %q", wrong)
		}
	}
}
