package api

import (
	"strings"
	"testing"
	"time"
)

func TestValidate(t *testing.T) {
	backup := func(spec Spec) Run { return Run{APIVersion: Version, Kind: KindBackup, Name: "b", Spec: spec} }
	named := func(name string) Run { return Run{APIVersion: Version, Kind: KindBackup, Name: name} }
	interval := func(value string) Run {
		return backup(Spec{Schedule: "s", Parameters: map[string]string{ParameterFullBackupInterval: value}})
	}
	for want, runs := range map[string][]Run{
		"": {
			named("v1.2-before"), interval("0"), interval("12"),
			backup(Spec{Parameters: map[string]string{ParameterBackupMode: "full"}, Claims: []string{"a", "ns/" + strings.Repeat("c", 253)}}),
			backup(Spec{Schedule: "s", Retention: Retention{Within: "1y2w", TimeZone: "Europe/Berlin"}}),
		},
		"not a valid name":             {named(""), named("Upper"), named("a,b"), named("../x"), named("$(PASSWORD)")},
		"longer than 63":               {named(strings.Repeat("a", 64))},
		"longer than 41":               {backup(Spec{Schedule: strings.Repeat("a", 42)})},
		"stands for the newest":        {named("latest")},
		"not an integer of 0 or more":  {interval("-1"), interval("1.5"), interval(""), interval("five")},
		"is not a mode":                {backup(Spec{Parameters: map[string]string{ParameterBackupMode: "Full"}})},
		"not a parameter of a backup":  {backup(Spec{Parameters: map[string]string{ParameterFullBackupInterval: "1"}})},
		"not a parameter of a schedul": {backup(Spec{Schedule: "s", Parameters: map[string]string{ParameterBackupMode: "full"}})},
		"months to restic":             {backup(Spec{Retention: Retention{Within: "6m"}}), backup(Spec{Retention: Retention{Within: "1y6m"}})},
		"not a span":                   {backup(Spec{Retention: Retention{Within: "30"}}), backup(Spec{Retention: Retention{Within: "-1d"}})},
		"between 1h and 200y":          {backup(Spec{Retention: Retention{Within: "0d"}}), backup(Spec{Retention: Retention{Within: "9999999y"}})},
		"count is negative":            {backup(Spec{Retention: Retention{Daily: -1}})},
		"unknown time zone":            {backup(Spec{Retention: Retention{TimeZone: "Mars/Base"}}), backup(Spec{Retention: Retention{TimeZone: "Local"}})},
		"selector":                     {backup(Spec{Selector: "a in b"})},
		"manifests are not included":   {backup(Spec{ExcludeResources: []string{"secrets"}})},
		"not an access mode":           {backup(Spec{CloneAccessMode: "RWO"})},
		"not a valid namespace":        {backup(Spec{NamespaceMapping: map[string]string{"a": ""}}), backup(Spec{Claims: []string{"/x"}})},
		"apiVersion":                   {{APIVersion: "snapbackup/v2", Kind: KindBackup, Name: "b"}},
	} {
		for _, run := range runs {
			err := run.Validate()
			if want == "" && err != nil || want != "" && (err == nil || !strings.Contains(err.Error(), want) || HintOf(err) == "") {
				t.Errorf("%+v: got %v, want %q with a hint", run, err, want)
			}
		}
	}
}

func TestModeOf(t *testing.T) {
	for interval, want := range map[string]string{"0": "iiiiii", "1": "ffffff", "3": "iifiif"} {
		spec, got := Spec{Schedule: "s", Parameters: map[string]string{ParameterFullBackupInterval: interval}}, ""
		for count := 1; count <= 6; count++ {
			got += string(spec.ModeOf(count)[0])
		}
		if got != want {
			t.Errorf("interval %s: got %s, want %s", interval, got, want)
		}
	}
}

func TestNextRun(t *testing.T) {
	now := time.Date(2026, 7, 1, 12, 0, 0, 0, time.UTC)
	if next, err := NextRun("0 2 * * *", "Europe/Berlin", now); err != nil || !next.Equal(time.Date(2026, 7, 2, 0, 0, 0, 0, time.UTC)) {
		t.Errorf("got %v, %v", next, err)
	}
	for _, bad := range []string{"", "* * * *", "0 0 2 * * *", "61 * * * *", "0 0 30 2 *", "TZ=UTC", "CRON_TZ=UTC 0 2 * * *", "nightly"} {
		if _, err := NextRun(bad, "", now); HintOf(err) == "" {
			t.Errorf("%q: got %v, want a problem with a hint", bad, err)
		}
	}
}

func FuzzParseKeepWithin(f *testing.F) {
	f.Add("1y2w3d4h")
	f.Add("9999999y9999999y")
	f.Fuzz(func(t *testing.T, text string) {
		if span, err := ParseKeepWithin(text); err == nil && span < time.Hour {
			t.Errorf("%q gives %s, which would expire everything", text, span)
		}
	})
}
