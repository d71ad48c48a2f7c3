package jsonscan

import (
	"bytes"
	"encoding/json"
	"math"
	"strings"
	"testing"
)

func TestNestingIsBounded(t *testing.T) {
	s := New([]byte(strings.Repeat("[", 1000) + strings.Repeat("]", 1000)))
	if s.Skip(); s.End() == nil {
		t.Error("it was accepted")
	}
}

func FuzzAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		` {"a": [1, -2.5e3, true, null, {}], "b": {"c": []}} `, `[1,]`, `{"a" 1}`, `{} x`, "{}\x00", "",
		`"plain"`, `"\u00e9\"\\"`, "\"\xff\"", "\"\n\"", `"open\`, `0`, `01`, `18446744073709551615`, `18446744073709551616`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		s := New(data)
		if s.Skip(); (s.End() == nil) != json.Valid(data) && bytes.Count(data, []byte("["))+bytes.Count(data, []byte("{")) <= maxDepth {
			t.Errorf("Skip: %v", s.Err())
		}
		var text *string
		isText := json.Unmarshal(data, &text) == nil && text != nil
		s = New(data)
		if got := s.String(); (s.End() == nil) != isText || isText && string(got) != *text {
			t.Errorf("String: %q, %v", got, s.Err())
		}
		var number *uint64
		isNumber := json.Unmarshal(data, &number) == nil && number != nil
		s = New(data)
		if got := s.Uint(math.MaxUint64); (s.End() == nil) != isNumber || isNumber && got != *number {
			t.Errorf("Uint: %d, %v", got, s.Err())
		}
	})
}
