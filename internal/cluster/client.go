// Package cluster is what the plugin and the Job both know about Kubernetes: the set-up, the
// names and labels of the tool's objects, their pod specs, and how to watch them.
package cluster

import (
	"context"
	"errors"
	"time"

	snapshots "github.com/kubernetes-csi/external-snapshotter/client/v8/clientset/versioned/typed/volumesnapshot/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"snapbackup/internal/buildinfo"
)

// Client reaches one cluster.
type Client struct {
	kubernetes.Interface
	Snapshots snapshots.SnapshotV1Interface
	Config    *rest.Config
}

// NewClient returns a client that leaves throttling to the API server.
func NewClient(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1
	config.UserAgent = "snapbackup/" + buildinfo.Version
	config.WarningHandler = rest.NoWarnings{}
	core, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	snapshotClient, err := snapshots.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &Client{Interface: core, Snapshots: snapshotClient, Config: config}, nil
}

// IgnoreNotFound returns nil if err says that the object does not exist.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// IgnoreExists returns nil if err says that the object exists. Names derive from the run, so
// such an object is one that an earlier coordinator of the same run made.
func IgnoreExists(err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// outageLimit is how long the API server may be away. It outlasts a control plane's upgrade.
const outageLimit = 5 * time.Minute

// Retry repeats an idempotent call while the API server is away or busy.
func Retry[T any](ctx context.Context, call func() (T, error)) (T, error) {
	var backoff backoff
	for {
		result, err := call()
		if err == nil || !backoff.wait(ctx, err) {
			return result, err
		}
	}
}

// Do is Retry for a call with no result.
func Do(ctx context.Context, call func() error) error {
	_, err := Retry(ctx, func() (struct{}, error) { return struct{}{}, call() })
	return err
}

type backoff struct {
	since     time.Time
	delay     time.Duration
	sawOutage bool
}

// wait pauses and reports true if the call that gave err is worth repeating.
func (b *backoff) wait(ctx context.Context, err error) bool {
	if b.since.IsZero() {
		b.since, b.delay = time.Now(), 100*time.Millisecond
	}
	switch {
	case isPassing(err):
		b.sawOutage = true
	case b.sawOutage && (apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err)):
		// An API server that has just started refuses everyone until it has loaded the roles.
		b.sawOutage = false
		return Pause(ctx, 3*time.Second) == nil
	default:
		return false
	}
	b.delay = min(2*b.delay, 2*time.Second)
	return time.Since(b.since) < outageLimit && Pause(ctx, b.delay) == nil
}

func isPassing(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return true
	}
	return status.Status().Code >= 500 || apierrors.IsTooManyRequests(err)
}

// Pause waits for d, or returns the cause of ctx's end.
func Pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
