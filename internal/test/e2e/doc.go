// Package e2e has only tests. They build msgr-bench and msgrctl, and use them
// as a script would: by arguments, signals, output and exit status.
package e2e
