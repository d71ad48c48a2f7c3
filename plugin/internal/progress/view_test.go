package progress

import (
	"strings"
	"testing"
	"time"

	"snapbackup/pkg/api"
)

var start = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func exampleRows() []*row {
	const mebibyte = 1 << 20
	copying, done, waiting := &row{}, &row{}, &row{}
	for second := range int64(3) {
		at := start.Add(time.Duration(second) * time.Second)
		copying.update(api.Volume{Namespace: "shop", Name: "data", Phase: api.Running, Progress: api.Progress{Size: 800 * mebibyte, BytesDone: second * 100 * mebibyte}}, at, at)
	}
	done.update(api.Volume{Namespace: "shop", Name: "uploads", Phase: api.Completed, Progress: api.Progress{Size: 1228 * mebibyte}}, start, start)
	waiting.update(api.Volume{Namespace: "shop", Name: "search", Phase: api.Running, Message: "waiting for \x1b[2Jsnapshot"}, start, start)
	return []*row{done, copying, waiting}
}

func TestScreen(t *testing.T) {
	var out strings.Builder
	width, height := 100, 24
	s := &screen{out: &out, size: func() (int, int) { return width, height }}
	now := start.Add(12 * time.Second)
	s.draw(api.KindBackup, exampleRows(), "", now, false)
	want := `✓ shop/uploads   1.2 GiB   0 B new
  shop/data      ████░░░░░░░░░░░░  25%   200.0 MiB/800.0 MiB   100.0 MiB/s   6s left
  shop/search    waiting for \x1b[2Jsnapshot (12s)
`
	if got := strings.NewReplacer("\x1b[K", "", "\x1b[J", "").Replace(out.String()); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}

	// In a small window the volume at work comes first, and nothing scrolls.
	out.Reset()
	width, height = 50, 4
	s.draw(api.KindBackup, exampleRows(), "", now, false)
	if got := out.String(); !strings.HasPrefix(got, "\r\x1b[3A  shop/data") || !strings.Contains(got, "and 2 more") || s.drawn >= height {
		t.Errorf("got %q", got)
	}
}

func TestPlainLines(t *testing.T) {
	var out strings.Builder
	view := &View{out: &out, kind: api.KindBackup, rows: exampleRows()}
	for second := range 7 {
		view.draw(start.Add(time.Duration(2+second) * time.Second))
	}
	const copying = "shop/data: 25%   200.0 MiB/800.0 MiB   100.0 MiB/s   6s left\n"
	if want := copying + `shop/search: waiting for \x1b[2Jsnapshot (2s)` + "\n" + copying; out.String() != want {
		t.Errorf("got\n%s\nwant\n%s", out.String(), want)
	}
}
