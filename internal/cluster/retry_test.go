package cluster

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestARefusalIsDoubtedOnlyAfterAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		defer lastOutage.Store(nil)
		refusedFor := func(span time.Duration) error {
			until := time.Now().Add(span)
			return Do(t.Context(), func() error {
				if time.Now().Before(until) {
					return apierrors.NewForbidden(schema.GroupResource{Resource: "pods"}, "", errors.New("no role"))
				}
				return nil
			})
		}
		if refusedFor(time.Millisecond) == nil {
			t.Error("with no outage, a refusal was tried again")
		}
		noteOutage()
		if err := refusedFor(5 * time.Second); err != nil {
			t.Errorf("while the roles were loading: %v", err)
		}
		if err := refusedFor(time.Minute); !apierrors.IsForbidden(err) {
			t.Errorf("a lasting refusal gave %v", err)
		}
		time.Sleep(wary)
		if refusedFor(time.Millisecond) == nil {
			t.Error("long after the outage, a refusal was tried again")
		}
	})
}
