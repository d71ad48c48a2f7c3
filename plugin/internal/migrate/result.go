package migrate

import (
	"fmt"
	"strings"
	"time"

	"snapbackup/pkg/api"
	"snapbackup/plugin/internal/cli"
	"snapbackup/plugin/internal/migrate/internal/workload"
)

// result is what -o json prints. Its names are a contract.
type result struct {
	APIVersion string       `json:"apiVersion"`
	Kind       string       `json:"kind"`
	Metadata   api.Metadata `json:"metadata"`
	Spec       resultSpec   `json:"spec"`
	Status     status       `json:"status"`
}

type resultSpec struct {
	ToContext string `json:"toContext"`
	Undo      bool   `json:"undo,omitempty"`
	api.Spec
}

// place says where the application's workloads are switched on.
type place string

const (
	onSource place = "source"
	onTarget place = "target"
	nowhere  place = "none"
	// unknown is the place until the source has been looked at.
	unknown place = "unknown"
)

type status struct {
	// Phase is Partial if the application has moved and is not ready.
	Phase     api.Phase `json:"phase"`
	Message   string    `json:"message,omitempty"`
	Hint      string    `json:"hint,omitempty"`
	RunningOn place     `json:"runningOn"`
	// Downtime runs from stopping the source until the target is ready, or until the source was started again.
	Downtime        api.Duration `json:"downtime"`
	DowntimeSeconds float64      `json:"downtimeSeconds"`
	CompletionTime  time.Time    `json:"completionTime"`
	// Backups names those that were made: while the application ran, and once it had stopped.
	Backups   []string       `json:"backups,omitempty"`
	Workloads []workload.Ref `json:"workloads,omitempty"`
	// Volumes and Objects are those of the cut-over's restore, or of the check if it got no further.
	Volumes  []api.Volume       `json:"volumes,omitempty"`
	Objects  []api.ObjectResult `json:"objects,omitempty"`
	Warnings []string           `json:"warnings,omitempty"`
}

func (r *result) finish(err error) {
	r.Status.Phase, r.Status.CompletionTime = api.Completed, time.Now().UTC()
	if err == nil {
		return
	}
	r.Status.Phase, r.Status.Message, r.Status.Hint = api.Failed, err.Error(), api.HintOf(err)
	if r.Status.RunningOn == onTarget && !r.Spec.Undo {
		r.Status.Phase = api.Partial
	}
}

func (r *result) print(env *cli.Env, output *cli.Output) error {
	if !output.ForPeople() {
		return cli.Print(env.Out, output, r, "migration/"+r.Metadata.Name)
	}
	if r.Status.Phase != api.Completed {
		return nil
	}
	what := strings.Join(r.Spec.Namespaces, ", ")
	var summary string
	switch {
	case r.Spec.Undo:
		summary = fmt.Sprintf("%s runs on the source", what)
	case r.Status.RunningOn == onTarget && len(r.Status.Backups) == 0:
		summary = fmt.Sprintf("%s has moved to %s already", what, r.Spec.ToContext)
	case r.Spec.DryRun:
		summary = fmt.Sprintf("%s can move to %s: %s, %s to stop (dry run)", what, r.Spec.ToContext,
			cli.Count(len(r.Status.Objects), "object"), cli.Count(len(r.Status.Workloads), "workload"))
	default:
		summary = fmt.Sprintf("%s moved to %s with %s of downtime: %s, %s. The source is stopped, and keeps its data", what, r.Spec.ToContext,
			cli.Span(time.Duration(r.Status.Downtime)), cli.Count(len(r.Status.Volumes), "volume"), cli.Count(len(r.Status.Objects), "object"))
	}
	_, err := fmt.Fprintln(env.Out, cli.Printable(summary))
	return err
}
