package repo

import (
	"context"
	"errors"
	"fmt"
	"time"

	"snapbackup/pkg/api"
	"snapbackup/pkg/repo/internal/prune"
)

// PruneOptions configures Prune.
type PruneOptions struct {
	// DryRun only estimates. It takes a shared lock and reads no file data.
	DryRun bool
	// Wait is how long to wait for other locks; 0 means not at all.
	Wait time.Duration
	// OnStatus, if set, is told what is going on.
	OnStatus func(string)
}

// Prune removes the data that no snapshot needs, whoever wrote it, and all copies of a blob but the newest good one.
// It deletes nothing if anything that it needs cannot be read. It takes its own lock, or fails with ErrLocked.
func (r *Repository) Prune(ctx context.Context, options PruneOptions) (api.PruneResult, error) {
	status := options.OnStatus
	if status == nil {
		status = func(string) {}
	}
	lock, err := r.Lock(ctx, LockOptions{
		Exclusive: !options.DryRun,
		Wait:      options.Wait,
		OnWait:    func(holder string) { status("waiting for the lock of " + holder) },
	})
	if err != nil {
		return api.PruneResult{}, err
	}
	defer lock.Release()
	ctx = lock.Context()

	plan, err := prune.NewPlan(ctx, prune.Config{Files: r.files, Roots: r.roots, DryRun: options.DryRun, Status: status, CheckLock: lock.Check})
	if err != nil {
		return api.PruneResult{}, fmt.Errorf("prune deleted nothing: %w", err)
	}
	if options.DryRun {
		return plan.Estimate(), nil
	}
	defer r.blobs.Store(nil) // what was loaded before is out of date
	return plan.Apply(ctx)
}

// roots returns each snapshot's tree.
func (r *Repository) roots(ctx context.Context) (map[ID]ID, error) {
	snapshots, err := r.Snapshots(ctx)
	if errors.Is(err, ErrDamaged) {
		return nil, api.Problemf("put the file back from an older version of the bucket, or give that backup up by removing the file from snapshots/", "%w", err)
	}
	roots := map[ID]ID{}
	for _, snapshot := range snapshots {
		roots[snapshot.ID] = snapshot.Tree
	}
	return roots, err
}
