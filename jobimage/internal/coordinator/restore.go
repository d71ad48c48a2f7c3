package coordinator

import (
	"context"
	"errors"
	"sync"

	"snapbackup/internal/bucket"
	"snapbackup/internal/cluster"
	"snapbackup/internal/plan"
	"snapbackup/pkg/api"
	"snapbackup/pkg/catalog"
)

func (c *coordinator) restore(ctx context.Context) error {
	planned, err := c.planRestore(ctx)
	if err != nil {
		return err
	}
	c.windUp = func(ctx context.Context) { c.withdraw(ctx, planned.Targets) }
	var targets []*plan.Target
	for _, target := range planned.Targets {
		if c.volume(target.Volume.Key()).Phase == api.Running {
			targets = append(targets, target)
		}
	}
	c.status("")
	limited, cancel := c.withTimeout(ctx)
	defer cancel()
	turns := c.newSlots()
	var groups sync.WaitGroup
	for _, group := range plan.Groups(targets, func(target *plan.Target) api.Volume { return target.Volume }) {
		groups.Go(func() {
			if err := turns.take(limited, c.waiting(targetKeys(group)...)); err != nil {
				c.fail(limited, err, targetKeys(group)...)
				return
			}
			defer turns.free()
			c.writeGroup(limited, group, planned.NodeOf(group[0]))
			c.checkpoint(ctx)
		})
	}
	groups.Wait()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	c.change(func(state *cluster.State) { conclude(&state.Record, nil, false) })
	return nil
}

func targetKeys(targets []*plan.Target) []string {
	keys := make([]string, len(targets))
	for i, target := range targets {
		keys[i] = target.Volume.Key()
	}
	return keys
}

// planRestore holds a lock only while it reads the record: each mover takes its own.
func (c *coordinator) planRestore(ctx context.Context) (*plan.Restore, error) {
	locked, release, err := bucket.LockForReading(ctx, c.repo, c.status, c.warn)
	if err != nil {
		return nil, err
	}
	defer release()
	backup, err := c.catalog.Resolve(locked, c.run.Spec.SnapshotID, catalog.Selection{})
	if err != nil {
		return nil, err
	}
	if err := errors.Join(c.repo.LoadIndex(locked), c.sizeMovers(locked)); err != nil {
		return nil, err
	}
	stored, err := c.catalog.Record(locked, backup)
	if err != nil {
		return nil, err
	}
	planned, err := plan.NewRestore(ctx, c.client, c.setup, c.run.Spec, c.run.Storage, plan.Stored{Backup: backup, Full: stored})
	if err != nil {
		return nil, err
	}
	volumes := []api.Volume{}
	for _, target := range planned.Targets {
		volume := target.Volume
		if claim := target.Existing; claim != nil && claim.Annotations[plan.AnnotationRestoreJob] == string(c.job.UID) && claim.Annotations[plan.AnnotationRestoring] == "" && !target.Empty {
			volume.Phase, volume.Message, volume.BytesDone = api.Completed, "", volume.Size // An earlier coordinator handed it over.
			target.Volume = volume
		} else if target.Problem != nil {
			volume.Phase, volume.Message = api.Failed, target.Problem.Error()
		}
		volumes = append(volumes, volume)
	}
	c.change(func(state *cluster.State) { state.Record.Status.SnapshotID = backup.ID.String() })
	c.begin(planned.Namespaces, volumes, func(earlier, _ api.Volume) bool { return earlier.Phase != api.Running })
	return planned, c.save(ctx)
}
