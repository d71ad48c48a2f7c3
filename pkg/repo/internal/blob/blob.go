// Package blob names, compresses and checks the pieces that files and directories are stored as.
package blob

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"

	"snapbackup/pkg/repo/internal/crypt"
)

// ErrDamaged marks bytes that were read in full and are wrong, as opposed to a read that failed.
var ErrDamaged = errors.New("damaged")

// ID is the SHA-256 of a blob's plaintext, or of a file in the bucket.
type ID [sha256.Size]byte

// Hash returns data's ID.
func Hash(data []byte) ID { return sha256.Sum256(data) }

// ParseID parses 64 hexadecimal digits.
func ParseID(text string) (ID, error) {
	var id ID
	err := id.UnmarshalText([]byte(text))
	return id, err
}

func (id ID) String() string { return hex.EncodeToString(id[:]) }

// IsZero reports whether id is unset.
func (id ID) IsZero() bool { return id == ID{} }

// MarshalText implements encoding.TextMarshaler.
func (id ID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, id[:]), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *ID) UnmarshalText(text []byte) error {
	if len(text) == 2*len(id) {
		if _, err := hex.Decode(id[:], text); err == nil {
			return nil
		}
	}
	return fmt.Errorf("%.80q is not an ID of 64 hexadecimal digits", string(text))
}

// Type says what a blob holds. The values are those of a pack's header.
type Type uint8

// Data is part of a file; Tree is a directory.
const (
	Data Type = iota
	Tree
)

func (t Type) String() string {
	if t == Tree {
		return "tree"
	}
	return "data"
}

// MaxSize bounds a blob's plaintext. No writer makes data blobs over 8 MiB; a tree takes about 300 bytes an entry.
func (t Type) MaxSize() int {
	if t == Tree {
		return 2000 << 20
	}
	return 64 << 20
}

// Handle names a blob. The same bytes as data and as a tree are two blobs.
type Handle struct {
	ID   ID
	Type Type
}

func (h Handle) String() string { return h.Type.String() + " blob " + h.ID.String() }

// Entry is a blob's place in a pack.
type Entry struct {
	Handle
	// Offset and Length are those of the sealed bytes.
	Offset, Length uint32
	// UncompressedLength is 0 for a blob that is not compressed.
	UncompressedLength uint32
}

// End returns the offset just past the blob.
func (e Entry) End() int64 { return int64(e.Offset) + int64(e.Length) }

// Size returns the length of the plaintext.
func (e Entry) Size() int {
	if e.UncompressedLength != 0 {
		return int(e.UncompressedLength)
	}
	return int(e.Length) - crypt.Overhead
}

// Validate refuses lengths that are impossible or past the limits.
func (e Entry) Validate() error {
	limit := int64(e.Type.MaxSize())
	if e.Length < crypt.Overhead || int64(e.Length) > limit+crypt.Overhead || int64(e.UncompressedLength) > limit || e.End() >= 1<<32 {
		return fmt.Errorf("%v: offset %d, length %d or uncompressed length %d is past the limit", e.Handle, e.Offset, e.Length, e.UncompressedLength)
	}
	return nil
}
