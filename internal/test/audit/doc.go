// Package audit holds the tests of the source tree as a whole: its layers, its
// promised names, and its manual.
package audit
