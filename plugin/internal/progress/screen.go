package progress

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"time"

	"snapbackup/pkg/api"
	"snapbackup/plugin/internal/cli"
)

const (
	barWidth     = 16
	maxNameWidth = 40
	figuresWidth = 60
)

// screen redraws a block of lines in place. It wraps them itself, so that Kubernetes' long
// reasons are shown whole and it still knows how far to go back.
type screen struct {
	out   io.Writer
	size  func() (width, height int)
	color bool
	drawn int
}

func (s *screen) draw(kind api.Kind, rows []*row, status string, now time.Time, last bool) {
	width, height := s.size()
	nameWidth := 0
	for _, r := range rows {
		nameWidth = min(max(nameWidth, len(r.Key())), maxNameWidth)
	}
	if !last && len(rows) > height/2 {
		// Not all fit: those at work come first.
		rows = slices.Clone(rows)
		slices.SortStableFunc(rows, func(a, b *row) int { return b.urgency() - a.urgency() })
	}
	var lines, footer []string
	if status != "" {
		footer = wrap("  "+cli.Printable(status), width-1)
	}
	bar := barWidth
	if width < nameWidth+barWidth+figuresWidth {
		bar /= 2
	}
	for i, r := range rows {
		wrapped := wrap(cli.Printable(fmt.Sprintf("%s %-*s   %s", r.mark(), nameWidth, r.Key(), r.describe(kind, bar, now))), width-1)
		if !last && len(lines)+len(wrapped)+len(footer) > height-2 {
			lines = append(lines, fmt.Sprintf("  and %d more", len(rows)-i))
			break
		}
		wrapped[0] = s.paint(wrapped[0], r)
		lines = append(lines, wrapped...)
	}
	lines = append(lines, footer...)
	var frame bytes.Buffer
	if s.drawn > 0 {
		fmt.Fprintf(&frame, "\r\x1b[%dA", s.drawn)
	}
	for _, line := range lines {
		frame.WriteString(line + "\x1b[K\n")
	}
	frame.WriteString("\x1b[J")
	s.drawn = len(lines)
	_, _ = s.out.Write(frame.Bytes())
}

func (r *row) urgency() int {
	switch {
	case r.copying():
		return 2
	case r.Phase == api.Running || r.Phase == api.Failed:
		return 1
	}
	return 0
}

func (s *screen) paint(line string, r *row) string {
	color, ok := map[api.Phase]string{api.Completed: "32", api.Failed: "31"}[r.Phase]
	if !ok || !s.color {
		return line
	}
	return "\x1b[" + color + "m" + r.mark() + "\x1b[0m" + line[len(r.mark()):]
}

func wrap(line string, width int) []string {
	const indent = "    "
	width = max(width, 2*len(indent))
	var lines []string
	text := []rune(line)
	for len(text) > width {
		lines, text = append(lines, string(text[:width])), append([]rune(indent), text[width:]...)
	}
	return append(lines, string(text))
}
