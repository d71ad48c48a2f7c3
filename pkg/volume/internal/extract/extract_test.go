package extract

import "testing"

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
