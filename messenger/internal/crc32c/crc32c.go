// Package crc32c is CRC-32C as Ceph uses it: with no inversion before or after.
//
// It has its own code for amd64 because checksums are the largest cost of a
// large message, and a small one has three. hash/crc32 uses no AVX-512 for this
// polynomial, and takes longer to choose its code than to sum 64 bytes.
package crc32c

import "hash/crc32"

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func portable(sum uint32, p []byte) uint32 { return ^crc32.Update(^sum, castagnoli, p) }
