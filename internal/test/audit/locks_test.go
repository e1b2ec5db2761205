package audit

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// The three rules of Conn.mu:
//
//  1. Only Conn's own methods take it.
//  2. A function unlocks only what it locked, in the block where it did.
//  3. None of the application's code, no logging, no I/O, no wait and no work on
//     a large payload runs under it.
//
// They are checked by the names in the source. The parts under messenger/internal
// cannot see the lock; those of their methods that break rule 3 are listed here.
var notUnderTheLock = regexp.MustCompile(`options\.(Handler|OnEvent|Policy|Admit|Logger)|\bctx\.\w+$|^(waitError|handlerOf)$` + // the application's
	`|\.(Release|Recycle|Empty|apply|applyApart)$` + // which may run its Recycle
	`|\.(warn|Warn)$|\.log\.|\.Socket\.|\.(Offer|Continue|Fill|Interrupt|DiscardInput|Findings|Sleep|Wait)$|session\.Sync$` +
	`|\b(a|reply)\.(Tighten|Open|OpenInto|Align)$|\.(Keep|Sum)$`)

// exceptions are the calls that only look like those.
var exceptions = []string{"advanceLocked: c.flushes.Empty", "noteReleased: c.in.Requests.Release"}

func TestConnLockRules(t *testing.T) {
	files := token.NewFileSet()
	var funcs []*ast.FuncDecl
	for _, p := range ourPackages(t) {
		for _, name := range p.GoFiles {
			if short(p.ImportPath) == "messenger" {
				funcs = append(funcs, parseFuncs(t, files, filepath.Join(p.Dir, name), nil)...)
			}
		}
	}
	if len(funcs) < 100 {
		t.Fatalf("only %d functions were found", len(funcs))
	}
	for _, fault := range lockFaults(funcs) {
		t.Error(fault)
	}
}

func TestBrokenLockRulesAreRecognised(t *testing.T) {
	for source, want := range map[string]string{
		`func (c *Conn) f() { c.mu.Lock(); c.gLocked(); go c.warn(); c.mu.Unlock(); c.m.warn() }; func (c *Conn) gLocked() {}`: "",
		`func (m *Messenger) f(c *Conn) { c.mu.Lock(); c.mu.Unlock() }`:                                                        "not its own",
		`func (c *Conn) f(o *Conn) { o.mu.Lock(); o.mu.Unlock() }`:                                                             "not its own",
		`func (c *Conn) fLocked() { c.mu.Unlock(); c.mu.Lock() }`:                                                              "did not lock",
		`func (c *Conn) f() { c.mu.Lock(); if x { c.mu.Unlock() }; c.mu.Unlock() }`:                                            "did not lock",
		`func (c *Conn) f() { c.mu.Lock() }`:                                                                                   "leaves",
		`func (c *Conn) f() { c.mu.Lock(); if x { return }; c.mu.Unlock() }`:                                                   "leaves",
		`func (c *Conn) f() { c.mu.Lock(); defer c.mu.Unlock(); c.m.options.Handler() }`:                                       "under the lock",
		`func (c *Conn) fLocked() { c.g() }; func (c *Conn) g() { l.Socket.Close() }`:                                          "under the lock",
		`func (c *Conn) fLocked() { <-done }`:                                                                                  "under the lock",
		`func (c *Conn) fLocked() { c.g() }; func (c *Conn) g() { c.mu.Lock(); c.mu.Unlock() }`:                                "under the lock",
		`func (c *Conn) f() { c.gLocked() }`:                                                                                   "without the lock",
	} {
		got := strings.Join(lockFaults(parseFuncs(t, token.NewFileSet(), "", "package p;"+source)), "; ")
		if !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: got %q, want %q", source, got, want)
		}
	}
}

func parseFuncs(t *testing.T, files *token.FileSet, path string, source any) (funcs []*ast.FuncDecl) {
	file, err := parser.ParseFile(files, path, source, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	for _, decl := range file.Decls {
		if f, ok := decl.(*ast.FuncDecl); ok {
			funcs = append(funcs, f)
		}
	}
	return funcs
}

// A lockCheck walks functions, and knows at each statement whether Conn.mu is held.
type lockCheck struct {
	methods map[string]*ast.FuncDecl // of Conn
	entered map[string]bool          // with the lock held
	faults  map[string]bool
}

// A lockState is what is known inside one block.
type lockState struct {
	f              *ast.FuncDecl
	held, mustFree bool
}

func lockFaults(funcs []*ast.FuncDecl) []string {
	k := lockCheck{map[string]*ast.FuncDecl{}, map[string]bool{}, map[string]bool{}}
	for _, f := range funcs {
		if receiverOf(f) == "c *Conn" {
			k.methods[f.Name.Name] = f
		}
	}
	for _, f := range funcs {
		k.block(f.Body.List, lockState{f: f, held: strings.HasSuffix(f.Name.Name, "Locked")})
	}
	return slices.Sorted(maps.Keys(k.faults))
}

func receiverOf(f *ast.FuncDecl) string {
	if f.Recv == nil || len(f.Recv.List[0].Names) == 0 {
		return ""
	}
	return f.Recv.List[0].Names[0].Name + " " + types.ExprString(f.Recv.List[0].Type)
}

func (k lockCheck) fault(s lockState, format string, args ...any) {
	k.faults[s.f.Name.Name+" "+fmt.Sprintf(format, args...)] = true
}

func (k lockCheck) block(statements []ast.Stmt, s lockState) {
	lockedHere := false
	for _, statement := range statements {
		called, deferred := "", false
		if d, ok := statement.(*ast.DeferStmt); ok {
			called, deferred = types.ExprString(d.Call.Fun), true
		} else if e, ok := statement.(*ast.ExprStmt); ok {
			called = strings.TrimSuffix(types.ExprString(e.X), "()")
		}
		switch {
		case called == "c.mu.Lock" && receiverOf(s.f) == "c *Conn" && !s.held:
			lockedHere, s.held, s.mustFree = true, true, true
		case called == "c.mu.Unlock" && lockedHere:
			lockedHere, s.held, s.mustFree = false, deferred, false
		default:
			k.node(statement, s)
		}
	}
	if lockedHere {
		k.fault(s, "leaves Conn.mu locked")
	}
}

func (k lockCheck) node(root ast.Node, s lockState) {
	ast.Inspect(root, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.BlockStmt:
			k.block(node.List, s)
			return false
		case *ast.GoStmt:
			return false
		case *ast.FuncLit: // it runs later
			k.block(node.Body.List, lockState{f: s.f})
			return false
		case *ast.ReturnStmt:
			if s.mustFree {
				k.fault(s, "leaves Conn.mu locked")
			}
		case *ast.UnaryExpr:
			if node.Op == token.ARROW && s.held {
				k.fault(s, "waits under the lock")
			}
		case *ast.CallExpr:
			k.call(types.ExprString(node.Fun), s)
		}
		return true
	})
}

func (k lockCheck) call(name string, s lockState) {
	owner, _, isLock := strings.Cut(name, ".mu.")
	receiver, _, _ := strings.Cut(receiverOf(s.f), " ")
	method := k.methods[strings.TrimPrefix(name, "c.")]
	switch {
	case isLock && (owner == "c" && receiver != "c" || owner != receiver && owner != "w"): // w is the watcher
		k.fault(s, "takes a lock that is not its own")
	case name == "c.mu.Unlock":
		k.fault(s, "unlocks what it did not lock")
	case !s.held && strings.HasSuffix(name, "Locked") && !strings.HasPrefix(name, "m."): // those have the Messenger's
		k.fault(s, "calls %s without the lock", name)
	case !s.held:
	case name == "c.mu.Lock" || notUnderTheLock.MatchString(name) && !slices.Contains(exceptions, s.f.Name.Name+": "+name):
		k.fault(s, "calls %s under the lock", name)
	case method != nil && strings.HasPrefix(name, "c.") && !k.entered[name]:
		k.entered[name] = true
		k.block(method.Body.List, lockState{f: method, held: true})
	}
}
