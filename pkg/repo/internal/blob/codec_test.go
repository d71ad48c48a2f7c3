package blob

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"snapbackup/pkg/repo/internal/crypt"
)

func TestWhatIsCompressed(t *testing.T) {
	random := make([]byte, 512<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	for name, c := range map[string]struct {
		plain   []byte
		percent int
	}{
		"random":                {random, 100},
		"small random":          {random[:2000], 100},
		"base64":                {base64.StdEncoding.AppendEncode(nil, random), 77},
		"small base64":          {base64.StdEncoding.AppendEncode(nil, random[:2000]), 80},
		"random page, repeated": {bytes.Repeat(random[:4096], 100), 5},
		"small random, twice":   {bytes.Repeat(random[:2000], 2), 60},
		"random, then zeros":    {append(bytes.Clone(random), make([]byte, len(random))...), 51},
	} {
		got, err := NewEncoder(false).Compress(c.plain)
		if err != nil || 100*len(got) > c.percent*len(c.plain) {
			t.Errorf("%s: %d bytes became %d: %v", name, len(c.plain), len(got), err)
		}
	}
}

func TestThoroughEncoderTakesTheBetterLevel(t *testing.T) {
	var rows []byte
	for i := range 5000 {
		rows = fmt.Appendf(rows, "%d,%x,some words\n", i, Hash(fmt.Append(nil, i)))
	}
	want := min(len(NewEncoder(true).zstd.EncodeAll(rows, nil)), len(NewEncoder(true).rival.EncodeAll(rows, nil)))
	for _, swap := range []bool{false, true} {
		e := NewEncoder(true)
		if swap {
			e.zstd, e.rival = e.rival, e.zstd
		}
		for range 2 {
			if got, err := e.Compress(rows); err != nil || len(got) != want {
				t.Errorf("got %d bytes, want %d: %v", len(got), want, err)
			}
		}
	}
}

func TestChecksCatchAFlippedBit(t *testing.T) {
	key, e, plain := crypt.NewKey(), NewEncoder(true), bytes.Repeat([]byte("some text, "), 100)
	compressed, err := e.Compress(plain)
	if err != nil {
		t.Fatal(err)
	}
	flipped := bytes.Clone(compressed)
	flipped[bytes.Index(flipped, []byte("some"))] ^= 1
	if err := e.checkCompressed(flipped, plain); !errors.Is(err, ErrMiscomputed) {
		t.Errorf("after compressing: %v", err)
	}
	// A cipher that miscomputes before the MAC is made gives a message that authenticates.
	if err := e.checkSealed(key, key.Seal(flipped), compressed); !errors.Is(err, ErrMiscomputed) {
		t.Errorf("after encrypting: %v", err)
	}
	entry := Entry{Handle: Handle{ID: Hash(plain)}, UncompressedLength: uint32(len(plain))}
	if _, err := new(Decoder).Decode(key, entry, key.Seal(flipped)); !errors.Is(err, ErrDamaged) {
		t.Errorf("after downloading: %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	key, plain := crypt.NewKey(), bytes.Repeat([]byte("seed "), 20)
	compressed, _ := NewEncoder(false).Compress(plain)
	bomb, _ := NewEncoder(false).Compress(make([]byte, 4<<20))
	f.Add(compressed, uint16(len(plain)))
	f.Add(bomb, uint16(len(plain)))
	f.Add(plain, uint16(0))
	f.Fuzz(func(t *testing.T, payload []byte, length uint16) {
		sealed := key.Seal(payload)
		entry := Entry{Handle: Handle{ID: Hash(plain)}, Length: uint32(len(sealed)), UncompressedLength: uint32(length)}
		if got, err := new(Decoder).Decode(key, entry, sealed); !errors.Is(err, ErrDamaged) && !bytes.Equal(got, plain) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}
