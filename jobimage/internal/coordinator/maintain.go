package coordinator

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"snapbackup/internal/cluster"
	"snapbackup/internal/maintenance"
	"snapbackup/pkg/api"
	"snapbackup/pkg/repo"
)

func (c *coordinator) prune(ctx context.Context) error { return c.maintain(ctx, maintenance.Prune) }

func (c *coordinator) verify(ctx context.Context) error { return c.maintain(ctx, maintenance.Verify) }

func (c *coordinator) maintain(ctx context.Context, task maintenance.Task) error {
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	record := c.record()
	if err := task(ctx, c.catalog, &record, c.status); err != nil {
		return err
	}
	c.change(func(state *cluster.State) { state.Record = record })
	return nil
}

// applyRetention runs after a Completed backup, which its failure does not undo.
func (c *coordinator) applyRetention(ctx context.Context) {
	spec := c.run.Spec
	if spec.Schedule == "" || spec.Retention.KeepsAll() {
		return
	}
	c.status("applying retention")
	expired, err := c.catalog.Expire(ctx, c.setup.Source, spec.Schedule, spec.Retention, time.Now())
	c.change(func(state *cluster.State) {
		for _, backup := range expired {
			state.Record.Status.Expired = append(state.Record.Status.Expired, backup.Record.Metadata.Name)
		}
	})
	if err == nil && len(expired) > 0 {
		var result api.PruneResult
		if result, err = c.catalog.Prune(ctx, repo.PruneOptions{OnStatus: c.status}); err == nil {
			c.change(func(state *cluster.State) { state.Record.Status.Prune = &result })
		}
	}
	if errors.Is(err, repo.ErrLocked) {
		c.warn("prune is left to a later run: " + err.Error())
	} else if err != nil {
		c.warn("retention: " + err.Error())
		c.event(context.WithoutCancel(ctx), corev1.EventTypeWarning, "RetentionFailed", err.Error())
	}
}
