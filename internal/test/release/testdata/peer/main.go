// Peer is a party.Party in a process of its own. The tests build it against the source of a release.
//
// Its argument is a party.Config. It prints a party.Status at the start, and
// after each party.Command on its standard input. All are one line of JSON.
package main

import (
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"

	"github.com/asyncmsgr/msgr/internal/test/release/party"
)

func main() {
	var config party.Config
	check(json.Unmarshal([]byte(os.Args[1]), &config))
	p, err := party.New(config)
	check(err)
	defer p.Close()

	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for command := (party.Command{}); ; {
		status, err := p.Do(command)
		check(err)
		check(out.Encode(status))

		command = party.Command{}
		if err = in.Decode(&command); errors.Is(err, io.EOF) {
			return
		}
		check(err)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
