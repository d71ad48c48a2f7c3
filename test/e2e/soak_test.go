package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"snapbackup/test/internal/lab"
)

// soakLanes is how many namespaces share the kills, since much of a kill's time is the Job's back-off.
const soakLanes = 5

type soakTally struct {
	sync.Mutex
	kills                        map[string]int
	backups, lost, wrong, leaked int
}

// TestSoak kills a random pod of a run at a random moment, SNAPBACKUP_SOAK times. Run it with make soak.
func TestSoak(t *testing.T) {
	kills, err := strconv.Atoi(os.Getenv("SNAPBACKUP_SOAK"))
	if err != nil {
		t.Skip("it takes many minutes: run make soak")
	}
	tally := &soakTally{kills: map[string]int{}}
	t.Run("lanes", func(t *testing.T) {
		for lane := range soakLanes {
			t.Run(strconv.Itoa(lane), func(t *testing.T) {
				t.Parallel()
				soak(t, tally, (kills+lane)/soakLanes, rand.New(rand.NewPCG(1, uint64(lane))))
			})
		}
	})
	t.Logf("kills by role: %v; backups: %d; lost: %d; wrong: %d; leaked objects: %d", tally.kills, tally.backups, tally.lost, tally.wrong, tally.leaked)
}

func soak(t *testing.T, tally *soakTally, kills int, random *rand.Rand) {
	e := lab.New(t)
	count := func(counter *int, n int) {
		tally.Lock()
		defer tally.Unlock()
		*counter += n
	}
	e.CreateClaim(lab.Claim{Name: "data"})
	e.StartPod(lab.Pod{Name: "app", Claims: []string{"data"}, Annotations: map[string]string{
		"snapbackup/pre-hook": "touch /tmp/frozen", "snapbackup/post-hook": "rm -f /tmp/frozen",
	}})
	e.Init("--job-s3-endpoint", e.Repo.Proxy(slowed))
	// run gives a command one kill, unless it ends before the chosen moment.
	run := func(args ...string) lab.Result {
		process := e.Start(args...)
		// The moment is counted from when a pod of the chosen role first runs, and may fall after its end.
		role, life := "coordinator", 12*time.Second
		if random.IntN(2) == 0 {
			role, life = "mover", 2*time.Second
		}
		for kills > 0 && !process.Exited() {
			if signalAPod(t, e, role, "CONT") {
				time.Sleep(time.Duration(random.Int64N(int64(life))))
				if !signalAPod(t, e, role, "KILL") {
					break
				}
				tally.Lock()
				tally.kills[args[0]+" "+role]++
				tally.Unlock()
				kills--
				break
			}
			time.Sleep(100 * time.Millisecond)
		}
		return process.Wait()
	}
	for round := 0; kills > 0; round++ {
		name := fmt.Sprintf("round-%d", round)
		e.Fill("app", "data")
		want := e.Fingerprint("app", "/mnt/data")
		count(&tally.backups, 1)
		result := run("backup", name, "--pvc", "data", "--backup-mode", []string{"incremental", "full"}[random.IntN(2)])
		if result.ExitCode == 0 {
			result = run("restore", name, "--pvc-mapping", "data="+name)
		}
		if result.ExitCode != 0 {
			count(&tally.lost, 1)
			t.Errorf("backup %s is lost: %s", name, result)
			continue
		}
		e.StartPod(lab.Pod{Name: name, Claims: []string{name}})
		if got := e.Fingerprint(name, "/mnt/"+name); got != want {
			count(&tally.wrong, 1)
			t.Errorf("backup %s restored\n%s\nwant\n%s", name, got, want)
		}
		e.Exec("app", "test ! -e /tmp/frozen")
		e.Kubectl("delete", "pod/"+name, "pvc/"+name)
	}
	e.Repo.Restic("check", "--read-data", "--no-lock")
	e.Run("verify", "--read-data", "--local")
	left := e.Leftovers()
	for deadline := time.Now().Add(time.Minute); len(left) > 0 && time.Now().Before(deadline); left = e.Leftovers() {
		time.Sleep(time.Second)
	}
	if count(&tally.leaked, len(left)); len(left) > 0 {
		t.Errorf("leaked: %v", left)
	}
}

// slowed keeps a mover alive long enough to be hit.
func slowed(w http.ResponseWriter, request *http.Request, store http.Handler) {
	time.Sleep(200 * time.Millisecond)
	store.ServeHTTP(w, request)
}

// signalAPod reports whether a pod in that role was running, and so got the signal.
func signalAPod(t *testing.T, e *lab.Env, role, signal string) bool {
	pods, err := e.Kube.CoreV1().Pods(e.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "snapbackup/role=" + role})
	if err != nil {
		t.Fatal(err)
	}
	return slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
		return pod.Spec.NodeName != "" && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed && e.TrySignal(pod.Name, signal) == nil
	})
}
