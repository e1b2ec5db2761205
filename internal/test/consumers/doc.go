// Package consumers tests a whole service against the stock programs that
// operators point at it: ceph, collectd and promtool.
package consumers
