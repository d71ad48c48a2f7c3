package migrate

import (
	"context"
	"fmt"
	"slices"
	"time"

	"snapbackup/pkg/api"
	"snapbackup/plugin/internal/cli"
	"snapbackup/plugin/internal/migrate/internal/workload"
)

func hasMoved(w *workload.Workload) bool { return w.Note() != nil && w.Note().MovedTo != "" }

// movedHere returns those of the workloads that an earlier run stopped, and the target's survey.
// It fails if they have moved somewhere else.
func (m *migration) movedHere(ctx context.Context, moving []*workload.Workload) ([]workload.Ref, *workload.Survey, error) {
	m.result.Status.RunningOn = unknown
	if err := m.connectTarget(ctx); err != nil {
		return nil, nil, err
	}
	var refs []workload.Ref
	for _, w := range moving {
		if hasMoved(w) && w.Note().MovedTo != m.destination(w.Ref()) {
			return nil, nil, api.Problemf("give that migration's --to-context and --namespace-mapping",
				"%s has moved to %s (source/namespace), and this target is %s", w.Ref(), w.Note().MovedTo, m.destination(w.Ref()))
		}
		if w.Note() != nil {
			refs = append(refs, w.Ref())
		}
	}
	survey, err := m.target.workloads.Survey(ctx)
	if err != nil {
		return nil, nil, err
	}
	for _, ref := range m.counterparts(refs) {
		if there := survey.Find(ref); there != nil && hasMoved(there) {
			return nil, nil, api.Problemf("deal with that migration first", "the application has moved on from %s to %s", m.toContext, there.Note().MovedTo)
		}
	}
	return refs, survey, nil
}

// finishEarlier completes a migration that got as far as its mark.
func (m *migration) finishEarlier(ctx context.Context, moving []*workload.Workload) error {
	refs, survey, err := m.movedHere(ctx, moving)
	if err != nil {
		return err
	}
	hint := "go back with: " + m.undoCommand()
	for _, w := range moving {
		if w.Note() == nil {
			return api.Problemf(hint, "the application has moved to %s, but %s has been started or added on the source since", m.toContext, w.Ref())
		}
		if survey.Find(m.counterpart(w.Ref())) == nil {
			return api.Problemf(hint, "the application has moved to %s, but %s is no longer there", m.toContext, m.counterpart(w.Ref()))
		}
	}
	m.say("An earlier migration has copied everything")
	if m.spec.DryRun {
		m.result.Status.RunningOn = onTarget
		return nil
	}
	return m.startTarget(ctx, refs, false)
}

// undoEarlier starts the source again. If the target may be running, it stops that first.
func (m *migration) undoEarlier(ctx context.Context, moving []*workload.Workload) error {
	if slices.ContainsFunc(moving, hasMoved) {
		refs, _, err := m.movedHere(ctx, moving)
		if err != nil {
			return err
		}
		question := fmt.Sprintf("Stop the application on %s and start the source, without what was written since it moved?", m.toContext)
		if err := m.source.env.Confirm(ctx, m.yes, question); err != nil {
			return err
		}
		m.say("Stopping %s on %s", cli.Count(len(refs), "workload"), m.toContext)
		m.downSince = time.Now()
		if _, err := m.stop(ctx, &m.target, m.counterparts(refs), nil); err != nil {
			return err
		}
		m.result.Status.RunningOn = nowhere
	}
	return m.putBack(ctx, workload.Refs(moving), nil)
}
