package api

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // The image, and Windows, have no time zone database.

	"github.com/robfig/cron/v3"
)

// The keys of Spec.Parameters. A backup allows only the first, a schedule only the second.
const (
	ParameterBackupMode         = "backup-mode"
	ParameterFullBackupInterval = "full-backup-interval"
)

// FullBackupInterval returns a valid schedule's interval; 0 means never.
func (s Spec) FullBackupInterval() int {
	interval, _ := strconv.Atoi(s.Parameters[ParameterFullBackupInterval])
	return interval
}

// ModeOf returns the mode of a valid spec's run. executionCount matters only to a schedule.
func (s Spec) ModeOf(executionCount int) Mode {
	interval := s.FullBackupInterval()
	if Mode(s.Parameters[ParameterBackupMode]) == Full || interval != 0 && executionCount%interval == 0 {
		return Full
	}
	return Incremental
}

func (s Spec) parameterProblems() []error {
	owner, allowed := "backup", ParameterBackupMode
	if s.Schedule != "" {
		owner, allowed = "schedule", ParameterFullBackupInterval
	}
	var problems []error
	for _, key := range slices.Sorted(maps.Keys(s.Parameters)) {
		value := s.Parameters[key]
		switch {
		case key != allowed:
			problems = append(problems, Problemf("a "+owner+" takes only "+allowed, "%q is not a parameter of a %s", key, owner))
		case key == ParameterBackupMode && Mode(value) != Incremental && Mode(value) != Full:
			problems = append(problems, Problemf("use incremental or full", "%s %q is not a mode", key, value))
		case key == ParameterFullBackupInterval:
			if interval, err := strconv.Atoi(value); err != nil || interval < 0 {
				problems = append(problems, Problemf("0 is never full, 1 always, 5 every fifth run", "%s %q is not an integer of 0 or more", key, value))
			}
		}
	}
	return problems
}

func (r Retention) problems() []error {
	var problems []error
	if min(r.Last, r.Hourly, r.Daily, r.Weekly, r.Monthly, r.Yearly) < 0 {
		problems = append(problems, Problemf("leave all --keep-* flags out to keep every backup", "a --keep-* count is negative"))
	}
	if r.Within != "" {
		_, err := ParseKeepWithin(r.Within)
		problems = append(problems, err)
	}
	_, err := parseTimeZone(r.TimeZone)
	return append(problems, err)
}

func parseTimeZone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(name)
	if err != nil || strings.EqualFold(name, "Local") {
		return nil, Problemf("use a name from the tz database, such as Europe/Berlin or UTC", "unknown time zone %q", name)
	}
	return zone, nil
}

// NextRun returns the first time after the given one at which a CronJob with this expression fires.
// It fails for what the CronJob controller would refuse or never run. An empty zone means UTC.
func NextRun(expression, timeZone string, after time.Time) (time.Time, error) {
	const hint = `use five fields (minute hour day month weekday), as in "0 2 * * *", or @hourly, @daily, @weekly`
	zone, err := parseTimeZone(timeZone)
	if err != nil {
		return time.Time{}, err
	}
	if strings.Contains(expression, "TZ") {
		return time.Time{}, Problemf("give the zone with --time-zone", "cron expression %q names a time zone", expression)
	}
	schedule, err := cron.ParseStandard(expression)
	if err != nil {
		return time.Time{}, Problemf(hint, "cron expression %q: %w", expression, err)
	}
	next := schedule.Next(after.In(zone))
	if next.IsZero() {
		return next, Problemf(hint, "cron expression %q names a date that never comes", expression)
	}
	return next, nil
}
