// Package jsonscan reads JSON without reflection and almost without allocating. Trees and indexes run to
// hundreds of megabytes, which encoding/json would take longer to parse than a backup has.
package jsonscan

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"unicode/utf8"
)

// maxDepth bounds the nesting of values that are skipped.
const maxDepth = 64

// Scanner reads the values of a document in order. After the first error all methods return zero values.
//
//	for more := s.Enter('{'); more; more = s.Next('}') {
//		switch string(s.Key()) { ... default: s.Skip() }
//	}
type Scanner struct {
	data []byte
	pos  int
	err  error
}

// New returns a Scanner at the start of data.
func New(data []byte) Scanner { return Scanner{data: data} }

// Err returns the first error.
func (s *Scanner) Err() error { return s.err }

// Fail stops the scan with err, unless that is nil or the scan has already failed.
func (s *Scanner) Fail(err error) {
	if err != nil && s.err == nil {
		s.err, s.pos = err, len(s.data)
	}
}

func (s *Scanner) expected(what string) {
	if s.err == nil {
		s.Fail(fmt.Errorf("expected %s at byte %d", what, s.pos))
	}
}

// peek skips white space and returns the next byte, or 0 at the end.
func (s *Scanner) peek() byte {
	for ; s.pos < len(s.data); s.pos++ {
		if c := s.data[s.pos]; c > ' ' || c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

func (s *Scanner) take(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.pos++
	return true
}

// Null consumes a null, if that comes next.
func (s *Scanner) Null() bool {
	if s.peek() != 'n' || !bytes.HasPrefix(s.data[s.pos:], []byte("null")) {
		return false
	}
	s.pos += len("null")
	return true
}

// Enter opens an object or array with '{' or '[', and reports whether it has a first member. Null has none.
func (s *Scanner) Enter(open byte) bool {
	if s.take(open) {
		return !s.take(open + '}' - '{')
	}
	if !s.Null() {
		s.expected(string(open))
	}
	return false
}

// Next reports whether another member follows, or else consumes the closing '}' or ']'.
func (s *Scanner) Next(closing byte) bool {
	if s.take(',') {
		return true
	}
	if !s.take(closing) {
		s.expected(string(closing))
	}
	return false
}

// Key reads a member's name and colon.
func (s *Scanner) Key() []byte {
	key := s.String()
	if !s.take(':') {
		s.expected("a colon")
	}
	return key
}

// String reads a string. The result may point into the document.
func (s *Scanner) String() []byte {
	if !s.take('"') {
		s.expected("a string")
		return nil
	}
	rest := s.data[s.pos:]
	for i, c := range rest {
		if !endsPlainText[c] {
			continue
		}
		if c != '"' {
			break
		}
		s.pos += i + 1
		return rest[:i]
	}
	return s.escapedString()
}

var endsPlainText = func() (table [256]bool) {
	for c := range table {
		table[c] = c < ' ' || c == '"' || c == '\\' || c >= utf8.RuneSelf
	}
	return table
}()

func (s *Scanner) escapedString() []byte {
	for end := s.pos; end < len(s.data); end++ {
		switch s.data[end] {
		case '\\':
			end++
		case '"':
			var text string
			err := json.Unmarshal(s.data[s.pos-1:end+1], &text)
			s.pos = end + 1
			s.Fail(err)
			return []byte(text)
		}
	}
	s.expected("the end of a string")
	return nil
}

// Uint reads a whole number of at most limit.
func (s *Scanner) Uint(limit uint64) uint64 {
	s.peek()
	var value uint64
	start := s.pos
	for ; s.pos < len(s.data) && s.data[s.pos]-'0' <= 9; s.pos++ {
		digit := uint64(s.data[s.pos] - '0')
		if value > math.MaxUint64/10 || value*10 > math.MaxUint64-digit || value*10+digit > limit {
			s.expected(fmt.Sprintf("a number of at most %d", limit))
			return 0
		}
		value = value*10 + digit
	}
	if s.pos == start || s.data[start] == '0' && s.pos > start+1 {
		s.expected("a whole number")
		return 0
	}
	return value
}

// Uint32 reads a whole number that fits 32 bits.
func (s *Scanner) Uint32() uint32 { return uint32(s.Uint(math.MaxUint32)) }

// Skip passes over any value.
func (s *Scanner) Skip() { s.skip(0) }

func (s *Scanner) skip(depth int) {
	switch c := s.peek(); {
	case depth > maxDepth:
		s.expected("less nesting")
	case c == '"':
		s.String()
	case c == '{':
		for more := s.Enter('{'); more; more = s.Next('}') {
			s.Key()
			s.skip(depth + 1)
		}
	case c == '[':
		for more := s.Enter('['); more; more = s.Next(']') {
			s.skip(depth + 1)
		}
	default:
		length := bytes.IndexAny(s.data[s.pos:], ",]}")
		if length < 0 {
			length = len(s.data) - s.pos
		}
		if !json.Valid(s.data[s.pos : s.pos+length]) {
			s.expected("a value")
			return
		}
		s.pos += length
	}
}

// End checks that nothing follows, and returns the first error.
func (s *Scanner) End() error {
	if s.peek(); s.pos < len(s.data) {
		s.expected("the end")
	}
	return s.err
}
