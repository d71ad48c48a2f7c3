package tree

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"snapbackup/pkg/repo/internal/blob"
)

const (
	opening = `{"nodes":[`
	closing = "]}\n"
	// typicalNodeSize is that of a small file.
	typicalNodeSize = 320
)

// Builder encodes a directory entry by entry. The zero value is ready.
//
// The bytes are those that restic would write for the same entries, since its rewrite and repair commands
// refuse a tree that they cannot reproduce.
type Builder struct {
	data []byte
	last string
}

// Grow makes room for that many more entries.
func (b *Builder) Grow(entries int) { b.data = slices.Grow(b.data, entries*typicalNodeSize) }

// Add appends an entry, whose name must sort after all earlier ones.
func (b *Builder) Add(n *Node) error {
	if err := n.validate(b.last); err != nil {
		return err
	}
	if b.last == "" {
		b.data = append(b.data, opening...)
	} else {
		b.data = append(b.data, ',')
	}
	b.data, b.last = appendNode(b.data, n), n.Name
	return nil
}

// Bytes returns the tree. It is valid until the next Add.
func (b *Builder) Bytes() []byte {
	if b.last == "" {
		return []byte(opening + closing)
	}
	return append(b.data, closing...)
}

func appendNode(out []byte, n *Node) []byte {
	name := n.Name
	if !isPlain(name) {
		name = strconv.Quote(name)
		name = name[1 : len(name)-1]
	}
	out = appendString(append(out, `{"name":`...), name)
	out = appendString(append(out, `,"type":`...), string(n.Type))
	out = appendNonZero(out, `,"mode":`, uint64(n.Mode))
	out = append(out, `,"mtime":`...)
	start := len(out)
	out = appendTime(out, n.ModTime)
	modTime := out[start:]
	// The real access time would make a new tree of every directory that was only read.
	out = append(append(out, `,"atime":`...), modTime...)
	out = appendTime(append(out, `,"ctime":`...), n.ChangeTime)
	out = strconv.AppendUint(append(out, `,"uid":`...), uint64(n.UID), 10)
	out = strconv.AppendUint(append(out, `,"gid":`...), uint64(n.GID), 10)
	out = appendNonZero(out, `,"inode":`, n.Inode)
	out = appendNonZero(out, `,"device_id":`, n.DeviceID)
	out = appendNonZero(out, `,"size":`, uint64(n.Size))
	out = appendNonZero(out, `,"links":`, n.Links)
	if n.LinkTarget != "" {
		out = appendRawString(out, `,"linktarget":`, `,"linktarget_raw":`, n.LinkTarget)
	}
	out = appendXattrs(out, n.Xattrs)
	out = appendNonZero(out, `,"device":`, n.Device)
	out = appendContent(out, n)
	if n.Type == Dir {
		out = appendID(append(out, `,"subtree":`...), &n.Subtree)
	}
	return append(out, '}')
}

func appendContent(out []byte, n *Node) []byte {
	if n.Type != File {
		return append(out, `,"content":null`...)
	}
	out = append(slices.Grow(out, len(n.Content)*(2*len(blob.ID{})+3)), `,"content":[`...)
	for i := range n.Content {
		if i > 0 {
			out = append(out, ',')
		}
		out = appendID(out, &n.Content[i])
	}
	return append(out, ']')
}

func appendXattrs(out []byte, xattrs []Xattr) []byte {
	if len(xattrs) == 0 {
		return out
	}
	out = append(out, `,"extended_attributes":[`...)
	for i, xattr := range xattrs {
		if i > 0 {
			out = append(out, ',')
		}
		out = appendRawString(out, `{"name":`, `,"name_raw":`, xattr.Name)
		out = append(appendBase64(append(out, `,"value":`...), xattr.Value), '}')
	}
	return append(out, ']')
}

// appendRawString adds text, and if JSON cannot hold its bytes, those under a second key.
func appendRawString(out []byte, key, rawKey, text string) []byte {
	out = appendString(append(out, key...), text)
	if !utf8.ValidString(text) {
		out = appendBase64(append(out, rawKey...), []byte(text))
	}
	return out
}

func appendBase64(out, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(out, '"'), data), '"')
}

func appendID(out []byte, id *blob.ID) []byte {
	return append(hex.AppendEncode(append(out, '"'), id[:]), '"')
}

func appendNonZero(out []byte, key string, value uint64) []byte {
	if value == 0 {
		return out
	}
	return strconv.AppendUint(append(out, key...), value, 10)
}

// RFC 3339 has four digits for the year.
var (
	earliest = time.Date(0, 1, 1, 0, 0, 0, 0, time.UTC)
	latest   = time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC)
)

func appendTime(out []byte, t time.Time) []byte {
	if t.Before(earliest) {
		t = earliest
	} else if t.After(latest) {
		t = latest
	}
	return append(t.UTC().AppendFormat(append(out, '"'), time.RFC3339Nano), '"')
}

func appendString(out []byte, text string) []byte {
	if isPlain(text) {
		return append(append(append(out, '"'), text...), '"')
	}
	quoted, _ := json.Marshal(text) // A string always marshals.
	return append(out, quoted...)
}

// isPlain reports whether neither Go's nor JSON's quoting would change text.
func isPlain(text string) bool {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '"' || c == '\\' || c == '<' || c == '>' || c == '&' {
			return false
		}
	}
	return true
}
