package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"snapbackup/internal/cluster"
	"snapbackup/pkg/api"
)

const (
	// moverAttempts is how many pods a volume gets. Each resumes from what the last one indexed or wrote.
	moverAttempts = 4
	// quotaPatience is how long a mover waits for room when none of ours is about to make any.
	quotaPatience = 20 * time.Second
)

// slots bounds how many things happen at once.
type slots chan struct{}

func (c *coordinator) newSlots() slots {
	return make(slots, cmp.Or(c.run.Spec.Concurrency, cluster.DefaultConcurrency))
}

func (s slots) take(ctx context.Context, waiting func(string)) error {
	select {
	case s <- struct{}{}:
		return context.Cause(ctx)
	default:
		waiting("waiting for its turn")
	}
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s slots) free() { <-s }

// quota counts the movers that exist, and so will give their share of a ResourceQuota back.
type quota struct{ held atomic.Int32 }

// moved is a mover's last pod, which is being deleted, and its last event for each volume.
type moved struct {
	pod     *corev1.Pod
	results map[string]api.Volume
}

// move runs a mover until it has a result for each of its volumes, and replaces a pod that dies.
func (c *coordinator) move(ctx context.Context, mover cluster.Mover) (moved, error) {
	mover.Memory = c.memory
	var keys []string
	for _, volume := range mover.Volumes {
		keys = append(keys, volume.Task.Namespace+"/"+volume.Task.Name)
	}
	waiting, pods := c.waiting(keys...), c.client.CoreV1().Pods(c.setup.Namespace)
	for attempt := 1; ; attempt++ {
		waiting("starting the mover")
		pod, adopted, err := c.createMover(ctx, mover, waiting)
		if err != nil {
			return moved{}, err
		}
		c.quota.held.Add(1)
		result, err := c.followMover(ctx, pod, adopted, mover.ClaimNames(), keys)
		c.quota.held.Add(-1)
		if isEnding(ctx) {
			return result, context.Cause(ctx) // A successor adopts the pod, or the sweep deletes it.
		}
		_ = cluster.Delete(context.WithoutCancel(ctx), pods, pod) // The last sweep tries again, and reports.
		if died := errors.Is(err, cluster.ErrPodDied) || errors.Is(err, cluster.ErrPodGone); !died {
			return result, err
		} else if attempt == moverAttempts {
			hint := ""
			if strings.Contains(err.Error(), "OOMKilled") {
				hint = "give it more with --mover-limits memory=SIZE"
			}
			return result, api.Problemf(hint, "the mover died %d times; the last: %w", attempt, err)
		}
		waiting("replacing the mover: " + err.Error())
		if err := cluster.AwaitDeleted(ctx, pods, pod); err != nil {
			return result, err
		}
	}
}

// createMover creates the pod, or adopts the one that an earlier coordinator made.
func (c *coordinator) createMover(ctx context.Context, mover cluster.Mover, waiting func(string)) (pod *corev1.Pod, adopted bool, err error) {
	pods := c.client.CoreV1().Pods(c.setup.Namespace)
	for hopeful := time.Now(); ; {
		if pod, err = cluster.Get(ctx, pods, mover.Object.Name); !apierrors.IsNotFound(err) {
			return pod, true, err
		}
		err = c.setup.AdmitMover(mover, func(wanted *corev1.Pod) (err error) {
			pod, err = cluster.Create(ctx, pods, wanted)
			return err
		})
		if c.quota.held.Load() > 0 {
			hopeful = time.Now()
		}
		switch {
		case err == nil:
			return pod, false, nil
		case apierrors.IsAlreadyExists(err):
			continue
		case !cluster.OverQuota(err):
			return nil, false, fmt.Errorf("cannot create the mover: %w", err)
		case time.Since(hopeful) > quotaPatience:
			return nil, false, api.Problemf("raise the quota, or ask for less with --mover-requests and --mover-limits", "cannot create the mover: %w", err)
		}
		waiting("waiting for quota: " + err.Error())
		if err := cluster.Pause(ctx, time.Second); err != nil {
			return nil, false, err
		}
	}
}

func (c *coordinator) followMover(ctx context.Context, pod *corev1.Pod, adopted bool, claims, keys []string) (moved, error) {
	waiting := c.waiting(keys...)
	pod, err := c.client.AwaitStart(ctx, pod, claims, false, func(reason string) { waiting("waiting for the mover: " + reason) })
	result := moved{pod: pod, results: map[string]api.Volume{}}
	if err != nil {
		return result, err
	}
	waiting("")
	// What dead movers uploaded is on the bill too. An adopted one's log tells its share again.
	before := map[string]api.Uploaded{}
	for _, key := range keys {
		if before[key] = (api.Uploaded{}); !adopted {
			before[key] = c.volume(key).Uploaded
		}
	}
	return result, c.client.FollowLog(ctx, pod, func(event api.Event) bool {
		if event.Type == api.EventStatus {
			waiting(event.Text)
		}
		if event.Type != api.EventVolume {
			return false
		}
		key := event.Key()
		if uploaded, ours := before[key]; ours {
			c.update(key, func(volume *api.Volume) {
				volume.Progress, volume.Message = event.Progress, ""
				volume.Add(uploaded)
			})
			if event.Phase != api.Running {
				result.results[key] = *event.Volume
			}
		}
		return len(result.results) == len(keys)
	}, func(err error) { waiting("cannot read the mover's log: " + err.Error()) })
}
