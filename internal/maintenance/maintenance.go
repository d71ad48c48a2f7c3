// Package maintenance does prune and verify, the two runs that work alike in a Job and on a workstation.
package maintenance

import (
	"context"
	"fmt"
	"time"

	"snapbackup/pkg/api"
	"snapbackup/pkg/catalog"
	"snapbackup/pkg/repo"
)

// lockPatience is how long a prune that was asked for waits for backups to end.
const lockPatience = 30 * time.Minute

// Task does what a record's spec asks for, and gives the record its result.
type Task func(ctx context.Context, backups *catalog.Catalog, record *api.Record, status func(string)) error

// Prune is the Task that reclaims space.
func Prune(ctx context.Context, backups *catalog.Catalog, record *api.Record, status func(string)) error {
	result, err := backups.Prune(ctx, repo.PruneOptions{DryRun: record.Spec.DryRun, Wait: lockPatience, OnStatus: status})
	if err != nil {
		return err
	}
	record.Status.Phase, record.Status.Prune = api.Completed, &result
	return nil
}

// Verify is the Task that checks the repository. Damage makes the record Failed, and is no error.
func Verify(ctx context.Context, backups *catalog.Catalog, record *api.Record, status func(string)) error {
	var only *catalog.Backup
	if id := record.Spec.SnapshotID; id != "" {
		backup, err := backups.Resolve(ctx, id, catalog.Selection{})
		if err != nil {
			return err
		}
		only = &backup
	}
	result, err := backups.Verify(ctx, only, record.Spec.ReadData, status)
	if err != nil {
		return err
	}
	outcome := &record.Status
	outcome.Phase, outcome.Verify = api.Completed, &result
	switch {
	case len(result.Damage) > 0:
		outcome.Phase, outcome.Message = api.Failed, "the repository is damaged, and some files cannot be restored"
		outcome.Hint = "take a backup with --backup-mode full, which heals each file that is still unchanged on its volume; delete the backups that verify names after that; then prune"
	case len(result.Problems) > 0:
		outcome.Phase, outcome.Message = api.Failed, fmt.Sprintf("every backup can be restored, but the bucket has damaged or missing objects (%d)", len(result.Problems))
		outcome.Hint = "run prune, which keeps only sound copies"
	}
	return nil
}
