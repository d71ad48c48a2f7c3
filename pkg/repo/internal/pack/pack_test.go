package pack

import (
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"snapbackup/pkg/repo/internal/blob"
	"snapbackup/pkg/repo/internal/crypt"
	"snapbackup/pkg/store"
)

func TestHeaderIsReadBack(t *testing.T) {
	key := crypt.NewKey()
	s, err := store.OpenDir(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for _, count := range []int{1, 1000} { // The second header is longer than the first read.
		var b Builder
		for i := range count {
			b.Add(blob.Entry{Handle: blob.Handle{ID: blob.ID{byte(i)}, Type: blob.Tree}, Length: 40, UncompressedLength: uint32(i % 2 * 99)}, make([]byte, 40))
		}
		id, body, err := b.Finish(key)
		if err := errors.Join(err, s.Put(t.Context(), Key(id), body, id)); err != nil {
			t.Fatal(err)
		}
		if got, err := ReadHeader(t.Context(), s, key, id, int64(len(body))); err != nil || !slices.Equal(got, b.Entries()) {
			t.Errorf("%d blobs: read %d, %v", count, len(got), err)
		}
		for _, wrong := range [][]byte{nil, body[1:], body[:len(body)-1], append(slices.Clone(body), 0xff, 0xff, 0xff, 0xff)} {
			if _, err := ParseHeader(key, wrong, int64(len(wrong))); !errors.Is(err, blob.ErrDamaged) {
				t.Errorf("%d of %d bytes: %v", len(wrong), len(body), err)
			}
		}
	}
}

func FuzzHeader(f *testing.F) {
	key := crypt.NewKey()
	f.Add(encodeEntries([]blob.Entry{{Length: 32}, {Length: 50, UncompressedLength: 70}}), uint32(82))
	f.Fuzz(func(t *testing.T, header []byte, blobBytes uint32) {
		_, _ = ParseHeader(key, header, int64(blobBytes))
		tail := binary.LittleEndian.AppendUint32(key.Seal(header), uint32(len(header)+crypt.Overhead))
		entries, err := ParseHeader(key, tail, int64(blobBytes)+int64(len(tail)))
		for _, e := range entries {
			if err == nil && (e.End() > int64(blobBytes)+int64(len(tail)) || e.Size() < 0) {
				t.Errorf("accepted %+v", e)
			}
		}
	})
}
