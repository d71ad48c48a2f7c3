package chunk

import (
	"bytes"
	"iter"

	"snapbackup/pkg/repo"
)

// A hole is stored as blobs of zeros. restic restores a file sparse only if it has the small one;
// the large one keeps the tree of a huge hole short.
const (
	SmallZeros = 512 << 10
	LargeZeros = 8 << 20
)

// The IDs of the two blobs of zeros.
var (
	SmallZerosID, _ = repo.ParseID("07854d2fef297a06ba81685e660c332de36d5d18d546927d30daad6d7fda1541")
	LargeZerosID, _ = repo.ParseID("2daeb1f36095b44b318410b3f4e8b5d989dcc7bb023d1426c492dab0a3053e74")
)

const (
	pageSize = 4 << 10
	// minHole keeps single empty pages from splintering a file.
	minHole = 32 << 10
)

var zeroPage [pageSize]byte

// ZerosIn returns the length of the blob with that ID if it is one of the two blobs of zeros, and otherwise 0.
func ZerosIn(id repo.ID) int {
	switch id {
	case SmallZerosID:
		return SmallZeros
	case LargeZerosID:
		return LargeZeros
	}
	return 0
}

// AppendZeros appends the blobs for a run of zeros, whose length is a multiple of SmallZeros.
func AppendZeros(content []repo.ID, length int64) []repo.ID {
	for first := true; length > 0; first = false {
		if first || length < LargeZeros {
			content, length = append(content, SmallZerosID), length-SmallZeros
		} else {
			content, length = append(content, LargeZerosID), length-LargeZeros
		}
	}
	return content
}

// IsZero reports whether data holds only zeros.
func IsZero(data []byte) bool {
	for len(data) > 0 {
		n := min(len(data), pageSize)
		if !bytes.Equal(data[:n], zeroPage[:n]) {
			return false
		}
		data = data[n:]
	}
	return true
}

// NonZero yields, with their offsets, the parts of data that must be written at offset of a file that reads as zeros.
func NonZero(data []byte, offset int64) iter.Seq2[int64, []byte] {
	return func(yield func(int64, []byte) bool) {
		start := 0
		for page := int(-offset & (pageSize - 1)); page+minHole <= len(data); page += pageSize {
			hole := page
			for page+pageSize <= len(data) && IsZero(data[page:page+pageSize]) {
				page += pageSize
			}
			if page-hole < minHole {
				continue
			}
			if IsZero(data[start:hole]) {
				start = hole
			}
			if start < hole && !yield(offset+int64(start), data[start:hole]) {
				return
			}
			start = page
		}
		if start == 0 || !IsZero(data[start:]) {
			yield(offset+int64(start), data[start:])
		}
	}
}
