package tree

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"strconv"

	"snapbackup/pkg/repo/internal/blob"
	"snapbackup/pkg/repo/internal/jsonscan"
)

// Reader decodes and validates a directory entry by entry. A copy of a Reader goes on independently.
type Reader struct {
	scan jsonscan.Scanner
	more bool
	last string
}

// NewReader returns a Reader before the first entry of a tree.
func NewReader(data []byte) *Reader {
	r := &Reader{scan: jsonscan.New(data)}
	for more := r.scan.Enter('{'); more; more = r.scan.Next('}') {
		if string(r.scan.Key()) == "nodes" {
			r.advance(r.scan.Enter('['))
			return r
		}
		r.scan.Skip()
	}
	r.scan.Fail(errors.New("it has no list of entries"))
	return r
}

// Next fills n with the next entry. It reports false at the end, and on an error, which Err then returns.
func (r *Reader) Next(n *Node) bool {
	if !r.more {
		return false
	}
	*n = Node{}
	scanNode(&r.scan, n)
	r.scan.Fail(n.validate(r.last))
	r.last = n.Name
	r.advance(r.scan.Next(']'))
	return r.scan.Err() == nil
}

// Err returns why the tree is invalid, as far as it has been read.
func (r *Reader) Err() error {
	if err := r.scan.Err(); err != nil {
		return fmt.Errorf("a stored directory is %w: %w", blob.ErrDamaged, err)
	}
	return nil
}

// advance notes whether an entry follows, and if none does reads the rest of the document.
func (r *Reader) advance(more bool) {
	if r.more = more; more {
		return
	}
	for r.scan.Next('}') {
		if string(r.scan.Key()) == "nodes" {
			r.scan.Fail(errors.New("it has two lists of entries"))
		}
		r.scan.Skip()
	}
	r.scan.Fail(r.scan.End())
}

func scanNode(s *jsonscan.Scanner, n *Node) {
	var rawTarget []byte
	for more := s.Enter('{'); more; more = s.Next('}') {
		key := s.Key()
		if s.Null() {
			continue
		}
		switch string(key) {
		case "name":
			n.Name = scanName(s)
		case "type":
			n.Type = scanType(s)
		case "mode":
			n.Mode = fs.FileMode(s.Uint32())
		case "mtime":
			s.Fail(n.ModTime.UnmarshalText(s.String()))
		case "ctime":
			s.Fail(n.ChangeTime.UnmarshalText(s.String()))
		case "uid":
			n.UID = s.Uint32()
		case "gid":
			n.GID = s.Uint32()
		case "inode":
			n.Inode = s.Uint(math.MaxUint64)
		case "device_id":
			n.DeviceID = s.Uint(math.MaxUint64)
		case "size":
			n.Size = int64(s.Uint(math.MaxInt64))
		case "links":
			n.Links = s.Uint(math.MaxUint64)
		case "linktarget":
			n.LinkTarget = string(s.String())
		case "linktarget_raw":
			rawTarget = scanBase64(s)
		case "extended_attributes":
			n.Xattrs = scanXattrs(s)
		case "device":
			n.Device = s.Uint(math.MaxUint64)
		case "content":
			n.Content = scanIDs(s)
		case "subtree":
			s.Fail(n.Subtree.UnmarshalText(s.String()))
		default:
			s.Skip()
		}
	}
	if rawTarget != nil {
		n.LinkTarget = string(rawTarget)
	}
}

// scanName undoes the Go quoting that lets a JSON string hold any bytes.
func scanName(s *jsonscan.Scanner) string {
	text := s.String()
	if bytes.IndexByte(text, '\\') < 0 {
		return string(text)
	}
	name, err := strconv.Unquote(`"` + string(text) + `"`)
	if err != nil {
		s.Fail(fmt.Errorf("name %.300q: %w", text, err))
	}
	return name
}

func scanType(s *jsonscan.Scanner) Type {
	text := s.String()
	if string(text) == string(File) {
		return File // The common case allocates nothing.
	}
	return Type(text)
}

func scanIDs(s *jsonscan.Scanner) []blob.ID {
	var ids []blob.ID
	for more := s.Enter('['); more; more = s.Next(']') {
		ids = append(ids, blob.ID{})
		s.Fail(ids[len(ids)-1].UnmarshalText(s.String()))
	}
	return ids
}

func scanXattrs(s *jsonscan.Scanner) []Xattr {
	var xattrs []Xattr
	for more := s.Enter('['); more; more = s.Next(']') {
		var xattr Xattr
		var rawName []byte
		for more := s.Enter('{'); more; more = s.Next('}') {
			switch string(s.Key()) {
			case "name":
				xattr.Name = string(s.String())
			case "name_raw":
				rawName = scanBase64(s)
			case "value":
				xattr.Value = scanBase64(s)
			default:
				s.Skip()
			}
		}
		if rawName != nil {
			xattr.Name = string(rawName)
		}
		xattrs = append(xattrs, xattr)
	}
	return xattrs
}

func scanBase64(s *jsonscan.Scanner) []byte {
	if s.Null() {
		return nil
	}
	data, err := base64.StdEncoding.AppendDecode(nil, s.String())
	s.Fail(err)
	return data
}
