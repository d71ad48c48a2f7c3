package plan

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"snapbackup/internal/cluster"
	"snapbackup/pkg/api"
	"snapbackup/pkg/catalog"
)

// Annotations by which a restore recognises its own claims when it is run again.
const (
	// AnnotationRestoring marks a claim whose data is not whole. It holds a Target's Origin, Staged or Overwriting.
	AnnotationRestoring = "snapbackup/restoring"
	// AnnotationRestored holds the Origin of a claim that was handed over.
	AnnotationRestored = "snapbackup/restored-from"
	// AnnotationRestoredOn is the node on which such a claim was filled.
	AnnotationRestoredOn = "snapbackup/restored-on"
	// AnnotationRestoreJob is the UID of the Job that created a claim or handed it over.
	AnnotationRestoreJob = "snapbackup/restore-job"

	// Staged lets a restore of any backup continue on the claim.
	Staged = "staged"
	// Overwriting lets no restore continue without --overwrite-volumes: the claim may hold the user's writes.
	Overwriting = "overwriting"
)

// Restore is what a restore would do with the volumes.
type Restore struct {
	// Namespaces are those into which it restores.
	Namespaces []string
	Targets    []*Target
	Classes    []api.StorageClass
}

// Target is one claim to restore.
type Target struct {
	// Volume is the claim's entry in the record: Running if there is something to copy.
	Volume api.Volume
	// Problem is why the restore must not begin.
	Problem error
	// Origin identifies the data: the backup's snapshot ID and the claim's name in it.
	Origin string
	// Wanted is the claim as it should be, and Existing the one that has its name now, if any.
	Wanted, Existing *corev1.PersistentVolumeClaim
	// Empty is set for a claim that had no data, and is only created.
	Empty bool
	// Immediate is set if the claim's class may provision without waiting for the mover.
	Immediate bool

	tree string
}

// Stored is a backup as it was read from the bucket.
type Stored struct {
	catalog.Backup
	Full *api.Record
	// Manifests are those that are applied before the volumes are restored.
	Manifests []api.Manifest
}

// NewRestore plans the restore of a backup. known stands in for the classes if the caller may not read them.
func NewRestore(ctx context.Context, client *cluster.Client, setup *cluster.Setup, spec api.Spec, known api.Storage, stored Stored) (*Restore, error) {
	chosen, namespaces, err := chooseVolumes(spec, stored.Full)
	if err != nil {
		return nil, err
	}
	restore := &Restore{Namespaces: MapNamespaces(spec, namespaces)}
	if err := Serves(setup, false, restore.Namespaces); err != nil {
		return nil, err
	}
	storage, err := readStorage(ctx, client, known, nil)
	if err != nil {
		return nil, err
	}
	storage.Classes = append(storage.Classes, broughtAlong(stored.Manifests, storage.Classes)...)
	restore.Classes = storage.Classes
	taken := map[string]string{}
	for _, volume := range chosen {
		target := newTarget(spec, stored.Backup, volume)
		if other, ok := taken[target.Volume.Key()]; ok {
			return nil, api.Problemf("correct the mappings", "%s and %s would both be restored as %s", other, volume.Key(), target.Volume.Key())
		}
		taken[target.Volume.Key()] = volume.Key()
		restore.Targets = append(restore.Targets, target)
		if target.Wanted == nil {
			continue
		}
		existing, err := cluster.Get(ctx, client.CoreV1().PersistentVolumeClaims(target.Wanted.Namespace), target.Wanted.Name)
		if err == nil {
			target.Problem = target.meet(existing, spec, volume.Size)
		} else if !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("cannot read claim %s: %w", target.Volume.Key(), err)
		}
		target.Problem = cmp.Or(target.Problem, target.checkClass(setup, storage))
	}
	return restore, nil
}

// MapNamespaces returns the namespaces into which the given ones of a backup are restored.
func MapNamespaces(spec api.Spec, namespaces []string) []string {
	var mapped []string
	for _, namespace := range namespaces {
		mapped = append(mapped, cmp.Or(spec.NamespaceMapping[namespace], namespace))
	}
	slices.Sort(mapped)
	return slices.Compact(mapped)
}

// chooseVolumes refuses any flag that matches nothing: a mistyped mapping would restore onto the original.
func chooseVolumes(spec api.Spec, stored *api.Record) (chosen []api.Volume, namespaces []string, err error) {
	name, covered := stored.Metadata.Name, stored.Status.Namespaces
	if namespaces = spec.Namespaces; len(namespaces) == 0 {
		namespaces = covered
	}
	var problems []error
	for _, namespace := range namespaces {
		if !slices.Contains(covered, namespace) {
			return nil, nil, api.Problemf(fmt.Sprintf("-n chooses among the backup's namespaces; to rename one: -n %[1]s --namespace-mapping %[1]s=%[2]s", cmp.Or(covered...), namespace),
				"backup %s holds %s, not %s", name, describeNamespaces(covered), namespace)
		}
	}
	for _, namespace := range slices.Sorted(maps.Keys(spec.NamespaceMapping)) {
		if !slices.Contains(namespaces, namespace) {
			problems = append(problems, api.Problemf("write it as OLD=NEW, and choose OLD with -n", "--namespace-mapping names %s, and the restore is of %s", namespace, describeNamespaces(namespaces)))
		}
	}
	for _, volume := range stored.Status.Volumes {
		if slices.Contains(namespaces, volume.Namespace) && (len(spec.Claims) == 0 ||
			slices.ContainsFunc(spec.Claims, func(pattern string) bool { return names(pattern, volume.Namespace, volume.Name) })) {
			chosen = append(chosen, volume)
		}
	}
	for _, pattern := range slices.Concat(spec.Claims, slices.Sorted(maps.Keys(spec.ClaimMapping))) {
		if !slices.ContainsFunc(chosen, func(volume api.Volume) bool { return names(pattern, volume.Namespace, volume.Name) }) {
			problems = append(problems, api.Problemf("see: kubectl snapbackup describe "+name, "claim %s is not among the volumes chosen from backup %s", pattern, name))
		}
	}
	if len(chosen) == 0 && len(problems) == 0 && !spec.IncludeManifests {
		problems = append(problems, api.Problemf("restore its objects with --include-manifests", "nothing to restore: backup %s holds no volumes of %s", name, describeNamespaces(namespaces)))
	}
	return chosen, namespaces, joinDistinct(problems)
}

func newTarget(spec api.Spec, backup catalog.Backup, saved api.Volume) *Target {
	target := &Target{
		Origin: backup.ID.String() + ":" + saved.Key(),
		Empty:  saved.Phase == api.Skipped,
		tree:   backup.VolumeTree(saved.Namespace, saved.Name),
		Volume: api.Volume{
			Namespace:    cmp.Or(spec.NamespaceMapping[saved.Namespace], saved.Namespace),
			Name:         cmp.Or(spec.ClaimMapping[saved.Key()], spec.ClaimMapping[saved.Name], saved.Name),
			RestoredFrom: saved.Key(), Phase: api.Running, Live: saved.Live, Claim: saved.Claim, Progress: api.Progress{Size: saved.Size},
		},
	}
	if saved.Claim == nil || saved.Phase != api.Completed && !target.Empty {
		target.Volume.Phase, target.Volume.Size, target.Volume.Message = api.Failed, 0, "the backup holds no data for it: "+saved.Message
		return target
	}
	if saved.Claim.Ephemeral && target.Empty {
		target.Volume.Phase, target.Volume.Message = api.Skipped, "an ephemeral volume, which its pod makes anew"
		return target
	}
	target.Wanted = &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: target.Volume.Namespace, Name: target.Volume.Name,
			Labels: saved.Claim.Labels, Annotations: labels.Merge(saved.Claim.Annotations, nil),
		},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: saved.Claim.AccessModes, VolumeMode: &saved.Claim.VolumeMode,
			Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: saved.Claim.Capacity}},
		},
	}
	// A claim that was bound to a hand-made volume has no class, and gets the default one.
	if class := saved.Claim.StorageClass; class != nil && *class != "" {
		target.Wanted.Spec.StorageClassName = new(cmp.Or(spec.StorageClassMapping[*class], *class))
	}
	return target
}

// meet decides what happens to a claim that exists already.
func (t *Target) meet(existing *corev1.PersistentVolumeClaim, spec api.Spec, size int64) error {
	t.Existing = existing
	key, restoring := t.Volume.Key(), existing.Annotations[AnnotationRestoring]
	capacity := describeClaim(existing, nil).Capacity
	switch {
	case existing.DeletionTimestamp != nil:
		return api.Problemf("wait until it is gone; a pod that names it holds it up", "claim %s is being deleted", key)
	case t.Empty:
		t.Volume.Phase, t.Volume.Message = api.Skipped, "the backup holds no data for it, and the claim that exists was left alone"
		return nil
	case !spec.OverwriteVolumes && restoring == "" && existing.Annotations[AnnotationRestored] == t.Origin:
		t.Volume.Phase, t.Volume.Message = api.Skipped, "restored from this backup before, and left alone; --overwrite-volumes writes it again"
		return nil
	case !spec.OverwriteVolumes && restoring != t.Origin && restoring != Staged:
		return api.Problemf("restore beside it with --pvc-mapping "+t.Volume.Name+"=NEW, or replace its files with --overwrite-volumes", "claim %s exists", key)
	case *existing.Spec.VolumeMode != *t.Wanted.Spec.VolumeMode:
		return api.Problemf("delete it, or restore beside it with --pvc-mapping", "claim %s has volume mode %s, and the backup %s", key, *existing.Spec.VolumeMode, *t.Wanted.Spec.VolumeMode)
	case capacity.Cmp(t.Volume.Claim.Capacity) < 0 && capacity.Value() < size:
		return api.Problemf("enlarge it, or restore beside it with --pvc-mapping", "claim %s has %s, too little for the %d bytes in the backup", key, capacity.String(), size)
	}
	// If a new volume takes the claim's place, the claim stays what it was.
	t.Wanted.Labels, t.Wanted.Annotations, t.Wanted.OwnerReferences = existing.Labels, labels.Merge(ownAnnotations(existing), nil), existing.OwnerReferences
	t.Wanted.Spec.AccessModes, t.Wanted.Spec.Resources.Requests[corev1.ResourceStorage] = existing.Spec.AccessModes, capacity
	if class := existing.Spec.StorageClassName; class != nil && *class != "" {
		t.Wanted.Spec.StorageClassName = class
	}
	return nil
}

// Rebinds reports whether the target is filled at home, and its volume then moved to it.
func (t *Target) Rebinds(setup *cluster.Setup) bool {
	return t.Volume.Namespace != setup.Namespace && !t.Empty
}

func (t *Target) checkClass(setup *cluster.Setup, storage api.Storage) error {
	if t.Volume.Phase != api.Running || t.Existing != nil && !t.Rebinds(setup) {
		return nil
	}
	name := t.Wanted.Spec.StorageClassName
	class, exists := find(storage.Classes, func(class api.StorageClass) bool {
		return name == nil && class.Default || name != nil && class.Name == *name
	})
	t.Immediate = class.Immediate || storage.Classes == nil
	switch {
	case exists && class.NamespacedSecrets && t.Rebinds(setup):
		return namespacedSecretsProblem(class, t.Volume.Namespace)
	case exists || storage.Classes == nil || t.Empty:
		return nil
	case name == nil:
		return api.Problemf("create the claim yourself and restore with --overwrite-volumes", "claim %s has no storage class, and the cluster no default one", t.Volume.Key())
	}
	var others []string
	for _, other := range storage.Classes {
		others = append(others, other.Name)
	}
	return api.Problemf("choose another with --storage-class-mapping "+*name+"=CLASS; the cluster has: "+strings.Join(others, ", "), "StorageClass %s does not exist", *name)
}

// NodeOf returns the node on which another claim of the target's group was restored from this backup, or "".
func (r *Restore) NodeOf(target *Target) string {
	other, ok := find(r.Targets, func(other *Target) bool {
		return other.Existing != nil && other.Existing.Annotations[AnnotationRestored] == other.Origin && other.Volume.Phase != api.Running &&
			other.Volume.Namespace == target.Volume.Namespace && other.Volume.Claim.Group == target.Volume.Claim.Group
	})
	if !ok {
		return ""
	}
	return other.Existing.Annotations[AnnotationRestoredOn]
}

// Problems returns all that must keep the restore from beginning.
func (r *Restore) Problems() error {
	var problems []error
	for _, target := range r.Targets {
		problems = append(problems, target.Problem)
	}
	return joinDistinct(problems)
}
