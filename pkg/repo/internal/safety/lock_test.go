package safety

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"snapbackup/pkg/repo"
	"snapbackup/pkg/store"
)

// deadLock leaves the lock of a process that has died.
func deadLock(t *testing.T, bucket *memory, exclusive bool) {
	t.Helper()
	dead := false
	lock := must(openHooked(t, bucket, func(_ string, send func() error) error {
		if dead {
			return errCrashed
		}
		return send()
	}).Lock(t.Context(), repo.LockOptions{Exclusive: exclusive}))
	dead = true
	lock.Release()
}

func TestLockConflicts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket, r := initMemory(t)
		for _, c := range []struct{ first, second, conflict bool }{{false, false, false}, {false, true, true}, {true, false, true}, {true, true, true}} {
			began := time.Now()
			first := must(r.Lock(t.Context(), repo.LockOptions{Exclusive: c.first}))
			second, err := r.Lock(t.Context(), repo.LockOptions{Exclusive: c.second})
			if errors.Is(err, repo.ErrLocked) != c.conflict || time.Since(began) > 0 {
				t.Errorf("%+v: %v after %s", c, err, time.Since(began))
			}
			if err == nil {
				second.Release()
			}
			first.Release()
			first.Release()
			if left := keys(t, bucket, "locks/"); len(left) > 0 || first.Check(t.Context()) == nil {
				t.Errorf("%+v: released, yet %q are left or the check passes", c, left)
			}
		}
	})
}

func TestLiveLockNeverExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket, r := initMemory(t)
		held := must(lockShared(t.Context(), r))
		defer held.Release()
		var told []string
		began := time.Now()
		_, err := r.Lock(t.Context(), repo.LockOptions{Exclusive: true, Wait: time.Hour + time.Second, OnWait: func(holder string) { told = append(told, holder) }})
		wantProblem(t, err, "locked by a backup")
		if len(told) != 1 || time.Since(began) != time.Hour+time.Second || len(keys(t, bucket, "locks/")) != 1 {
			t.Errorf("waited %s, was told %q, and sees %q", time.Since(began), told, keys(t, bucket, "locks/"))
		}
		check(t, held.Check(t.Context()))
	})
}

func TestExpiryByTheStoresClock(t *testing.T) {
	for name, c := range map[string]struct {
		skew, want time.Duration
		damage     bool
	}{
		"ours":               {want: 3 * time.Minute},
		"a store that leads": {want: 3 * time.Minute, skew: 24 * time.Hour},
		"a store that lags":  {want: 3 * time.Minute, skew: -24 * time.Hour},
		"unreadable":         {want: 30 * time.Minute, damage: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				bucket, r := initMemory(t)
				bucket.skew = c.skew
				deadLock(t, bucket, !c.damage)
				if c.damage {
					flipBit(t, bucket, keys(t, bucket, "locks/")[0], 20)
				}
				began := time.Now()
				lock := must(lockShared(t.Context(), r))
				defer lock.Release()
				if waited := time.Since(began); waited < c.want || waited > c.want+10*time.Second || len(keys(t, bucket, "locks/")) != 1 {
					t.Errorf("waited %s, want %s; the locks are %q", waited, c.want, keys(t, bucket, "locks/"))
				}
				if off := lock.Acquired().Sub(time.Now().Add(c.skew)).Abs(); off > time.Second {
					t.Errorf("Acquired is %s off the store's clock", off)
				}
			})
		})
	}
}

func TestLossIsFinal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket, r := initMemory(t)
		lock := must(lockShared(t.Context(), r))
		defer lock.Release()
		check(t, bucket.Delete(t.Context(), keys(t, bucket, "locks/")[0]))
		time.Sleep(31 * time.Second)
		if cause, err := context.Cause(lock.Context()), lock.Check(t.Context()); !errors.Is(cause, repo.ErrLockLost) || !errors.Is(err, repo.ErrLockLost) {
			t.Errorf("the context ends with %v, and the check gives %v", cause, err)
		}
		if left := keys(t, bucket, "locks/"); len(left) > 0 {
			t.Errorf("%q is left", left)
		}
	})
}

func TestLockOutlastsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket, _ := initMemory(t)
		var down atomic.Bool
		lock := must(lockShared(t.Context(), openHooked(t, bucket, func(_ string, send func() error) error {
			if down.Load() {
				return errInjected
			}
			return send()
		})))
		defer lock.Release()
		down.Store(true)
		time.Sleep(2*time.Minute + time.Second)
		down.Store(false)
		time.Sleep(time.Minute)
		check(t, lock.Check(t.Context()))
		down.Store(true)
		time.Sleep(4 * time.Minute)
		if cause := context.Cause(lock.Context()); !errors.Is(cause, repo.ErrLockLost) {
			t.Errorf("after an outage past the expiry: %v", cause)
		}
	})
}

// A holder that refreshes between a waiter's listing and its read, or its delete, keeps the lock.
func TestRefreshUnderAWaiter(t *testing.T) {
	for _, at := range []string{"GET locks/", "DELETE locks/"} {
		synctest.Test(t, func(t *testing.T) {
			bucket, _ := initMemory(t)
			thaw, began := make(chan struct{}), time.Now()
			held := must(lockShared(t.Context(), openHooked(t, bucket, func(_ string, send func() error) error {
				if time.Since(began) > 0 {
					<-thaw
				}
				return send()
			})))
			defer held.Release()
			time.Sleep(10 * time.Minute)
			refresh := sync.OnceFunc(func() {
				close(thaw)
				time.Sleep(time.Second)
			})
			_, err := openHooked(t, bucket, func(request string, send func() error) error {
				if strings.HasPrefix(request, at) {
					refresh()
				}
				return send()
			}).Lock(t.Context(), repo.LockOptions{Exclusive: true})
			if !errors.Is(err, repo.ErrLocked) {
				t.Errorf("at %s: %v", at, err)
			}
			check(t, held.Check(t.Context()))
		})
	}
}

// hiding leaves entries out of listings.
type hiding struct {
	store.Store
	hide func(prefix, key string) bool
}

func (h hiding) List(ctx context.Context, prefix string, each func(store.Object) error) error {
	return h.Store.List(ctx, prefix, func(o store.Object) error {
		if h.hide(prefix, o.Key) {
			return nil
		}
		return each(o)
	})
}

func TestListingThatMissesARefresh(t *testing.T) {
	bucket, r := initMemory(t)
	defer must(lockShared(t.Context(), r)).Release()
	missed := keys(t, bucket, "locks/")[0]
	waiter := openHooked(t, hiding{bucket, func(_, key string) (hide bool) {
		if hide = key == missed; hide {
			missed = ""
		}
		return hide
	}}, nil)
	if _, err := waiter.Lock(t.Context(), repo.LockOptions{Exclusive: true}); !errors.Is(err, repo.ErrLocked) {
		t.Errorf("got %v", err)
	}
}
