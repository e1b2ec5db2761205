package stack

import "testing"

func TestSizeClassesFitAndWasteLittle(t *testing.T) {
	smallest := 0
	for want := range classCount {
		_, size := sizeClass(smallest)
		for _, n := range []int{smallest, (smallest + size) / 2, size} {
			if class, got := sizeClass(n); class != want || got != size || got < n {
				t.Fatalf("sizeClass(%d) = %d, %d, want %d, %d", n, class, got, want, size)
			}
		}
		if want > 0 && size-smallest > size/5 {
			t.Errorf("%d bytes take %d, which wastes over a fifth", smallest, size)
		}
		smallest = size + 1
	}
	if got := smallest - 1; got != 1<<largestClassBits {
		t.Errorf("the largest class holds %d bytes, want %d", got, 1<<largestClassBits)
	}
}

func TestAllocGivesExactlyWhatWasAsked(t *testing.T) {
	var pool Pool
	for _, n := range []int{0, 1, 256, 257, 100_000} {
		b := pool.Alloc(n)
		if b.Len() != n || cap(b.Bytes()) != n {
			t.Errorf("Alloc(%d) has length %d and capacity %d", n, b.Len(), cap(b.Bytes()))
		}
		b.Release()
	}
}

func TestPoolReusesMemory(t *testing.T) {
	var pool Pool
	// The race detector drops a quarter of what is put back, which rounds to 0 too.
	if got := testing.AllocsPerRun(1000, func() { pool.Alloc(4096).Release() }); got != 0 {
		t.Errorf("got %v allocations for each Alloc, want 0", got)
	}
}
