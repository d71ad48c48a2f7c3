package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"snapbackup/pkg/api"
	"snapbackup/test/internal/lab"
)

// migrationResult is the part of migrate's JSON that scripts rely on.
type migrationResult struct {
	Kind   string
	Status struct {
		Phase           api.Phase
		RunningOn       string
		DowntimeSeconds float64
		Backups         []string
		Volumes         []api.Volume
	}
}

func expectMigration(t testing.TB, result lab.Result, phase api.Phase, runningOn string) migrationResult {
	t.Helper()
	var got migrationResult
	result.Decode(&got)
	if got.Kind != "Migration" || got.Status.Phase != phase || got.Status.RunningOn != runningOn {
		t.Fatalf("want a Migration that is %s and runs on %s: %v", phase, runningOn, result)
	}
	return got
}

func migrateToB(flags ...string) []string {
	return append([]string{"migrate", "--to-context", "b", "--yes", "-o", "json"}, flags...)
}

// migrationPair returns a namespace on a and one on b, both set up on one repository.
func migrationPair(t testing.TB, targetSuffix string) (source, target *lab.Env) {
	t.Helper()
	source = lab.New(t)
	target = source.On("b").In(source.Namespace + targetSuffix)
	target.CreateNamespace()
	source.Init()
	target.Init()
	return source, target
}

const idleScript = "trap exit TERM; sleep inf & wait"

// movingWorkload describes a workload whose pods run a script, with each claim at /mnt/CLAIM.
type movingWorkload struct {
	kind, name, script string
	claims             []string
	// spec and podSpec are further fields, each followed by a comma.
	spec, podSpec string
	// templated says that the claims come from volumeClaimTemplates.
	templated bool
}

func (w movingWorkload) String() string {
	var mounts, volumes, templates, claims string
	for _, name := range w.claims {
		const spec = "spec: {storageClassName: standard, accessModes: [ReadWriteOnce], resources: {requests: {storage: 64Mi}}}"
		mounts += fmt.Sprintf("{name: %s, mountPath: /mnt/%[1]s},", name)
		if w.templated {
			templates += fmt.Sprintf("volumeClaimTemplates: [{metadata: {name: %s}, %s}],", name, spec)
		} else {
			volumes += fmt.Sprintf("{name: %s, persistentVolumeClaim: {claimName: %[1]s}},", name)
			claims += fmt.Sprintf("---\n{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s}, %s}\n", name, spec)
		}
	}
	return claims + fmt.Sprintf(`---
{apiVersion: apps/v1, kind: %s, metadata: {name: %s}, spec: {%s %s selector: {matchLabels: {app: %[2]s}},
  template: {metadata: {labels: {app: %[2]s}}, spec: {%[5]s automountServiceAccountToken: false, volumes: [%s],
    containers: [{name: main, image: %q, command: [sh, -c, %q], volumeMounts: [%s]}]}}}}
`, w.kind, w.name, w.spec, templates, w.podSpec, volumes, lab.BusyboxImage, w.script, mounts)
}

// lineWriter appends numbered, synced lines. Its last one comes a second after SIGTERM, and is not synced.
var lineWriter = movingWorkload{kind: "Deployment", name: "writer", claims: []string{"journal"}, script: `
cd /mnt/journal; touch lines; n=$(wc -l < lines)
trap 'stopping=yes' TERM
while [ -z "$stopping" ]; do n=$((n+1)); echo $n >> lines; sync lines; sleep 0.1; done
sleep 1; echo $((n+1)) last >> lines`}

func readyPodOf(e *lab.Env, app string) string { return e.AwaitPod("app="+app, lab.IsReady).Name }

// expectEveryLine checks that the target's journal begins with all of the source's, and goes on from there.
func expectEveryLine(t *testing.T, source, target *lab.Env) {
	t.Helper()
	source.StartPod(lab.Pod{Name: "reader", Claims: []string{"journal"}})
	written := source.Exec("reader", "cat /mnt/journal/lines")
	source.DeletePod("reader")
	moved := target.Exec(readyPodOf(target, "writer"), "cat /mnt/journal/lines")
	if !strings.HasSuffix(written, " last\n") || !strings.HasPrefix(moved, written) || moved == written {
		t.Fatalf("the source has:\n%s\nand the target:\n%s", written, moved)
	}
	for i, line := range strings.Split(strings.TrimSpace(moved), "\n") {
		if strings.TrimSuffix(line, " last") != strconv.Itoa(i+1) {
			t.Fatalf("line %d is %q", i+1, line)
		}
	}
}

func expectField(t *testing.T, e *lab.Env, object, path, want string) {
	t.Helper()
	if got := e.Kubectl("get", object, "--output=jsonpath="+path); got != want {
		t.Errorf("on %s, %s has %s = %q, want %q", e.Context, object, path, got, want)
	}
}

// expectScale checks a workload's replicas, and that it has a note if and only if it has none.
func expectScale(t *testing.T, e *lab.Env, object string, replicas int) {
	t.Helper()
	scale, note, _ := strings.Cut(e.Kubectl("get", object, "--output=jsonpath={.spec.replicas} {.metadata.annotations.snapbackup/stopped}"), " ")
	if scale != strconv.Itoa(replicas) || (note != "") != (replicas == 0) {
		t.Errorf("on %s, %s has %s replicas and the note %q, want %d", e.Context, object, scale, note, replicas)
	}
}
