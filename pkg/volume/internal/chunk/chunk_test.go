package chunk

import (
	"bytes"
	"crypto/sha256"
	"math/rand/v2"
	"slices"
	"testing"
)

func cuts(g *Gear, data []byte, step int) (sizes []int) {
	for len(data) > 0 {
		size := 0
		for have := 0; size == 0 && have < len(data); have += step {
			size = g.Cut(data[:min(have+step, len(data))], have)
		}
		if size == 0 {
			size = len(data)
		}
		sizes, data = append(sizes, size), data[size:]
	}
	return sizes
}

// plainCut is the definition that Cut unrolls.
func plainCut(g *Gear, data []byte) int {
	var hash uint64
	for i, c := range data {
		if hash = hash<<1 + g.table[c]; i >= MinSize && hash < threshold || i+1 == MaxSize {
			return i + 1
		}
	}
	return len(data)
}

func TestCuts(t *testing.T) {
	data := make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	g := NewGear([32]byte{1})
	sizes := cuts(g, data, len(data))
	// If these change, every existing repository stores its large files again.
	if want := []int{548730, 1139993, 604140, 551141, 537793, 967356, 574566, 544561, 1073225, 908833, 612293, 325977}; !slices.Equal(sizes, want) {
		t.Errorf("got chunks of %#v", sizes)
	}
	if inSteps := cuts(g, data, 100_003); !slices.Equal(inSteps, sizes) {
		t.Errorf("read in steps: %v", inSteps)
	}
	if other := cuts(NewGear([32]byte{2}), data, len(data)); other[0] == sizes[0] {
		t.Error("the secret makes no difference")
	}
	if shifted := cuts(g, data[10:], len(data)); !slices.Equal(shifted[1:], sizes[1:]) {
		t.Errorf("after a shift: %v", shifted)
	}
	for _, size := range sizes {
		if want := plainCut(g, data); size != want {
			t.Fatalf("cut at %d, want %d", size, want)
		}
		data = data[size:]
	}
}

func TestZeroBlobs(t *testing.T) {
	if sha256.Sum256(make([]byte, SmallZeros)) != SmallZerosID || sha256.Sum256(make([]byte, LargeZeros)) != LargeZerosID {
		t.Error("an ID is wrong")
	}
	for units := 1; units < 50; units++ {
		content, total := AppendZeros(nil, int64(units*SmallZeros)), 0
		for _, id := range content {
			total += ZerosIn(id)
		}
		if total != units*SmallZeros || content[0] != SmallZerosID || len(content) > 16+units/16 {
			t.Errorf("%d units: %d blobs of %d bytes", units, len(content), total)
		}
	}
}

func TestNonZeroLosesNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		data, offset := make([]byte, 1+random.IntN(256<<10)), random.Int64N(10_000)
		marks := random.IntN(4)
		for range marks {
			data[random.IntN(len(data))] = 1
		}
		got, written := make([]byte, len(data)), 0
		for at, part := range NonZero(data, offset) {
			written += copy(got[at-offset:], part)
		}
		if !bytes.Equal(got, data) || written > (marks+1)*(minHole+2*pageSize) {
			t.Fatalf("%d bytes with %d marks at offset %d: wrote %d", len(data), marks, offset, written)
		}
	}
}
