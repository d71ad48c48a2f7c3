package api

import (
	"fmt"
	"regexp"
	"strconv"
	"time"
)

// Duration is a time.Duration that is written as text, such as "1h30m".
type Duration time.Duration

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	*d = Duration(parsed)
	return err
}

var (
	keepWithinForm = regexp.MustCompile(`^(\d{1,7}[hdwy])+$`)
	keepWithinPart = regexp.MustCompile(`(\d+)([hdwy])`)
	keepWithinM    = regexp.MustCompile(`\dm`)
	hoursPerUnit   = map[string]int64{"h": 1, "d": 24, "w": 7 * 24, "y": 365 * 24}
)

// ParseKeepWithin parses a span such as "36h" or "1y2w". A day is 24 hours and a year 365 days.
func ParseKeepWithin(text string) (time.Duration, error) {
	const hint = "use h, d, w and y, as in 36h, 30d or 1y"
	if keepWithinM.MatchString(text) {
		return 0, Problemf(hint, "keep-within %q is ambiguous: m means months to restic and minutes to Go", text)
	}
	if !keepWithinForm.MatchString(text) {
		return 0, Problemf(hint, "keep-within %q is not a span of time", text)
	}
	var hours int64
	for _, part := range keepWithinPart.FindAllStringSubmatch(text, -1) {
		count, err := strconv.ParseInt(part[1], 10, 64)
		if err != nil {
			return 0, fmt.Errorf("keep-within %q: %w", text, err)
		}
		hours += count * hoursPerUnit[part[2]]
	}
	if hours == 0 || hours > 200*hoursPerUnit["y"] {
		return 0, Problemf(hint, "keep-within %q must be between 1h and 200y", text)
	}
	return time.Duration(hours) * time.Hour, nil
}
