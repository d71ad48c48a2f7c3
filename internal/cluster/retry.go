package cluster

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// outageLimit is how long the API server may be away. It outlasts a control plane's upgrade.
	outageLimit = 5 * time.Minute
	// An API server that has just started refuses everyone until it has loaded the roles. So for wary after
	// any sign of an outage, a refusal is believed only once it has lasted for rolesLoad.
	wary      = time.Minute
	rolesLoad = 10 * time.Second
)

// lastOutage is shared by all calls, because one that is made while the server starts sees no other error.
var lastOutage atomic.Pointer[time.Time]

func noteOutage() { lastOutage.Store(new(time.Now())) }

// Retry repeats an idempotent call while the API server is away or busy.
func Retry[T any](ctx context.Context, call func() (T, error)) (T, error) {
	backoff := backoff{began: time.Now(), delay: 100 * time.Millisecond}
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
	began, firstRefused time.Time
	delay               time.Duration
}

// wait pauses and reports true if the call that gave err is worth repeating.
func (b *backoff) wait(ctx context.Context, err error) bool {
	switch outage := lastOutage.Load(); {
	case ctx.Err() != nil:
		return false
	case isPassing(err):
		noteOutage()
		b.firstRefused = time.Time{}
	case !apierrors.IsForbidden(err) && !apierrors.IsUnauthorized(err), outage == nil, b.began.Sub(*outage) > wary:
		return false
	case b.firstRefused.IsZero():
		b.firstRefused = time.Now()
	case time.Since(b.firstRefused) > rolesLoad:
		return false
	}
	b.delay = min(2*b.delay, 2*time.Second)
	return time.Since(b.began) < outageLimit && Pause(ctx, b.delay) == nil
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
