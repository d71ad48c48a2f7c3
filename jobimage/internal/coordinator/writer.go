package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"snapbackup/internal/cluster"
	"snapbackup/internal/plan"
	"snapbackup/pkg/api"
)

// writeGroup restores claims that one pod mounts, through one mover, or they could land in different
// zones. node is where an earlier attempt restored others of them, if it did.
func (c *coordinator) writeGroup(ctx context.Context, group []*plan.Target, node string) {
	var targets []*plan.Target
	for _, target := range group {
		if !target.Empty {
			targets = append(targets, target)
		} else if err := c.createEmpty(ctx, target); err != nil {
			c.fail(ctx, err, target.Volume.Key())
		}
	}
	// A class that binds at once does not wait for the mover, so one claim goes first and shows where.
	if node == "" && len(targets) > 1 && slices.ContainsFunc(targets, func(target *plan.Target) bool { return target.Immediate }) {
		node = c.write(ctx, targets[:1], "")
		targets = targets[1:]
	}
	if len(targets) > 0 {
		c.write(ctx, targets, node)
	}
}

func (c *coordinator) createEmpty(ctx context.Context, target *plan.Target) error {
	message := "created empty: it was not bound when it was backed up"
	if c.run.Spec.Stage {
		message = "nothing to stage: it was not bound when it was backed up"
	} else if _, err := cluster.Create(ctx, c.client.CoreV1().PersistentVolumeClaims(target.Wanted.Namespace), target.Wanted); cluster.IgnoreExists(err) != nil {
		return fmt.Errorf("cannot create the claim: %w", err)
	}
	c.update(target.Volume.Key(), func(volume *api.Volume) { volume.Phase, volume.Message = api.Skipped, message })
	return nil
}

// write fills the targets and hands them over. It returns the node on which it did so.
func (c *coordinator) write(ctx context.Context, targets []*plan.Target, node string) string {
	keys := targetKeys(targets)
	moved, err := c.fill(ctx, targets, node)
	if errors.Is(err, plan.ErrInUse) {
		c.surrender(context.WithoutCancel(ctx), targets)
	}
	if err != nil {
		c.fail(ctx, err, keys...)
		return ""
	}
	for _, target := range targets {
		key := target.Volume.Key()
		if result := moved.results[key]; result.Phase != api.Completed {
			c.fail(ctx, errors.New(result.Message), key)
		} else if err := c.handOver(ctx, target, moved.pod.Spec.NodeName); err != nil {
			c.fail(ctx, err, key)
		}
		if !isEnding(ctx) {
			c.update(key, func(volume *api.Volume) { volume.Phase, volume.Message = api.Completed, "" })
		}
	}
	return moved.pod.Spec.NodeName
}

// fill runs the mover, and stops it if another pod comes to use one of the claims.
func (c *coordinator) fill(ctx context.Context, targets []*plan.Target, node string) (moved, error) {
	if err := c.checkUnused(ctx, targets); err != nil {
		return moved{}, err
	}
	for _, target := range targets {
		if err := c.prepareClaim(ctx, target, node); err != nil {
			return moved{}, fmt.Errorf("cannot prepare claim %s: %w", target.Volume.Key(), err)
		}
	}
	guarded, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	defer cluster.Background(ctx, func(watching context.Context) {
		err := cluster.Observe(watching, c.client.CoreV1().Pods(targets[0].Volume.Namespace), metav1.ListOptions{}, func(pods []*corev1.Pod) (bool, error) {
			return false, c.usedBy(targets, pods)
		})
		abort(err)
	})()
	name := "snapbackup-write-" + cluster.Hash(append(targetKeys(targets), string(c.job.UID))...)
	mover := plan.RestoreMover(cluster.JobObject(c.job, cluster.RoleMover, c.setup.Namespace, name), c.run.Spec, targets, c.claimAtHome)
	moved, err := c.move(guarded, mover)
	pods := c.client.CoreV1().Pods(c.setup.Namespace)
	if err != nil {
		if moved.pod != nil && !isEnding(ctx) {
			err = errors.Join(err, cluster.Delete(context.WithoutCancel(ctx), pods, moved.pod))
		}
		return moved, err
	}
	c.waiting(targetKeys(targets)...)("waiting for the mover to end")
	if err := cluster.AwaitDeleted(ctx, pods, moved.pod); err != nil {
		return moved, err
	}
	// The watch may lag, or have seen a pod that is gone again.
	return moved, cmp.Or(context.Cause(guarded), c.checkUnused(ctx, targets))
}

func (c *coordinator) checkUnused(ctx context.Context, targets []*plan.Target) error {
	return cluster.Observe(ctx, c.client.CoreV1().Pods(targets[0].Volume.Namespace), metav1.ListOptions{}, func(pods []*corev1.Pod) (bool, error) {
		return true, c.usedBy(targets, pods)
	})
}

func (c *coordinator) usedBy(targets []*plan.Target, pods []*corev1.Pod) error {
	for _, target := range targets {
		if err := target.UsedBy(c.setup, string(c.job.UID), pods); err != nil {
			return err
		}
	}
	return nil
}
