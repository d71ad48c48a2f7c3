package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"snapbackup/pkg/api"
	"snapbackup/test/internal/lab"
)

const (
	coordinators = "snapbackup/role=coordinator,snapbackup/kind!=Probe"
	movers       = "snapbackup/role=mover"
)

// filledApp returns a new namespace whose pod app has the claim data, and that claim's fingerprint.
func filledApp(t *testing.T) (*lab.Env, string) {
	t.Helper()
	t.Parallel()
	e := lab.New(t)
	e.App("app", "", "data")
	e.Fill("app", "data")
	e.Init()
	return e, e.Fingerprint("app", "/mnt/data")
}

func isRunning(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil
}

func volumeOf(t testing.TB, record api.Record, name string) api.Volume {
	t.Helper()
	i := slices.IndexFunc(record.Status.Volumes, func(volume api.Volume) bool { return volume.Name == name })
	if i < 0 {
		t.Fatalf("the record has no volume %s: %+v", name, record.Status)
	}
	return record.Status.Volumes[i]
}

func expectVolume(t testing.TB, record api.Record, name string, phase api.Phase, message string) {
	t.Helper()
	if volume := volumeOf(t, record, name); volume.Phase != phase || !strings.Contains(volume.Message, message) {
		t.Errorf("volume %s is %s (%q), want %s with %q", name, volume.Phase, volume.Message, phase, message)
	}
}

func expectEqual[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// expectRestores restores the claim data beside the original, and compares it.
func expectRestores(e *lab.Env, backup, as, want string) {
	e.Run("restore", backup, "--pvc", "data", "--pvc-mapping", "data="+as)
	e.AssertClaim(as, want)
}

// awaitOutput waits until a kubectl command prints text.
func awaitOutput(e *lab.Env, text string, args ...string) {
	e.Eventually(fmt.Sprintf("%q from kubectl %s", text, strings.Join(args, " ")), func() error {
		if got := e.Kubectl(args...); !strings.Contains(got, text) {
			return fmt.Errorf("got %q", got)
		}
		return nil
	})
}

// gate is a store for pods at which a test can hold requests, and so catch a run at a chosen step.
type gate struct {
	endpoint string
	mu       sync.Mutex
	holds    func(*http.Request) bool
	opened   chan struct{}
	held     int
	// uploaded counts the bytes of the packs that were stored.
	uploaded int64
}

func newGate(t testing.TB, e *lab.Env) *gate {
	g := &gate{}
	g.endpoint = e.Repo.Proxy(func(w http.ResponseWriter, request *http.Request, store http.Handler) {
		g.mu.Lock()
		opened := g.opened
		hold := g.holds != nil && g.holds(request)
		if hold {
			g.held++
		} else if isRequest(http.MethodPut, "data")(request) {
			g.uploaded += request.ContentLength
		}
		g.mu.Unlock()
		if hold {
			// It is refused afterwards, so that a client killed meanwhile has had no effect.
			<-opened
			http.Error(w, "held", http.StatusServiceUnavailable)
			return
		}
		store.ServeHTTP(w, request)
	})
	t.Cleanup(g.open)
	return g
}

func isRequest(method, folder string) func(*http.Request) bool {
	return func(request *http.Request) bool {
		return request.Method == method && strings.Contains(request.URL.Path, "/"+folder+"/")
	}
}

func (g *gate) hold(matches func(*http.Request) bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.holds, g.opened, g.held = matches, make(chan struct{}), 0
}

func (g *gate) open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.holds != nil {
		g.holds = nil
		close(g.opened)
	}
}

func (g *gate) awaitHeld(e *lab.Env) {
	e.Eventually("a request at the gate", func() error {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.held == 0 {
			return errors.New("none yet")
		}
		return nil
	})
}

func (g *gate) packBytes() int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.uploaded
}

// gatedApp is filledApp with a gate between the pods and the store.
func gatedApp(t *testing.T) (*lab.Env, *gate, string) {
	t.Helper()
	t.Parallel()
	e := lab.New(t)
	g := newGate(t, e)
	e.App("app", "", "data")
	e.Fill("app", "data")
	e.Init("--job-s3-endpoint", g.endpoint)
	return e, g, e.Fingerprint("app", "/mnt/data")
}
