package audit

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestGoAPIIsKept(t *testing.T) {
	all := packages(t)
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(all[slices.IndexFunc(all, func(p listed) bool { return p.ImportPath == path })].Export)
	})
	var lines []string
	for _, p := range all {
		if !p.public() {
			continue
		}
		pkg, err := compiled.Import(p.ImportPath)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				for _, line := range describe(object) {
					lines = append(lines, short(p.ImportPath)+": "+line)
				}
			}
		}
	}
	for _, line := range lines {
		if strings.Contains(line, "internal/") {
			t.Errorf("an internal type shows in the API: %s", line)
		}
	}
	keepsPromise(t, "go.txt", lines)
}

// describe returns a line for each thing that a program can rely on in object.
func describe(object types.Object) []string {
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("const %s %s = %s", object.Name(), typeText(object.Type()), object.Val().ExactString())}
	case *types.Var:
		return []string{fmt.Sprintf("var %s %s", object.Name(), typeText(object.Type()))}
	case *types.Func:
		return []string{"func " + object.Name() + strings.TrimPrefix(typeText(object.Type()), "func")}
	}
	name, kind := object.Name(), object.Type()
	var lines []string
	switch underlying := kind.Underlying().(type) {
	case *types.Struct:
		lines = append(lines, "type "+name+" struct")
		for i := range underlying.NumFields() {
			if field := underlying.Field(i); field.Exported() {
				line := fmt.Sprintf("field %s.%s %s %s", name, field.Name(), typeText(field.Type()), underlying.Tag(i))
				lines = append(lines, strings.TrimSpace(line))
			}
		}
	case *types.Interface:
		// On one line, because a new method breaks those who implement it.
		var methods []string
		for method := range underlying.Methods() {
			methods = append(methods, describe(method)...)
		}
		return []string{fmt.Sprintf("type %s interface { %s }", name, strings.Join(methods, "; "))}
	default:
		lines = append(lines, "type "+name+" "+typeText(underlying))
	}
	onValue := types.NewMethodSet(kind)
	for selection := range types.NewMethodSet(types.NewPointer(kind)).Methods() {
		method, receiver := selection.Obj(), name
		if onValue.Lookup(method.Pkg(), method.Name()) == nil {
			receiver = "*" + name
		}
		if method.Exported() {
			lines = append(lines, fmt.Sprintf("method (%s) %s", receiver, strings.TrimPrefix(describe(method)[0], "func ")))
		}
	}
	return lines
}

// typeText leaves out the names of parameters, which are free to change.
func typeText(kind types.Type) string {
	if signature, ok := kind.(*types.Signature); ok {
		kind = types.NewSignatureType(nil, nil, nil, unnamed(signature.Params()), unnamed(signature.Results()), signature.Variadic())
	}
	return types.TypeString(kind, func(p *types.Package) string { return short(p.Path()) })
}

func unnamed(tuple *types.Tuple) *types.Tuple {
	var bare []*types.Var
	for v := range tuple.Variables() {
		bare = append(bare, types.NewParam(token.NoPos, nil, "", v.Type()))
	}
	return types.NewTuple(bare...)
}
