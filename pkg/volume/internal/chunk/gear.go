// Package chunk decides where files are cut into blobs, and how runs of zeros are stored.
package chunk

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
)

// Changing any of these, or the table, makes the next backup of every large file upload all of it.
const (
	// MinSize and MaxSize bound a chunk, but for a file's last. The average is just under 1 MiB.
	MinSize = 512 << 10
	MaxSize = 2 << 20
	// BlockSize is the size of a block device's chunks, whose content never shifts.
	BlockSize = 1 << 20

	threshold = math.MaxUint64 / (448 << 10)
	// window is how many bytes a hash depends on.
	window = 64
)

// Gear finds boundaries that depend on the content and on a secret.
type Gear struct{ table [256]uint64 }

// NewGear returns the Gear for a secret.
func NewGear(seed [32]byte) *Gear {
	var g Gear
	for i := range g.table {
		sum := sha256.Sum256(append(seed[:], byte(i)))
		g.table[i] = binary.LittleEndian.Uint64(sum[:])
	}
	return &g
}

// Cut returns the length of the chunk that data starts with, or 0 if that needs more data.
// No boundary lies within the first scanned bytes, as an earlier call has found.
func (g *Gear) Cut(data []byte, scanned int) int {
	data = data[:min(len(data), MaxSize)]
	start := max(scanned, MinSize)
	if start < len(data) {
		table := &g.table
		var hash uint64
		for _, c := range data[start-window : start] {
			hash = hash<<1 + table[c]
		}
		rest := data[start:]
		// Two bytes a step halve the chain of dependent additions.
		for ; len(rest) >= 4; rest = rest[4:] {
			a, b, c, d := table[rest[0]], table[rest[1]], table[rest[2]], table[rest[3]]
			second := hash<<2 + (a<<1 + b)
			fourth := second<<2 + (c<<1 + d)
			if hash<<1+a < threshold || second < threshold || second<<1+c < threshold || fourth < threshold {
				break
			}
			hash = fourth
		}
		for i, c := range rest {
			if hash = hash<<1 + table[c]; hash < threshold {
				return len(data) - len(rest) + i + 1
			}
		}
	}
	if len(data) == MaxSize {
		return MaxSize
	}
	return 0
}
