package export

import (
	"context"
	"fmt"
	"runtime"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"snapbackup/pkg/resources/internal/kinds"
	"snapbackup/pkg/resources/internal/object"
)

const (
	pageSize = 500
	// maxRestarts bounds how often a list starts over because the server has compacted its position away.
	maxRestarts = 3
)

// list exports the wanted objects of one kind. Pages are encoded while the next ones are fetched.
func (e *exporter) list(ctx context.Context, kind kinds.Kind, namespace, selector string, wanted func(*object.Object) bool) error {
	var encoders errgroup.Group
	encoders.SetLimit(min(runtime.GOMAXPROCS(0), 4))
	options := metav1.ListOptions{LabelSelector: selector, Limit: pageSize}
	for restarts := 0; ; {
		page, err := e.cluster.Client(kind, namespace).List(ctx, options)
		if (apierrors.IsResourceExpired(err) || apierrors.IsGone(err)) && restarts < maxRestarts {
			restarts++
			options.Continue = ""
			continue
		}
		if err != nil {
			if err := encoders.Wait(); err != nil {
				return err
			}
			return e.tolerate(err, kind, namespace)
		}
		options.Continue = page.GetContinue()
		encoders.Go(func() error { return e.addPage(kind, page.Items, wanted) })
		if options.Continue == "" {
			return encoders.Wait()
		}
	}
}

func (e *exporter) addPage(kind kinds.Kind, page []object.Object, wanted func(*object.Object) bool) error {
	var selecting []object.ID
	for i := range page {
		o := &page[i]
		if kind.ID() == object.Service && len(object.At(o.Object, "spec", "selector")) > 0 {
			selecting = append(selecting, object.ID{Kind: object.Endpoints, Namespace: o.GetNamespace(), Name: o.GetName()})
		}
		if object.LeftOut(o) || !wanted(o) {
			continue
		}
		if err := e.add(kind, o); err != nil {
			return err
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.selecting = append(e.selecting, selecting...)
	e.listed++
	return nil
}

// tolerate notes a read that was forbidden or met a dead aggregated API, and returns any other error.
// Not found is no gap: the object, or the CRD of its kind, does not exist.
func (e *exporter) tolerate(err error, kind kinds.Kind, namespace string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case apierrors.IsNotFound(err):
	case apierrors.IsForbidden(err):
		e.forbidden[namespace] = append(e.forbidden[namespace], kind.Plural())
	case apierrors.IsServiceUnavailable(err) && !kinds.BuiltIn(kind.Group):
		e.down = append(e.down, schema.GroupVersion{Group: kind.Group, Version: kind.Version}.String())
	default:
		return fmt.Errorf("export %s: %w", kind.Plural(), err)
	}
	return nil
}
