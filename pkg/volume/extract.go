package volume

import (
	"context"

	"snapbackup/pkg/api"
	"snapbackup/pkg/repo"
	"snapbackup/pkg/volume/internal/extract"
	"snapbackup/pkg/volume/internal/meter"
)

// Extract writes node into dir under its own name, or if it has none, its entries. It needs no privilege, never
// overwrites, and writes nothing outside dir. It keeps content, holes, permissions, times and symbolic links.
// Hard links become copies, and special files are left out with a warning.
func Extract(ctx context.Context, r *repo.Repository, node repo.Node, dir string) (api.Progress, error) {
	var m meter.Meter
	err := extract.Extract(ctx, r, node, dir, &m)
	return m.Progress(), err
}
