package plan

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"snapbackup/internal/cluster"
)

// workload is a pod that a controller makes, or would make if it were scaled up or resumed.
type workload struct {
	name   string
	pod    corev1.PodSpec
	wanted bool
}

// workloadsOf returns a namespace's workloads; of a StatefulSet, the replicas that have one of the claims.
// It returns none that the caller may not list: their pods still count.
func workloadsOf(ctx context.Context, client *cluster.Client, namespace string, claims []corev1.PersistentVolumeClaim) ([]workload, error) {
	var workloads []workload
	all := metav1.ListOptions{}
	deployments, deploymentsErr := cluster.List(ctx, client.AppsV1().Deployments(namespace), all)
	sets, setsErr := cluster.List(ctx, client.AppsV1().StatefulSets(namespace), all)
	daemons, daemonsErr := cluster.List(ctx, client.AppsV1().DaemonSets(namespace), all)
	cronJobs, cronJobsErr := cluster.List(ctx, client.BatchV1().CronJobs(namespace), all)
	for _, err := range []error{deploymentsErr, setsErr, daemonsErr, cronJobsErr} {
		if err != nil && !apierrors.IsForbidden(err) {
			return nil, fmt.Errorf("cannot list workloads: %w", err)
		}
	}
	for _, deployment := range deployments.Items {
		workloads = append(workloads, workload{"deployment/" + deployment.Name, deployment.Spec.Template.Spec, *deployment.Spec.Replicas > 0})
	}
	for _, set := range sets.Items {
		workloads = append(workloads, replicasOf(set, claims)...)
	}
	for _, set := range daemons.Items {
		workloads = append(workloads, workload{"daemonset/" + set.Name, set.Spec.Template.Spec, set.Status.DesiredNumberScheduled > 0})
	}
	for _, cronJob := range cronJobs.Items {
		workloads = append(workloads, workload{"cronjob/" + cronJob.Name, cronJob.Spec.JobTemplate.Spec.Template.Spec, !*cronJob.Spec.Suspend})
	}
	return workloads, nil
}

func (w workload) howToStop(namespace string) string {
	switch kind, _, _ := strings.Cut(w.name, "/"); kind {
	case "cronjob":
		return fmt.Sprintf(`suspend it first: kubectl patch %s -n %s -p '{"spec":{"suspend":true}}'`, w.name, namespace)
	case "daemonset":
		return "first give it a nodeSelector that no node matches"
	}
	return fmt.Sprintf("stop it first: kubectl scale %s -n %s --replicas 0", w.name, namespace)
}

func replicasOf(set appsv1.StatefulSet, claims []corev1.PersistentVolumeClaim) []workload {
	name, first := "statefulset/"+set.Name, 0
	if set.Spec.Ordinals != nil {
		first = int(set.Spec.Ordinals.Start)
	}
	ordinals := map[int]bool{}
	for _, template := range set.Spec.VolumeClaimTemplates {
		for _, claim := range claims {
			suffix, matches := strings.CutPrefix(claim.Name, template.Name+"-"+set.Name+"-")
			if ordinal, err := strconv.Atoi(suffix); matches && err == nil && claim.Namespace == set.Namespace {
				ordinals[ordinal] = true
			}
		}
	}
	var replicas []workload
	for _, ordinal := range slices.Sorted(maps.Keys(ordinals)) {
		pod := set.Spec.Template.Spec.DeepCopy()
		for _, template := range set.Spec.VolumeClaimTemplates {
			claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: fmt.Sprintf("%s-%s-%d", template.Name, set.Name, ordinal)}
			pod.Volumes = append(pod.Volumes, corev1.Volume{Name: template.Name, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: claim}})
		}
		replicas = append(replicas, workload{name, *pod, ordinal >= first && ordinal < first+int(*set.Spec.Replicas)})
	}
	return append(replicas, workload{name, set.Spec.Template.Spec, *set.Spec.Replicas > 0})
}
