package crc32c

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func noise(n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p) // it cannot fail
	return p
}

func TestKnownSum(t *testing.T) {
	if got := ^Update(^uint32(0), []byte("123456789")); got != 0xe3069283 {
		t.Errorf("got %#x, want the check value 0xe3069283", got)
	}
}

func TestEveryLengthAndOffset(t *testing.T) { agreesWithPortable(t) }

func agreesWithPortable(t *testing.T) {
	t.Helper()
	data, random := noise(1<<20), rand.New(rand.NewPCG(1, 2))
	check := func(p []byte) {
		sum := random.Uint32()
		if got, want := Update(sum, p), portable(sum, p); got != want {
			t.Fatalf("from %#x over %d bytes: got %#x, want %#x", sum, len(p), got, want)
		}
	}
	check(nil)
	for n := range 1400 {
		for offset := range 64 {
			check(data[offset:][:n])
		}
	}
	for range 50 {
		check(data[random.IntN(len(data)):])
	}
}

func BenchmarkUpdate(b *testing.B) {
	for _, n := range []int{41, 255, 256, 4 << 10, 64 << 10, 1 << 20} {
		p := noise(n)
		for name, update := range map[string]func(uint32, []byte) uint32{"ours": Update, "stdlib": portable} {
			b.Run(fmt.Sprint(n, "/", name), func(b *testing.B) {
				b.SetBytes(int64(n))
				for b.Loop() {
					update(0, p)
				}
			})
		}
	}
}
