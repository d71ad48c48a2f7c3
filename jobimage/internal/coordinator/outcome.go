package coordinator

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"snapbackup/internal/cluster"
	"snapbackup/pkg/api"
)

// conclude gives a record its phase and totals. problems are those that belong to no volume, and
// holdsMore says that the run achieved something besides its volumes.
func conclude(record *api.Record, problems []error, holdsMore bool) {
	status := &record.Status
	status.Size, status.Uploaded = 0, api.Uploaded{}
	var failures []string
	for _, volume := range status.Volumes {
		status.Add(volume.Uploaded)
		switch volume.Phase {
		case api.Completed:
			status.Size += volume.Size
			holdsMore = true
		case api.Failed:
			failures = append(failures, volume.Key()+": "+volume.Message)
		}
	}
	for _, problem := range problems {
		failures = append(failures, problem.Error())
	}
	switch {
	case len(failures) == 0:
		status.Phase = api.Completed
		return
	case holdsMore:
		status.Phase = api.Partial
	default:
		status.Phase = api.Failed
	}
	status.Message = failures[0]
	if len(failures) > 1 {
		status.Message += fmt.Sprintf("; and %d more failed", len(failures)-1)
	}
}

// announce writes the result as a Kubernetes Event, for those who watch no terminal.
func (c *coordinator) announce(ctx context.Context) {
	record := c.record()
	status := record.Status
	kind, message := corev1.EventTypeWarning, fmt.Sprintf("%s %s: %s", record.Kind, record.Metadata.Name, status.Message)
	if status.Phase == api.Completed {
		kind, message = corev1.EventTypeNormal, fmt.Sprintf("%s %s completed", record.Kind, record.Metadata.Name)
	}
	c.event(ctx, kind, string(record.Kind)+string(status.Phase), message)
}

func (c *coordinator) event(ctx context.Context, kind, reason, message string) {
	const maxMessage = 1000
	now := metav1.Now()
	_, err := cluster.Create(ctx, c.client.CoreV1().Events(c.job.Namespace), &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: c.job.Name + "." + cluster.Hash(string(c.job.UID), reason), Labels: cluster.JobLabels(c.job, cluster.RoleState)},
		InvolvedObject: corev1.ObjectReference{APIVersion: "batch/v1", Kind: "Job", Namespace: c.job.Namespace, Name: c.job.Name, UID: c.job.UID},
		Type:           kind, Reason: reason, Message: strings.ToValidUTF8(message[:min(len(message), maxMessage)], ""),
		Source: corev1.EventSource{Component: api.ManagedBy}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	})
	if cluster.IgnoreExists(err) != nil {
		c.warn("cannot write an Event: " + err.Error())
	}
}
