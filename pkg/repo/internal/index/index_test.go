package index

import (
	"encoding/binary"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"snapbackup/pkg/repo/internal/blob"
)

func numbered(n int) (id blob.ID) {
	binary.BigEndian.PutUint64(id[:], uint64(n+1))
	return id
}

func TestIndexAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	x, want := New(), map[blob.Handle][]Copy{}
	var packs []Pack
	for number := range 200 {
		p := Pack{ID: numbered(number)}
		var offset uint32
		for range 1 + random.IntN(50) {
			e := blob.Entry{Offset: offset, Length: 32 + random.Uint32N(1000), UncompressedLength: random.Uint32N(2) * 5000}
			e.ID, e.Type = numbered(random.IntN(2000)), blob.Type(random.IntN(2))
			p.Blobs, want[e.Handle] = append(p.Blobs, e), append(want[e.Handle], Copy{Entry: e, Pack: p.ID})
			offset += e.Length + random.Uint32N(4)/3 // An index need not list all of a pack.
		}
		packs = append(packs, p)
		x.AddWritten(numbered(number), []Pack{{ID: p.ID, Blobs: slices.Clone(p.Blobs)}})
	}
	var all []Pack
	for _, p := range x.All() {
		all = append(all, p)
	}
	if diff := cmp.Diff(packs, all); diff != "" {
		t.Error(diff)
	}
	x.AddWritten(numbered(1000), packs[:10]) // Listing a pack twice makes no second copy.
	for n := range 2100 {
		for _, kind := range []blob.Type{blob.Data, blob.Tree} {
			h := blob.Handle{ID: numbered(n), Type: kind}
			if got := x.Copies(nil, h); !slices.Equal(got, want[h]) {
				t.Fatalf("%v: got %v, want %v", h, got, want[h])
			}
		}
	}
}

func TestMemoryForEachBlob(t *testing.T) {
	const count = 200_000
	p := Pack{ID: numbered(0)}
	for n := range count {
		p.Blobs = append(p.Blobs, blob.Entry{Handle: blob.Handle{ID: numbered(n)}, Offset: uint32(n * 40), Length: 40})
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	New().AddWritten(numbered(0), []Pack{p})
	runtime.ReadMemStats(&after)
	if each := (after.TotalAlloc - before.TotalAlloc) / count; each > BytesPerBlob {
		t.Errorf("a blob takes %d bytes", each)
	}
}

func TestDecodeRefusesImpossibleBlobs(t *testing.T) {
	id := `"id":"` + strings.Repeat("ab", 32) + `"`
	for fields, accepted := range map[string]bool{
		`"type":"data","length":32,"later":[{}]`:                     true,
		`"type":"tree","length":99,"uncompressed_length":1000000000`: true,
		`"type":"data","length":99,"uncompressed_length":1000000000`: false,
		`"type":"tree","length":4000000000`:                          false,
		`"type":"data","length":31`:                                  false,
		`"type":"data","length":32,"offset":4294967295`:              false,
		`"type":"data","length":32,"offset":-1`:                      false,
		`"type":"other","length":32`:                                 false,
	} {
		if _, err := Decode([]byte(`{"supersedes":[],"packs":[{` + id + `,"blobs":[{` + id + `,` + fields + `}]}]}`)); accepted != (err == nil) {
			t.Errorf("%s: %v", fields, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(Encode([]Pack{{ID: numbered(0), Blobs: []blob.Entry{{Length: 40}, {Offset: 20, Length: 50, UncompressedLength: 9}}}}))
	f.Fuzz(func(t *testing.T, document []byte) {
		packs, err := Decode(document)
		if err != nil {
			return
		}
		if again, err := Decode(Encode(packs)); err != nil || !cmp.Equal(packs, again) {
			t.Errorf("encoded again: %v, %v", again, err)
		}
		x := New()
		x.AddWritten(numbered(0), packs)
		for _, p := range x.All() {
			for _, e := range p.Blobs {
				if err := e.Validate(); err != nil {
					t.Error(err)
				}
			}
		}
	})
}
