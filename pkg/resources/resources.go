// Package resources exports Kubernetes objects as YAML, and applies them again in an order that works.
package resources

import (
	"context"

	"k8s.io/client-go/rest"

	"snapbackup/pkg/api"
	"snapbackup/pkg/resources/internal/apply"
	"snapbackup/pkg/resources/internal/export"
)

// Export returns, sorted by path, the objects of the spec's namespaces and the cluster-scoped ones that they need,
// without what a cluster generates. It honours Selector, IncludeResources, ExcludeResources and
// IncludeClusterResources. A kind that may not be read, or whose aggregated API is down, gives a warning.
func Export(ctx context.Context, config *rest.Config, spec api.Spec) (manifests []api.Manifest, warnings []string, err error) {
	return export.Export(ctx, config, spec)
}

// Live is what has become of saved manifests.
type Live struct {
	// Manifests holds each of them as it is now, without those that are gone, and with those that an export would add.
	Manifests []api.Manifest
	// Unreadable holds the paths of those that could not be read. They are in Manifests as they were saved.
	Unreadable []string
	Warnings   []string
}

// Current reads from the cluster the counterparts of manifests that were saved with spec.
func Current(ctx context.Context, config *rest.Config, spec api.Spec, saved []api.Manifest) (Live, error) {
	live, err := export.Current(ctx, config, spec, saved)
	return Live(live), err
}

// Restore applies manifests in two steps, between which the caller restores the volumes.
// It deletes nothing, and a later Restore of the same manifests finishes what this one left.
// The failure of a single object is a result, not an error.
type Restore struct{ steps *apply.Restore }

// NewRestore plans a restore and changes nothing. It honours Namespaces (the backup's names; none means all), the
// three mappings, IncludeResources, ExcludeResources, IncludeClusterResources, OverwriteManifests and DryRun.
func NewRestore(ctx context.Context, config *rest.Config, manifests []api.Manifest, spec api.Spec) (*Restore, error) {
	steps, err := apply.New(ctx, config, manifests, spec)
	if err != nil {
		return nil, err
	}
	return &Restore{steps: steps}, nil
}

// BeforeVolumes applies namespaces, CRDs, classes, configuration, RBAC and Services.
// claims holds the target NAMESPACE/NAME of each claim that the caller creates.
func (r *Restore) BeforeVolumes(ctx context.Context, claims []string) error {
	return r.steps.BeforeVolumes(ctx, claims)
}

// AfterVolumes applies the rest, webhooks and APIServices last, and links objects to their owners. It holds back
// whatever would use a claim of notWhole, or a claim of the backup that does not exist. It never creates a claim.
func (r *Restore) AfterVolumes(ctx context.Context, notWhole []string) error {
	return r.steps.AfterVolumes(ctx, notWhole)
}

// Results returns what became of each object so far, in the order of the restore.
func (r *Restore) Results() []api.ObjectResult { return r.steps.Results() }
