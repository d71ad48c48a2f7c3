package pack

import (
	"encoding/binary"
	"slices"

	"snapbackup/pkg/repo/internal/blob"
	"snapbackup/pkg/repo/internal/crypt"
)

const (
	// TargetSize keeps a GiB under 70 requests, and a few packs in flight within a small pod's memory.
	TargetSize = 16 << 20
	// MaxBlobs keeps one pack's part of an index file small.
	MaxBlobs = 16 << 10
)

// Builder assembles one pack, whose blobs must all be of one type. The zero value is ready.
type Builder struct {
	data    []byte
	entries []blob.Entry
}

// Entries returns the blobs added so far.
func (b *Builder) Entries() []blob.Entry { return b.entries }

// Bytes returns their sealed bytes.
func (b *Builder) Bytes() []byte { return b.data }

// Fits reports whether the finished pack stays within size if it takes that many more blobs and sealed bytes.
func (b *Builder) Fits(blobs, sealedBytes, size int) bool {
	blobs += len(b.entries)
	return blobs <= MaxBlobs && len(b.data)+sealedBytes+Overhead(blobs) <= size
}

// Overhead returns the most that a pack of so many blobs adds to them.
func Overhead(blobs int) int { return blobs*compressedEntrySize + crypt.Overhead + lengthSize }

// MoveTo makes the builder go on in buf's memory.
func (b *Builder) MoveTo(buf []byte) { b.data = append(buf[:0], b.data...) }

// Reserve adds e, whose Offset it ignores, and returns the place for its sealed bytes.
// The place stays valid for as long as the pack Fits the builder's memory.
func (b *Builder) Reserve(e blob.Entry) []byte {
	start, end := len(b.data), len(b.data)+int(e.Length)
	e.Offset = uint32(start)
	b.entries = append(b.entries, e)
	b.data = slices.Grow(b.data, int(e.Length))[:end]
	return b.data[start:end:end]
}

// Add copies in a blob that is already sealed.
func (b *Builder) Add(e blob.Entry, sealed []byte) { copy(b.Reserve(e), sealed) }

// Finish appends the header and returns the pack, once it has read that header back. The builder is then used up.
func (b *Builder) Finish(key *crypt.Key) (blob.ID, []byte, error) {
	header := key.Seal(encodeEntries(b.entries))
	b.data = binary.LittleEndian.AppendUint32(append(b.data, header...), uint32(len(header)))
	if back, err := ParseHeader(key, b.data, int64(len(b.data))); err != nil || !slices.Equal(back, b.entries) {
		return blob.ID{}, nil, blob.ErrMiscomputed
	}
	return blob.Hash(b.data), b.data, nil
}
