package extract

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestLongNamesAreShortened(t *testing.T) {
	start := "a" + strings.Repeat("é", 126)
	one, other := localName(start+"1.yaml", "linux"), localName(start+"2.yaml", "linux")
	if one == other || len(one) > maxName || !strings.HasSuffix(one, ".yaml") || !utf8.ValidString(one) {
		t.Errorf("got %q and %q", one, other)
	}
}

func TestLocalName(t *testing.T) {
	for _, c := range []struct{ goos, name, want string }{
		{"linux", "a:\xff\\", "a:\xff\\"},
		{"darwin", "a:\xffé\uFFFD", "a:%FFé\uFFFD"},
		{"windows", `..\..\x`, "..%5C..%5Cx"},
		{"windows", "C:stream\n", "C%3Astream%0A"},
		{"windows", "nul.txt", "%6Eul.txt"},
		{"windows", "COM1", "%43OM1"},
		{"windows", "end.", "end%2E"},
		{"windows", "console.log", "console.log"},
	} {
		if got := localName(c.name, c.goos); got != c.want {
			t.Errorf("%q on %s: got %q, want %q", c.name, c.goos, got, c.want)
		}
	}
}
