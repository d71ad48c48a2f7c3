package retention

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"snapbackup/pkg/api"
)

// A line is "keep|drop UTC-TIME [Partial] [[unbound:]VOLUME...]". Lines come newest first.
// A backup that names no volume holds one called data.
var histories = []struct {
	name  string
	rules api.Retention
	lines []string
}{
	{"last", api.Retention{Last: 2}, []string{
		"keep 2026-06-03T02:00", "keep 2026-06-02T02:00", "drop 2026-06-01T02:00"}},
	{"the newest of a day stands for it", api.Retention{Daily: 2}, []string{
		"keep 2026-06-03T20:00", "drop 2026-06-03T02:00", "keep 2026-06-02T20:00", "drop 2026-06-02T02:00", "drop 2026-06-01T02:00"}},
	{"a gap uses no slots", api.Retention{Daily: 3}, []string{
		"keep 2026-06-03T02:00", "keep 2026-02-02T02:00", "keep 2025-02-02T02:00", "drop 2025-02-01T02:00"}},
	{"rules add up and one backup can serve several", api.Retention{Last: 1, Monthly: 2, Yearly: 2}, []string{
		"keep 2026-03-02T02:00", "drop 2026-03-01T02:00", "keep 2026-02-28T02:00", "drop 2026-01-31T02:00",
		"keep 2025-12-31T02:00", "drop 2024-12-31T02:00"}},
	{"weeks run from Monday and across the new year", api.Retention{Weekly: 3}, []string{
		"keep 2026-01-05T02:00", "keep 2026-01-04T02:00", "drop 2025-12-29T02:00", "keep 2025-12-28T02:00", "drop 2025-12-21T02:00"}},
	{"a day ends in the schedule's zone", api.Retention{Daily: 2, TimeZone: "Asia/Tokyo"}, []string{
		"keep 2026-06-02T15:00", "keep 2026-06-02T14:59", "drop 2026-06-01T23:00"}},
	{"the day of 23 hours", api.Retention{Daily: 3, TimeZone: "Europe/Berlin"}, []string{
		"keep 2026-03-29T22:00", "keep 2026-03-29T21:59", "drop 2026-03-28T23:00", "keep 2026-03-28T22:59"}},
	{"the day of 25 hours", api.Retention{Daily: 3, TimeZone: "Europe/Berlin"}, []string{
		"keep 2026-10-25T23:00", "keep 2026-10-25T22:59", "drop 2026-10-24T22:00", "keep 2026-10-24T21:59"}},
	{"the hour that comes twice is two hours", api.Retention{Hourly: 3, TimeZone: "America/New_York"}, []string{
		"keep 2026-11-01T07:30", "keep 2026-11-01T06:30", "keep 2026-11-01T05:30", "drop 2026-11-01T04:30"}},
	{"the hour that never comes uses no slot", api.Retention{Hourly: 2, TimeZone: "America/New_York"}, []string{
		"keep 2026-03-08T07:30", "keep 2026-03-08T06:30", "drop 2026-03-08T05:30"}},
	{"hours in a zone that is offset by a half", api.Retention{Hourly: 2, TimeZone: "Asia/Kolkata"}, []string{
		"keep 2026-06-01T10:40", "keep 2026-06-01T10:20", "drop 2026-06-01T09:40"}},
	{"within counts back from the newest backup, however old", api.Retention{Within: "2d"}, []string{
		"keep 2020-06-03T02:00", "keep 2020-06-01T02:00", "drop 2020-06-01T01:59"}},
	{"a backup from the future fills no slot", api.Retention{Last: 1}, []string{
		"keep 2099-01-01T00:00", "keep 2026-06-02T02:00", "drop 2026-06-01T02:00"}},
	{"Partial backups alone are all kept", api.Retention{Last: 1}, []string{
		"keep 2026-06-03T02:00 Partial", "keep 2026-06-02T02:00 Partial"}},
	{"Partial backups after the newest Completed one are kept, and so is it", api.Retention{Last: 1}, []string{
		"keep 2026-06-04T02:00 Partial", "keep 2026-06-03T02:00 Partial", "keep 2026-06-02T02:00", "drop 2026-06-01T02:00"}},
	{"Partial backups take no slots and age as if whole", api.Retention{Daily: 3}, []string{
		"keep 2026-06-07T02:00", "keep 2026-06-06T02:00 Partial", "keep 2026-06-05T02:00 Partial", "drop 2026-06-04T02:00 Partial",
		"keep 2026-06-03T02:00", "keep 2026-06-02T02:00", "drop 2026-06-01T02:00"}},
	{"a Partial backup does not stand for a day that has a Completed one", api.Retention{Daily: 2}, []string{
		"keep 2026-06-03T02:00", "keep 2026-06-02T20:00 Partial", "keep 2026-06-02T02:00"}},
	{"a Partial backup with a volume's newest copy stays", api.Retention{Last: 1}, []string{
		"keep 2026-06-04T02:00 data", "keep 2026-06-03T02:00 Partial data logs", "drop 2026-06-02T02:00 Partial data logs",
		"drop 2026-06-01T02:00 data logs"}},
	{"the last copy of a claim that is back without its data stays", api.Retention{Last: 1}, []string{
		"keep 2026-06-04T02:00 data unbound:logs", "drop 2026-06-03T02:00 data unbound:logs", "keep 2026-06-02T02:00 data logs",
		"drop 2026-06-01T02:00 data logs"}},
}

func parseLine(t *testing.T, line string) *api.Record {
	t.Helper()
	fields := strings.Fields(line)
	made, err := time.Parse("2006-01-02T15:04", fields[1])
	if err != nil {
		t.Fatal(err)
	}
	record := &api.Record{Metadata: api.Metadata{Name: line, CreationTimestamp: made}, Status: api.Status{Phase: api.Completed}}
	volumes := fields[2:]
	if slices.Contains(volumes, "Partial") {
		record.Status.Phase, volumes = api.Partial, volumes[1:]
		record.Status.Volumes = []api.Volume{{Name: "broken", Phase: api.Failed}}
	}
	if len(volumes) == 0 {
		volumes = []string{"data"}
	}
	for _, name := range volumes {
		volume := api.Volume{Name: name, Phase: api.Completed}
		if name, unbound := strings.CutPrefix(name, "unbound:"); unbound {
			volume = api.Volume{Name: name, Phase: api.Skipped}
		}
		record.Status.Volumes = append(record.Status.Volumes, volume)
	}
	return record
}

func mustPolicy(t *testing.T, rules api.Retention) *Policy {
	t.Helper()
	policy, err := New(rules)
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

func TestExpired(t *testing.T) {
	now := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, test := range histories {
		t.Run(test.name, func(t *testing.T) {
			var backups []*api.Record
			var want, got []string
			for _, line := range test.lines {
				backups = append(backups, parseLine(t, line))
				if strings.HasPrefix(line, "drop") {
					want = append(want, line)
				}
			}
			for _, record := range mustPolicy(t, test.rules).Expired(backups, now) {
				got = append(got, record.Metadata.Name)
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("dropped (-want +got):\n%s", diff)
			}
		})
	}
}

func TestAFlakyScheduleStaysBounded(t *testing.T) {
	const slots = 7 + 4
	policy := mustPolicy(t, api.Retention{Daily: 7, Weekly: 4})
	var backups []*api.Record
	for day := range 400 {
		now := time.Date(2026, 1, 1+day, 2, 0, 0, 0, time.UTC)
		line := now.Format("- 2006-01-02T15:04")
		if day%3 != 0 {
			backups = slices.Insert(backups, 0, parseLine(t, line+" Partial"))
			continue
		}
		backups = slices.Insert(backups, 0, parseLine(t, line))
		expired := policy.Expired(backups, now)
		backups = filter(backups, func(b *api.Record) bool { return !slices.Contains(expired, b) })
		completed := len(filter(backups, isCompleted))
		if completed < min(7, day/3+1) || completed > slots || len(backups)-completed > slots {
			t.Fatalf("day %d: %d backups are left, %d of them Completed", day, len(backups), completed)
		}
	}
}

func TestBadRulesAreRefused(t *testing.T) {
	for _, rules := range []api.Retention{{Daily: -1}, {Within: "3m"}, {Last: 1, TimeZone: "Mars/Olympus"}} {
		if _, err := New(rules); api.HintOf(err) == "" {
			t.Errorf("%+v: got %v, want an error with a hint", rules, err)
		}
	}
}
