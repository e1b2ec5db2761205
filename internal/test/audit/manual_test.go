package audit

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

func readPage(t *testing.T, file string) string {
	t.Helper()
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func pages(t *testing.T, patterns ...string) (paths []string) {
	t.Helper()
	for _, pattern := range patterns {
		found, err := filepath.Glob(filepath.Join(testenv.Root(), pattern))
		if err != nil || len(found) == 0 {
			t.Fatalf("no file is %s (%v)", pattern, err)
		}
		paths = append(paths, found...)
	}
	return paths
}

// A snippet is one Go block of the manual: a program, declarations, or statements.
type snippet struct {
	page string
	line int
	text string
}

func snippetsOf(page, text string) (all []snippet) {
	for _, at := range regexp.MustCompile("(?ms)^ *```go\n(.*?)^ *```$").FindAllStringSubmatchIndex(text, -1) {
		all = append(all, snippet{page, 1 + strings.Count(text[:at[2]], "\n"), text[at[2]:at[3]]})
	}
	return all
}

// snippetDir is where the snippets are built. It exists only in an overlay.
const snippetDir = "internal/test/audit/snippets"

// given declares what a snippet that is not a program may use without declaring it.
const given = `
var (
	ctx        context.Context
	cfg        *config.Config
	service    *config.Service
	registry   *perfcounters.Registry
	handle     messenger.Handler
	conn, next *messenger.Conn
	store      pb.StoreServer
	client     pb.StoreClient
	request    *pb.Request
	server     *rpc.Server
	grpcServer *grpc.Server
	listener   net.Listener
	chunk      []byte
	process    func(context.Context, *messenger.Message) *messenger.Message
	dropCache  func(ctx context.Context, pool string, dryRun bool) (int, error)
)
`

// generated has the signatures that protoc-gen-go-grpc would give the manual's service.
const generated = `
type Request struct{}
type Reply struct{}
type StoreServer interface{ Get(context.Context, *Request) (*Reply, error) }
type StoreClient interface {
	Get(context.Context, *Request, ...grpc.CallOption) (*Reply, error)
	Put(context.Context, *Request, ...grpc.CallOption) (*Reply, error)
}
func RegisterStoreServer(grpc.ServiceRegistrar, StoreServer) {}
func NewStoreClient(grpc.ClientConnInterface) StoreClient { return nil }
`

// importable maps the package names that snippets may use to their paths.
func importable(t *testing.T) map[string]string {
	t.Helper()
	paths := map[string]string{"metrics": "github.com/rcrowley/go-metrics"}
	for _, p := range []string{
		"bytes", "context", "errors", "fmt", "log", "log/slog", "net", "net/netip", "os", "os/signal", "syscall", "time",
		"github.com/spf13/pflag", "google.golang.org/grpc", "google.golang.org/grpc/peer", module + "/" + snippetDir + "/pb",
	} {
		paths[path.Base(p)] = p
	}
	for _, p := range ourPackages(t) {
		if p.public() {
			paths[p.Name] = p.ImportPath
		}
	}
	return paths
}

// withImports returns a file of package name, with an import for each package that body mentions.
func withImports(name, body string, paths map[string]string) string {
	head := "package " + name + "\n"
	file, _ := parser.ParseFile(token.NewFileSet(), "", head+body, parser.SkipObjectResolution) // the compiler reports errors
	used := map[string]bool{}
	ast.Inspect(file, func(n ast.Node) bool {
		if selector, ok := n.(*ast.SelectorExpr); ok {
			if x, ok := selector.X.(*ast.Ident); ok && paths[x.Name] != "" {
				used[x.Name] = true
			}
		}
		return true
	})
	for _, name := range slices.Sorted(maps.Keys(used)) {
		head += fmt.Sprintf("import %s %q\n", name, paths[name])
	}
	return head + body
}

// source returns s as a file, whose errors name the page and its line.
func (s snippet) source(paths map[string]string) string {
	position := fmt.Sprintf("//line %s:%d\n", s.page, s.line)
	if regexp.MustCompile(`(?m)^package main$`).MatchString(s.text) {
		return position + strings.Replace(s.text, "package main", "package snippet", 1) // linking would be slow
	}
	if regexp.MustCompile(`(?m)^(func \w|func \(.*\) \w+\(|type )`).MatchString(s.text) {
		return withImports("snippet", given+position+s.text, paths)
	}
	// Statements may leave their results for the reader to use.
	uses := ""
	for _, match := range regexp.MustCompile(`(?m)^(\w+(?:, \w+)*) :=`).FindAllStringSubmatch(s.text, -1) {
		for name := range strings.SplitSeq(match[1], ", ") {
			if name != "_" {
				uses += "_ = " + name + "\n"
			}
		}
	}
	return withImports("snippet", given+"func _() error {\n"+position+s.text+uses+"return nil\n}\n", paths)
}

// compile builds each snippet as a package of its own, with one go command, and returns its complaints.
func compile(t *testing.T, snippets []snippet) (string, error) {
	t.Helper()
	paths := importable(t)
	sources := map[string]string{"pb": withImports("pb", generated, paths)}
	for i, s := range snippets {
		sources[fmt.Sprint("s", i)] = s.source(paths)
	}
	dir := t.TempDir()
	write := func(name string, data []byte) string {
		file := filepath.Join(dir, name)
		if err := os.WriteFile(file, data, 0o644); err != nil {
			t.Fatal(err)
		}
		return file
	}
	var overlay struct{ Replace map[string]string }
	overlay.Replace = map[string]string{}
	var targets []string
	for name, source := range sources {
		overlay.Replace[filepath.Join(testenv.Root(), snippetDir, name, "snippet.go")] = write(name+".go", []byte(source))
		targets = append(targets, "./"+path.Join(snippetDir, name))
	}
	data, err := json.Marshal(overlay)
	if err != nil {
		t.Fatal(err)
	}
	out, err := goCommand(append([]string{"build", "-overlay", write("overlay.json", data)}, targets...)...).CombinedOutput()
	return string(out), err
}

// scripts/install-check also runs the programs of docs/getting-started.md.
func TestSnippetsCompile(t *testing.T) {
	var all []snippet
	for _, page := range pages(t, "README.md", "docs/*.md", "*/README.md") {
		text := readPage(t, page)
		found := snippetsOf(page, text)
		if want := strings.Count(text, "```go"); len(found) != want {
			t.Errorf("%s: found %d Go blocks, want %d; is each opened by ```go alone, and closed?", page, len(found), want)
		}
		all = append(all, found...)
	}
	if len(all) == 0 {
		t.Fatal("the manual has no Go blocks")
	}
	if out, err := compile(t, all); err != nil {
		t.Errorf("%v; manual_test.go lists the names and packages that a snippet may assume:\n%s", err, out)
	}
}

func TestBrokenSnippetsAreReportedAtTheirLines(t *testing.T) {
	broken := map[string]string{
		"statements.md":   "conn.NoSuchMethod()",
		"declarations.md": "func f() { messenger.NoSuchFunc() }",
		"program.md":      "var _ = fmt.Sprint(); func main() {}", // a program must have its own imports
		"syntax.md":       "x := )",
	}
	var all []snippet
	for page, line := range broken {
		first := "// A comment."
		if page == "program.md" {
			first = "package main"
		}
		all = append(all, snippetsOf(filepath.Join(testenv.Root(), page), "Text.\n```go\n"+first+"\n"+line+"\n```\n")...)
	}
	out, err := compile(t, all)
	for page := range broken {
		if want := page + ":4"; err == nil || !strings.Contains(out, want) {
			t.Errorf("the build said %q (%v), want an error at %s", out, err, want)
		}
	}
}

func TestREADMEListsEveryPage(t *testing.T) {
	readme := readPage(t, pages(t, "README.md")[0])
	for _, page := range pages(t, "docs/*.md") {
		if link := "(docs/" + filepath.Base(page) + ")"; !strings.Contains(readme, link) {
			t.Errorf("README.md has no link %s", link)
		}
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	codeBlock := regexp.MustCompile("(?s)```.*?```")
	for _, page := range pages(t, "README.md", "docs/*.md", "*/README.md") {
		for _, match := range link.FindAllStringSubmatch(codeBlock.ReplaceAllString(readPage(t, page), ""), -1) {
			target, anchor := page, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.Contains(anchors(readPage(t, target)), anchor) {
				t.Errorf("%s: %s has no heading #%s", page, target, anchor)
			}
		}
	}
}

func anchors(page string) (all []string) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, match := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(page, -1) {
		all = append(all, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return all
}
