package coordinator

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"snapbackup/internal/cluster"
	"snapbackup/internal/handover"
	"snapbackup/internal/plan"
	"snapbackup/pkg/api"
)

// claimAtHome names the claim that the mover fills: the target itself, or a stage. A stage is named
// after its target and not after the run, so that the next restore finds it.
func (c *coordinator) claimAtHome(target *plan.Target) string {
	if target.Rebinds(c.setup) {
		return "snapbackup-stage-" + cluster.Hash(target.Volume.Key())
	}
	return target.Volume.Name
}

// prepareClaim creates the claim to fill, or takes the one that exists, and marks it as not whole.
func (c *coordinator) prepareClaim(ctx context.Context, target *plan.Target, node string) error {
	claims := c.client.CoreV1().PersistentVolumeClaims(c.setup.Namespace)
	claim := target.Wanted.DeepCopy()
	if target.Rebinds(c.setup) {
		claim.ObjectMeta = metav1.ObjectMeta{Namespace: c.setup.Namespace, Name: c.claimAtHome(target), Labels: cluster.JobLabels(c.job, cluster.RoleStage)}
		if adopted, err := c.adoptStage(ctx, claim, target); adopted || err != nil {
			return err
		}
	} else if target.Existing != nil {
		return cluster.Change(ctx, claims, claim.Name, func(existing *corev1.PersistentVolumeClaim) error {
			if existing.UID != target.Existing.UID {
				return errors.New("it was replaced after the restore began")
			}
			if mark := existing.Annotations[plan.AnnotationRestoring]; mark != plan.Staged && mark != target.Origin {
				metav1.SetMetaDataAnnotation(&existing.ObjectMeta, plan.AnnotationRestoring, plan.Overwriting)
			}
			delete(existing.Annotations, plan.AnnotationRestored)
			return nil
		})
	}
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, plan.AnnotationRestoring, target.Origin)
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, plan.AnnotationRestoreJob, string(c.job.UID))
	if node != "" {
		claim.Annotations[plan.AnnotationSelectedNode] = node
	}
	_, err := cluster.Create(ctx, claims, claim)
	if apierrors.IsAlreadyExists(err) {
		// Ours if the answer to the first attempt was lost; otherwise it is not ours to write into.
		if existing, _ := cluster.Get(ctx, claims, claim.Name); existing != nil && existing.Annotations[plan.AnnotationRestoreJob] == string(c.job.UID) {
			return nil
		}
	}
	return err
}

// adoptStage takes over the stage of an earlier restore if it fits, and otherwise deletes it.
func (c *coordinator) adoptStage(ctx context.Context, wanted *corev1.PersistentVolumeClaim, target *plan.Target) (bool, error) {
	claims := c.client.CoreV1().PersistentVolumeClaims(c.setup.Namespace)
	stage, err := cluster.Get(ctx, claims, wanted.Name)
	if err != nil {
		return false, cluster.IgnoreNotFound(err)
	}
	if owner := stage.Labels[cluster.LabelJob]; owner != string(c.job.UID) && stage.Annotations[plan.AnnotationRestoring] != plan.Staged && !c.sweeper.HasEnded(ctx, owner) {
		return false, api.Problemf("wait for it, or cancel it", "another restore is writing %s", target.Volume.Key())
	}
	if class := wanted.Spec.StorageClassName; stage.DeletionTimestamp != nil || class != nil && !equality.Semantic.DeepEqual(class, stage.Spec.StorageClassName) ||
		!equality.Semantic.DeepEqual(wanted.Spec.Resources, stage.Spec.Resources) ||
		!equality.Semantic.DeepEqual(wanted.Spec.AccessModes, stage.Spec.AccessModes) || *wanted.Spec.VolumeMode != *stage.Spec.VolumeMode {
		if err := c.sweeper.DeleteClaim(ctx, stage); err != nil {
			return false, err
		}
		return false, cluster.AwaitDeleted(ctx, claims, stage)
	}
	return true, cluster.Change(ctx, claims, stage.Name, func(now *corev1.PersistentVolumeClaim) error {
		if now.Labels[cluster.LabelJob] != stage.Labels[cluster.LabelJob] {
			return fmt.Errorf("another restore is writing %s", target.Volume.Key())
		}
		now.Labels = wanted.Labels
		metav1.SetMetaDataAnnotation(&now.ObjectMeta, plan.AnnotationRestoring, target.Origin)
		return nil
	})
}

// handOver makes a filled claim the user's, or leaves it staged for a later restore.
func (c *coordinator) handOver(ctx context.Context, target *plan.Target, node string) error {
	claims, name := c.client.CoreV1().PersistentVolumeClaims(c.setup.Namespace), c.claimAtHome(target)
	markWhole := func(claim *corev1.PersistentVolumeClaim) error {
		delete(claim.Annotations, plan.AnnotationRestoring)
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, plan.AnnotationRestored, target.Origin)
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, plan.AnnotationRestoredOn, node)
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, plan.AnnotationRestoreJob, string(c.job.UID))
		return nil
	}
	switch {
	case c.run.Spec.Stage:
		return cluster.Change(ctx, claims, name, func(claim *corev1.PersistentVolumeClaim) error {
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, plan.AnnotationRestoring, plan.Staged)
			return nil
		})
	case !target.Rebinds(c.setup):
		return cluster.Change(ctx, claims, name, markWhole)
	}
	stage, err := cluster.Get(ctx, claims, name)
	if err != nil {
		return err
	}
	wanted := target.Wanted.DeepCopy()
	_ = markWhole(wanted)
	return handover.Move(ctx, c.client, c.job, stage, wanted, target.Existing, c.waiting(target.Volume.Key()))
}

// surrender gives up the right to resume on, or to delete, unfinished claims that a pod may have written to.
func (c *coordinator) surrender(ctx context.Context, targets []*plan.Target) {
	for _, target := range targets {
		if target.Rebinds(c.setup) {
			continue
		}
		err := cluster.Change(ctx, c.client.CoreV1().PersistentVolumeClaims(c.setup.Namespace), target.Volume.Name, func(claim *corev1.PersistentVolumeClaim) error {
			if claim.Annotations[plan.AnnotationRestoring] != "" {
				claim.Annotations[plan.AnnotationRestoring] = plan.Overwriting
			}
			return nil
		})
		if cluster.IgnoreNotFound(err) != nil {
			c.warn(err.Error())
		}
	}
}

// withdraw deletes the claims that this run created under their final names and could not fill, so
// that no workload starts on part of its data. The sweep does the same for stages.
func (c *coordinator) withdraw(ctx context.Context, targets []*plan.Target) {
	for _, target := range targets {
		if target.Wanted == nil || target.Rebinds(c.setup) || c.volume(target.Volume.Key()).Phase != api.Failed {
			continue
		}
		claims := c.client.CoreV1().PersistentVolumeClaims(target.Volume.Namespace)
		claim, err := cluster.Get(ctx, claims, target.Volume.Name)
		if err != nil || claim.Annotations[plan.AnnotationRestoring] == "" {
			continue
		}
		// A pod that uses it may have written to it.
		if claim.Annotations[plan.AnnotationRestoreJob] == string(c.job.UID) && claim.Annotations[plan.AnnotationRestoring] == target.Origin &&
			c.checkUnused(ctx, []*plan.Target{target}) == nil && c.sweeper.DeleteClaim(ctx, claim) == nil {
			patience, cancel := context.WithTimeout(ctx, time.Minute)
			_ = cluster.AwaitDeleted(patience, claims, claim) // It goes by itself, and is marked meanwhile.
			cancel()
			continue
		}
		c.warn(fmt.Sprintf("claim %s holds only part of its data; restore it with --overwrite-volumes before anything uses it", target.Volume.Key()))
	}
}
