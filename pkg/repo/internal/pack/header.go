// Package pack builds and reads pack files: sealed blobs, a sealed header that lists them, and the header's length.
package pack

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"snapbackup/pkg/repo/internal/blob"
	"snapbackup/pkg/repo/internal/crypt"
	"snapbackup/pkg/store"
)

const (
	// Dir is the prefix of all packs' keys.
	Dir = "data/"
	// MaxHeaderSize bounds a pack's header, at 1.6 million blobs.
	MaxHeaderSize = 64 << 20

	compressedFlag      = 0b10
	plainEntrySize      = 1 + 4 + len(blob.ID{})
	compressedEntrySize = plainEntrySize + 4
	lengthSize          = 4
	// eagerTail is read at once, which for most packs saves a second request.
	eagerTail = 16 << 10
)

// Key returns a pack's key in the store.
func Key(id blob.ID) string {
	name := id.String()
	return Dir + name[:2] + "/" + name
}

// ParseKey is the inverse of Key. It reports false for an object that is no pack.
func ParseKey(key string) (blob.ID, bool) {
	id, err := blob.ParseID(key[strings.LastIndexByte(key, '/')+1:])
	return id, err == nil && Key(id) == key
}

// Size returns the size of the pack that holds exactly these blobs.
func Size(entries []blob.Entry) int64 {
	size := int64(crypt.Overhead + lengthSize)
	for _, e := range entries {
		size += int64(e.Length) + int64(plainEntrySize)
		if e.UncompressedLength != 0 {
			size += int64(compressedEntrySize - plainEntrySize)
		}
	}
	return size
}

// ReadHeader fetches the list of blobs from the end of a pack of the given size.
func ReadHeader(ctx context.Context, s store.Store, key *crypt.Key, id blob.ID, size int64) ([]blob.Entry, error) {
	tail := make([]byte, min(size, eagerTail))
	if len(tail) > 0 {
		if err := s.ReadAt(ctx, Key(id), tail, size-int64(len(tail))); err != nil {
			return nil, err
		}
	}
	if length, err := trailerLength(tail, size); err == nil && length > len(tail) {
		tail = make([]byte, length)
		if err := s.ReadAt(ctx, Key(id), tail, size-int64(length)); err != nil {
			return nil, err
		}
	}
	return ParseHeader(key, tail, size)
}

// ParseHeader returns the blobs of a pack of the given size, or a blob.ErrDamaged. tail is all of it, or its end.
func ParseHeader(key *crypt.Key, tail []byte, size int64) ([]blob.Entry, error) {
	entries, err := parseHeader(key, tail, size)
	if err != nil {
		return nil, fmt.Errorf("the pack's header is %w: %w", blob.ErrDamaged, err)
	}
	return entries, nil
}

func parseHeader(key *crypt.Key, tail []byte, size int64) ([]blob.Entry, error) {
	length, err := trailerLength(tail, size)
	if err != nil {
		return nil, err
	}
	if length > len(tail) {
		return nil, errors.New("it is cut short")
	}
	header, err := key.Open(nil, tail[len(tail)-length:len(tail)-lengthSize])
	if err != nil {
		return nil, err
	}
	entries, err := decodeEntries(header)
	if err == nil && Size(entries) != size {
		err = fmt.Errorf("it describes %d bytes, and the pack has %d", Size(entries), size)
	}
	return entries, err
}

// trailerLength returns the length of the header together with its length field.
func trailerLength(tail []byte, size int64) (int, error) {
	if len(tail) < lengthSize {
		return 0, errors.New("it is cut short")
	}
	length := int64(binary.LittleEndian.Uint32(tail[len(tail)-lengthSize:]))
	if length > MaxHeaderSize || length+lengthSize > size {
		return 0, fmt.Errorf("its length %d is past the limit", length)
	}
	return int(length) + lengthSize, nil
}

func decodeEntries(header []byte) ([]blob.Entry, error) {
	entries := make([]blob.Entry, 0, len(header)/plainEntrySize)
	var offset uint32
	for len(header) > 0 {
		kind, size := header[0], plainEntrySize
		if kind&compressedFlag != 0 {
			size = compressedEntrySize
		}
		if kind > compressedFlag|byte(blob.Tree) || len(header) < size {
			return nil, fmt.Errorf("entry %d is malformed", len(entries))
		}
		e := blob.Entry{Offset: offset, Length: binary.LittleEndian.Uint32(header[1:])}
		e.Type, e.ID = blob.Type(kind&^compressedFlag), blob.ID(header[size-len(e.ID):size])
		if kind&compressedFlag != 0 {
			e.UncompressedLength = binary.LittleEndian.Uint32(header[5:])
		}
		if err := e.Validate(); err != nil {
			return nil, err
		}
		entries = append(entries, e)
		offset, header = offset+e.Length, header[size:]
	}
	return entries, nil
}

func encodeEntries(entries []blob.Entry) []byte {
	header := make([]byte, 0, len(entries)*compressedEntrySize)
	for _, e := range entries {
		kind := byte(e.Type)
		if e.UncompressedLength != 0 {
			kind |= compressedFlag
		}
		header = binary.LittleEndian.AppendUint32(append(header, kind), e.Length)
		if e.UncompressedLength != 0 {
			header = binary.LittleEndian.AppendUint32(header, e.UncompressedLength)
		}
		header = append(header, e.ID[:]...)
	}
	return header
}
