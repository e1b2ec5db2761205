package main

import (
	"strings"
	"testing"
)

func TestOneTraceCrossesTwoHops(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil {
		t.Fatal(err)
	}
	id, _, _ := strings.Cut(out.String(), " ")
	want := strings.ReplaceAll(`ID  client grpc.health.v1.Health/Check
ID    server grpc.health.v1.Health/Check
ID      client grpc.health.v1.Health/Check
ID        server grpc.health.v1.Health/Check
`, "ID", id)
	if out.String() != want {
		t.Errorf("got\n%swant\n%s", out.String(), want)
	}
}
