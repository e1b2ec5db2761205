package audit

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestImportsPointDown(t *testing.T) {
	mustNotReach := map[string][]string{
		"config":       {"cmd", "rpc"},
		"cephmon":      {"cmd", "rpc", "config", "admin", "stack/rdma", "stack/router"},
		"messenger":    {"cmd", "rpc", "config", "admin", "cephmon", "stack/mtls", "stack/rails", "stack/rdma", "stack/router"},
		"admin":        {"cmd", "rpc", "config", "messenger", "stack/posix", "stack/rdma", "stack/router"},
		"stack":        {"cmd", "rpc", "config", "admin", "messenger"},
		"stack/posix":  {"cephx", "stack/mtls", "stack/rails"},
		"stack/rdma":   {"cephx", "stack/mtls", "stack/rails"},
		"stack/mtls":   {"cephx", "stack/posix", "stack/rails", "stack/rdma", "stack/router"},
		"stack/rails":  {"cephx", "stack/mtls", "stack/posix", "stack/rdma", "stack/router"},
		"stack/router": {"stack/rails"},
		"perfcounters": {"cmd", "rpc", "config", "admin", "messenger", "stack/posix", "stack/rdma", "stack/router"},
		"cephx":        {"cmd", "rpc", "config", "admin", "messenger", "stack"},

		// The protocol's rules work without sockets.
		"messenger/internal": {"stack/posix", "perfcounters"},
	}
	for _, p := range ourPackages(t) {
		for layer, forbidden := range mustNotReach {
			for _, dep := range p.Deps {
				if under(short(p.ImportPath), layer) && under(short(dep), forbidden...) {
					t.Errorf("%s depends on %s", short(p.ImportPath), short(dep))
				}
			}
		}
	}
}

// What users link must not carry the benchmark or the tests' tools.
func TestOnlyTheBenchmarkAndTestsUseTheirPackages(t *testing.T) {
	users := map[string][]string{
		"internal/bench": {"internal/bench", "internal/test", "cmd/msgr-bench"},
		"internal/test":  {"internal/test", "stack/rdma/internal/verbs/verbstest"},
	}
	for _, p := range ourPackages(t) {
		for _, dep := range p.Deps {
			for group, allowed := range users {
				if under(short(dep), group) && !under(short(p.ImportPath), allowed...) {
					t.Errorf("%s depends on %s, which is for %v", short(p.ImportPath), short(dep), allowed)
				}
			}
		}
	}
}

func TestHeavyImportsStayInTheirPlace(t *testing.T) {
	const providers = "stack/rdma/internal/verbs"
	places := map[string][]string{
		"github.com/spf13/viper":         {"config"},
		"github.com/rcrowley/go-metrics": {"perfcounters/gometrics"},
		"github.com/prometheus":          {"perfcounters/prom"},
		"google.golang.org":              {"rpc"},
		"github.com/Mellanox/rdmamap":    {"stack/rdma/internal/discovery"},
		"C":                              {providers + "/ibverbs"},
		"unsafe":                         {providers + "/ibverbs", providers + "/shm", "stack/posix"},
	}
	for _, p := range ourPackages(t) {
		for _, imported := range p.Imports {
			for heavy, allowed := range places {
				if under(imported, heavy) && !under(short(p.ImportPath), allowed...) {
					t.Errorf("%s imports %s, which belongs in %v", short(p.ImportPath), imported, allowed)
				}
			}
		}
	}
}

func TestMessengerOnTCPLinksLittle(t *testing.T) {
	all := packages(t)
	messenger := all[slices.IndexFunc(all, func(p listed) bool { return short(p.ImportPath) == "messenger" })]
	for _, p := range all {
		if p.Standard || !slices.Contains(messenger.Deps, p.ImportPath) {
			continue
		}
		if len(p.CgoFiles) > 0 || !under(p.ImportPath, module, "golang.org/x/sys", "github.com/dustin/go-humanize") {
			t.Errorf("a program that imports only messenger links %s", p.ImportPath)
		}
	}
}

func TestOnlyRPCLinksGRPC(t *testing.T) {
	for _, p := range ourPackages(t) {
		if links, should := slices.Contains(p.Deps, "google.golang.org/grpc/codes"), under(short(p.ImportPath), "rpc"); links && !should {
			t.Errorf("%s links gRPC", short(p.ImportPath))
		} else if !links && short(p.ImportPath) == "rpc" {
			t.Error("rpc does not link gRPC, so this test looks for the wrong package")
		}
	}
}

// Two Messengers or stacks in one process must not affect each other.
func TestNoPackageLevelState(t *testing.T) {
	files := token.NewFileSet()
	for _, p := range ourPackages(t) {
		var parsed []*ast.File
		for _, name := range slices.Concat(p.GoFiles, p.CgoFiles) {
			file, err := parser.ParseFile(files, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
			if err != nil {
				t.Fatal(err)
			}
			parsed = append(parsed, file)
		}
		for _, node := range mutableState(parsed) {
			t.Errorf("%v: package-level state", files.Position(node.Pos()))
		}
	}
}

func TestPackageLevelStateIsRecognised(t *testing.T) {
	for source, want := range map[string]int{
		`var table = [...]int{1}; func f() int { return table[0] }`: 0,
		`var _ error`:                            0,
		`func init() {}`:                         1,
		`var mu sync.Mutex`:                      1,
		`var n = 1; func f() { n++ }`:            1,
		`var m = T{}; func f() { m["k"].x = 1 }`: 1,
	} {
		file, err := parser.ParseFile(token.NewFileSet(), "", "package p;"+source, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		if got := len(mutableState([]*ast.File{file})); got != want {
			t.Errorf("%s: %d findings, want %d", source, got, want)
		}
	}
}

// mutableState returns init functions, variables that start with no value,
// and assignments to package-level names.
func mutableState(files []*ast.File) (found []ast.Node) {
	var globals []string
	for _, file := range files {
		for _, decl := range file.Decls {
			if f, ok := decl.(*ast.FuncDecl); ok && f.Recv == nil && f.Name.Name == "init" {
				found = append(found, f)
			}
			group, ok := decl.(*ast.GenDecl)
			if !ok || group.Tok != token.VAR {
				continue
			}
			for _, spec := range group.Specs {
				value := spec.(*ast.ValueSpec)
				for _, name := range value.Names {
					if name.Name == "_" {
						continue
					}
					globals = append(globals, name.Name)
					if len(value.Values) == 0 && !isEmbedded(file) {
						found = append(found, name)
					}
				}
			}
		}
	}
	for _, file := range files {
		ast.Inspect(file, func(node ast.Node) bool {
			for _, target := range assigned(node) {
				if slices.Contains(globals, rootName(target)) {
					found = append(found, target)
				}
			}
			return true
		})
	}
	return found
}

func isEmbedded(file *ast.File) bool {
	return slices.ContainsFunc(file.Imports, func(i *ast.ImportSpec) bool { return strings.Trim(i.Path.Value, `"`) == "embed" })
}

func assigned(node ast.Node) []ast.Expr {
	switch statement := node.(type) {
	case *ast.IncDecStmt:
		return []ast.Expr{statement.X}
	case *ast.AssignStmt:
		if statement.Tok != token.DEFINE {
			return statement.Lhs
		}
	}
	return nil
}

func rootName(e ast.Expr) string {
	switch e := e.(type) {
	case *ast.Ident:
		return e.Name
	case *ast.IndexExpr:
		return rootName(e.X)
	case *ast.SelectorExpr:
		return rootName(e.X)
	}
	return ""
}
