package catalog

import (
	"context"
	"time"

	"snapbackup/pkg/api"
	"snapbackup/pkg/repo"
	"snapbackup/pkg/volume"
)

// Parent is the earlier copy of a volume that an incremental backup compares its files with.
type Parent struct {
	// Tree is an ID:PATH for the mover.
	Tree string
	// Time is when the copy's VolumeSnapshot was requested.
	Time time.Time
}

// Parents returns, by claim UID, the source's newest copy of each claim that has one. A copy that
// cannot be read is passed over. The caller holds a lock and has loaded the index.
func (c *Catalog) Parents(ctx context.Context, source string, claimUIDs []string) (map[string]Parent, error) {
	backups, err := c.readableOf(ctx, source)
	if err != nil {
		return nil, err
	}
	wanted := map[string]bool{}
	for _, uid := range claimUIDs {
		wanted[uid] = uid != ""
	}
	parents := map[string]Parent{}
	for _, backup := range backups {
		if !backup.holdsAny(wanted) {
			continue
		}
		record, err := c.Record(ctx, backup)
		if err != nil {
			continue
		}
		for _, v := range record.Status.Volumes {
			// Without its time, a parent cannot tell which of its files had settled.
			if v.Phase != api.Completed || v.Claim == nil || !wanted[v.Claim.UID] || v.SnapshotTime.IsZero() {
				continue
			}
			if tree := backup.VolumeTree(v.Namespace, v.Name); c.opens(ctx, tree) {
				parents[v.Claim.UID] = Parent{Tree: tree, Time: v.SnapshotTime}
				delete(wanted, v.Claim.UID)
			}
		}
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return parents, nil
}

func (b Backup) holdsAny(claimUIDs map[string]bool) bool {
	for i, uid := range b.claimUIDs {
		if claimUIDs[uid] && b.Record.Status.Volumes[i].Phase == api.Completed {
			return true
		}
	}
	return false
}

func (c *Catalog) opens(ctx context.Context, tree string) bool {
	node, err := volume.Root(ctx, c.repo, tree)
	if err == nil && node.Type == repo.TypeDir {
		_, err = c.repo.LoadTree(ctx, node.Subtree)
	}
	return err == nil
}
