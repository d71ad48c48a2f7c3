package safety

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"snapbackup/pkg/repo"
)

// untidy returns a repository with a pack to keep, one to rewrite and one to delete. Files 1 and 2 are unused.
func untidy(t *testing.T) (*memory, *repo.Repository, backups) {
	t.Helper()
	bucket, r := initMemory(t)
	first, second := must(backUp(t.Context(), r, false, 0, 1)), must(backUp(t.Context(), r, false, 2))
	kept := backups{must(backUp(t.Context(), r, false, 0, 3)): {0, 3}}
	check(t, errors.Join(r.Forget(t.Context(), first), r.Forget(t.Context(), second)))
	return bucket, r, kept
}

// atEveryRequest runs a scenario with a fault at the first request of a process, then at the second, and so on.
func atEveryRequest(t *testing.T, kind faultKind, scenario func(*testing.T, *process)) {
	t.Helper()
	for skip, struck := 0, true; struck && !t.Failed(); skip++ {
		p := scripted(&fault{kind: kind, skip: skip, duration: time.Hour})
		synctest.Test(t, func(t *testing.T) {
			defer func() {
				if t.Failed() {
					t.Log(p.suffered)
				}
			}()
			scenario(t, p)
		})
		if struck = len(p.suffered) > 0; !struck && skip < 10 {
			t.Errorf("the process sent only %d requests", skip)
		}
	}
}

func TestFrozenWriter(t *testing.T) {
	failures := 0
	atEveryRequest(t, freeze, func(t *testing.T, p *process) {
		bucket, r, kept := untidy(t)
		var writer sync.WaitGroup
		writer.Go(func() {
			id, err := backUp(t.Context(), openHooked(t, bucket, p.request), false, 1, 2, 4)
			if err == nil {
				kept[id] = []int{1, 2, 4}
			} else {
				failures++
			}
		})
		time.Sleep(10 * time.Minute)
		must(prune(t.Context(), r))
		writer.Wait()
		check(t, kept.restore(t.Context(), bucket))
		if snapshots := keys(t, bucket, "snapshots/"); len(snapshots) != len(kept) {
			t.Errorf("%d backups succeeded, and there are %d snapshots", len(kept), len(snapshots))
		}
	})
	if failures < 10 {
		t.Errorf("only %d frozen writers failed", failures)
	}
}

func TestFrozenPrune(t *testing.T) {
	atEveryRequest(t, freeze, func(t *testing.T, p *process) {
		bucket, r, kept := untidy(t)
		before, oldIndex := keys(t, bucket, "data/"), keys(t, bucket, "index/")
		var pruner sync.WaitGroup
		var err error
		pruner.Go(func() { _, err = prune(t.Context(), openHooked(t, bucket, p.request)) })
		time.Sleep(10 * time.Minute)
		lockedAndIndexed := len(keys(t, bucket, "locks/")) > 0 && slices.ContainsFunc(keys(t, bucket, "index/"), func(key string) bool { return slices.Contains(oldIndex, key) })
		kept[must(backUp(t.Context(), r, false, 1, 2))] = []int{1, 2}
		pruner.Wait()
		check(t, kept.restore(t.Context(), bucket))
		if after := keys(t, bucket, "data/"); lockedAndIndexed && (err == nil || slices.ContainsFunc(before, func(key string) bool { return !slices.Contains(after, key) })) {
			t.Errorf("it lost its lock while the old index stood, yet succeeded or deleted a pack: %v", err)
		}
		must(prune(t.Context(), r))
		wantSound(t, r)
	})
}

// The worst case: a writer that has lost its lock indexes a pack that a frozen prune is about to delete.
func TestTwoFrozenProcesses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket, r := initMemory(t)
		var frozen sync.WaitGroup
		frozen.Go(func() {
			p := scripted(&fault{kind: freeze, prefix: "PUT index/", duration: 20 * time.Minute})
			_, _ = backUp(t.Context(), openHooked(t, bucket, p.request), false, 1)
		})
		time.Sleep(10 * time.Minute)
		frozen.Go(func() {
			p := scripted(&fault{kind: freeze, prefix: "DELETE data/", duration: time.Hour})
			_, _ = prune(t.Context(), openHooked(t, bucket, p.request))
		})
		time.Sleep(20 * time.Minute)
		kept := backups{must(backUp(t.Context(), r, false, 1)): {1}}
		must(prune(t.Context(), r))
		frozen.Wait()
		check(t, kept.restore(t.Context(), bucket))
	})
}

// A prune that has lost its lock can still condemn packs that a new backup uses. The next one must move the data,
// since it cannot tell that from a prune that is about to delete them.
func TestLateCondemnation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket, r := initMemory(t)
		check(t, r.Forget(t.Context(), must(backUp(t.Context(), r, false, 1))))
		condemned := keys(t, bucket, "data/")
		var frozen sync.WaitGroup
		frozen.Go(func() {
			p := scripted(&fault{kind: freeze, prefix: "PUT index/", duration: time.Hour})
			if _, err := prune(t.Context(), openHooked(t, bucket, p.request)); !errors.Is(err, repo.ErrLockLost) {
				t.Errorf("the frozen prune: %v", err)
			}
		})
		time.Sleep(10 * time.Minute)
		kept := backups{must(backUp(t.Context(), r, false, 1)): {1}}
		frozen.Wait()
		check(t, kept.restore(t.Context(), bucket))
		must(prune(t.Context(), r))
		check(t, kept.restore(t.Context(), bucket))
		if slices.ContainsFunc(keys(t, bucket, "data/"), func(key string) bool { return slices.Contains(condemned, key) }) {
			t.Error("a condemned pack was kept")
		}
	})
}

func TestKilledPrune(t *testing.T) {
	t.Parallel()
	var states []*memory
	atEveryRequest(t, crash, func(t *testing.T, p *process) {
		bucket, r, kept := untidy(t)
		_, _ = prune(t.Context(), openHooked(t, bucket, p.request))
		if !strings.Contains(strings.Join(p.suffered, ""), "GET") && !strings.Contains(strings.Join(p.suffered, ""), "LIST") {
			states = append(states, bucket.clone())
		}
		check(t, kept.restore(t.Context(), bucket))
		wantSound(t, r)

		began := time.Now()
		kept[must(backUp(t.Context(), r, false, 1))] = []int{1}
		must(prune(t.Context(), r))
		check(t, kept.restore(t.Context(), bucket))
		if waited, indexes := time.Since(began), keys(t, bucket, "index/"); waited > 4*time.Minute || len(indexes) != 1 {
			t.Errorf("waited %s, and has %d index files", waited, len(indexes))
		}
	})
	for _, state := range states {
		resticCheck(t, state)
	}
}

func TestCommitNeedsEveryBlob(t *testing.T) {
	for _, lost := range []int{0, 1} { // the pack of data and the pack of trees
		bucket, r := initMemory(t)
		lock := must(lockShared(t.Context(), r))
		tree := must(saveFiles(t.Context(), r, false, []int{1}))
		check(t, bucket.Delete(t.Context(), keys(t, bucket, "data/")[lost]))
		_, err := commit(r, lock, tree)
		lock.Release()
		wantProblem(t, err, "is not in the bucket")
		if left := keys(t, bucket, "snapshots/"); len(left) > 0 {
			t.Errorf("wrote %q", left)
		}
	}
}
