package cluster

import (
	"bufio"
	"errors"
	"io"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"

	"snapbackup/pkg/api"
)

func TestUsersTextCannotNameAVariable(t *testing.T) {
	const text = `$(SNAPBACKUP_PASSWORD) $$ \$`
	setup := &Setup{Namespace: "shop", Name: Name}
	job, err := setup.Job(api.Run{APIVersion: api.Version, Kind: api.KindBackup, Name: "b", Warnings: []string{text}}, 0)
	if err != nil {
		t.Fatal(err)
	}
	for _, variable := range job.Spec.Template.Spec.Containers[0].Env {
		if strings.Contains(variable.Value, "$") {
			t.Errorf("the kubelet would expand %s", variable.Value)
		}
	}
	if run, err := RunIn(job.Spec.Template.Spec); err != nil || run.Warnings[0] != text {
		t.Errorf("got %q, %v", run.Warnings, err)
	}
}

// CronJobs outlive the release that made them.
func TestAReleasedScheduleStillDecodes(t *testing.T) {
	run, err := DecodeRun(`{"apiVersion":"snapbackup/v1","kind":"Backup","spec":{"includeManifests":true,"schedule":"nightly",
		"parameters":{"full-backup-interval":"7"},"namespaces":["shop"],"claims":["data"],"selector":"a=b","includeResources":["secrets"],
		"excludeResources":["pods"],"includeClusterResources":true,"snapshotClasses":["csi"],"cloneStorageClass":"fast","cloneAccessMode":"ReadOnlyMany",
		"allowLive":true,"settleTime":"5m0s","retention":{"last":1,"hourly":2,"daily":3,"weekly":4,"monthly":5,"yearly":6,"within":"2d","timeZone":"UTC"},
		"concurrency":2,"timeout":"1h0m0s","moverResources":{"limits":{"cpu":"1"}},"coordinatorResources":{"requests":{"memory":"1Gi"}}},
		"storage":{"classes":[{"name":"fast","driver":"d","default":true,"retain":true,"immediate":true,"namespacedSecrets":true}],
		"snapshotClasses":[{"name":"csi","driver":"d","default":true,"retain":true}],"volumes":[{"name":"pv","driver":"d","nodeAffinity":{"nodeSelectorTerms":[]},"node":"n"}]}}`)
	if err != nil || run.Spec.ModeOf(14) != api.Full || run.Spec.Retention.Yearly != 6 {
		t.Errorf("got %+v, %v", run, err)
	}
}

func TestJobNamesAreValidAndDistinct(t *testing.T) {
	seen := map[string]string{}
	for _, run := range []string{"a", "a.b", "a-b", strings.Repeat("x", 62) + "1", strings.Repeat("x", 62) + "2", strings.Repeat("x.", 31) + "x"} {
		name := JobName(run)
		if problems := validation.IsDNS1123Label(name); len(problems) > 0 || seen[name] != "" {
			t.Errorf("%s gives %s: %v, also given by %q", run, name, problems, seen[name])
		}
		seen[name] = run
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, strings.Repeat("x", len(p))), nil }

func TestReadEvents(t *testing.T) {
	var seen []string
	log := "panic: no event\n" + `ume"}` + "\n" + `{"type":"volume"}` + "\n" + `{"type":"result"}` + "\n" + `{"type":"status","text":"whole"}` + "\n"
	_, err := readEvents(io.MultiReader(strings.NewReader(log), endless{}), func(event api.Event) bool {
		seen = append(seen, event.Text)
		return false
	})
	if len(seen) != 1 || seen[0] != "whole" || !errors.Is(err, bufio.ErrTooLong) {
		t.Errorf("saw %q and ended with %v", seen, err)
	}
}

func FuzzReadEvents(f *testing.F) {
	f.Add(`{"type":"volume","name":"a","size":1}` + "\n" + `{"type":"result","record":{"kind":"Backup"}}`)
	f.Fuzz(func(t *testing.T, log string) {
		_, _ = readEvents(strings.NewReader(log), func(event api.Event) bool {
			if event.Type == api.EventVolume && event.Volume == nil || event.Type == api.EventResult && event.Record == nil {
				t.Errorf("passed on an event with no content: %+v", event)
			}
			return false
		})
	})
}
