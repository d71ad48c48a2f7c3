package safety

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"snapbackup/pkg/repo"
	"snapbackup/pkg/store"
)

func flipBit(t *testing.T, s store.Store, key string, offset int) {
	t.Helper()
	body := must(s.Get(t.Context(), key, 1<<30))
	body[offset] ^= 4
	check(t, s.Put(t.Context(), key, body, [32]byte{}))
}

// backUpPacks also returns the new packs: that of the trees, and the larger one of the files.
func backUpPacks(t *testing.T, bucket *memory, r *repo.Repository, full bool, files ...int) (id repo.ID, trees, data string) {
	t.Helper()
	before := keys(t, bucket, "data/")
	id = must(backUp(t.Context(), r, full, files...))
	packs := slices.DeleteFunc(keys(t, bucket, "data/"), func(key string) bool { return slices.Contains(before, key) })
	objects := bucket.clone().objects
	slices.SortFunc(packs, func(a, b string) int { return len(objects[a].body) - len(objects[b].body) })
	if len(packs) != 2 {
		t.Fatalf("the backup wrote %q", packs)
	}
	return id, packs[0], packs[1]
}

func wantReport(t *testing.T, report repo.VerifyReport, key, verdict string, damage ...repo.Damage) {
	t.Helper()
	if !slices.ContainsFunc(report.Problems, func(p string) bool { return strings.Contains(p, key) && strings.Contains(p, verdict) }) {
		t.Errorf("problems %q, want %s: %s", report.Problems, key, verdict)
	}
	if diff := cmp.Diff(damage, report.Damage); diff != "" {
		t.Error(diff)
	}
}

func TestFullBackupHealsAFlippedBit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		bucket, r := initMemory(t)
		old, _, pack := backUpPacks(t, bucket, r, false, 1)
		time.Sleep(time.Minute)
		sharing := must(backUp(ctx, r, false, 1, 2))
		unharmed := must(backUp(ctx, r, false, 2))
		all := backups{old: {1}, sharing: {1, 2}, unharmed: {2}}
		flipBit(t, bucket, pack, 500)

		if report := verify(t, r, false); len(report.Problems) > 0 || report.BytesRead > 0 {
			t.Errorf("without reading the data: %+v", report)
		}
		hit := func(id repo.ID) repo.Damage { return repo.Damage{Snapshot: id, Count: 1, Paths: []string{"vol/1"}} }
		wantReport(t, verify(t, r, true), pack, "no other copy", hit(old), hit(sharing))
		if report := must(r.Verify(ctx, repo.VerifyOptions{Snapshots: []repo.ID{unharmed}, ReadData: true})); len(report.Problems) > 0 || report.Snapshots != 1 {
			t.Errorf("the unharmed backup alone: %+v", report)
		}
		if err := (backups{old: {1}}).restore(ctx, bucket); !errors.Is(err, repo.ErrDamaged) {
			t.Errorf("restore: %v", err)
		}

		all[must(backUp(ctx, r, true, 1))] = []int{1}
		check(t, all.restore(ctx, bucket))
		wantReport(t, verify(t, r, true), pack, "other copies cover it")
		must(prune(ctx, r))
		check(t, all.restore(ctx, bucket))
		wantSound(t, r)
	})
}

func TestVerifyFindsEveryFlippedBit(t *testing.T) {
	bucket, r := initMemory(t)
	must(backUp(t.Context(), r, false, 1))
	for key, o := range bucket.clone().objects {
		if key == "config" || strings.HasPrefix(key, "keys/") { // these fail Open
			continue
		}
		for offset := len(o.body) - 1; offset >= 0; offset -= 13 {
			flipBit(t, bucket, key, offset)
			if !strings.Contains(strings.Join(verify(t, r, true).Problems, "\n"), key) {
				t.Errorf("missed byte %d of %s", offset, key)
			}
			flipBit(t, bucket, key, offset)
		}
	}
}

func TestLostPack(t *testing.T) {
	ctx := t.Context()
	for verdict, lose := range map[string]func(*memory, string) error{
		"is missing":          func(m *memory, key string) error { return m.Delete(ctx, key) },
		"has 7 bytes instead": func(m *memory, key string) error { return m.Put(ctx, key, make([]byte, 7), [32]byte{}) },
	} {
		bucket, r := initMemory(t)
		files := make([]int, 120)
		for i := range files {
			files[i] = 100 + i
		}
		old, trees, data := backUpPacks(t, bucket, r, false, files...)
		check(t, lose(bucket, data))
		report := must(r.Verify(ctx, repo.VerifyOptions{GroupDepth: 1}))
		if d := report.Damage; len(d) != 1 || d[0].Group != "vol" || d[0].Count != 120 || len(d[0].Paths) != 100 || d[0].Paths[0] != "vol/100" {
			t.Errorf("damage: %+v", d)
		}
		wantReport(t, report, data, verdict, report.Damage...)
		wantRefusal(t, bucket, r, "which is in no pack")

		check(t, lose(bucket, trees))
		wantReport(t, verify(t, r, true), trees, verdict, repo.Damage{Snapshot: old, Count: 1, Paths: []string{"/"}})

		all := backups{old: files, must(backUp(ctx, r, false, files...)): files}
		check(t, all.restore(ctx, bucket))
		must(prune(ctx, r))
		wantSound(t, r)
	}
}

func TestPruneKeepsTheGoodCopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket, r := initMemory(t)
		all := backups{}
		var packs []string
		for range 3 {
			id, _, pack := backUpPacks(t, bucket, r, true, 1)
			all[id], packs = []int{1}, append(packs, pack)
			time.Sleep(time.Minute)
		}
		flipBit(t, bucket, packs[2], 500) // which also makes it the newest
		hopeless := bucket.clone()
		must(prune(t.Context(), r))
		check(t, all.restore(t.Context(), bucket))
		if left := keys(t, bucket, "data/"); len(left) != 2 || !slices.Contains(left, packs[1]) {
			t.Errorf("kept %q, want the newest good pack %s", left, packs[1])
		}

		flipBit(t, hopeless, packs[0], 500)
		flipBit(t, hopeless, packs[1], 500)
		wantRefusal(t, hopeless, openHooked(t, hopeless, nil), "no good copy")
	})
}

func TestPruneRebuildsTheIndex(t *testing.T) {
	for _, damage := range []func(*memory, string){
		func(m *memory, key string) { check(t, m.Delete(t.Context(), key)) },
		func(m *memory, key string) { flipBit(t, m, key, 30) },
	} {
		bucket, r, kept := untidy(t)
		for _, key := range keys(t, bucket, "index/") {
			damage(bucket, key)
		}
		if report := verify(t, r, false); len(report.Damage) != 1 || !strings.Contains(strings.Join(report.Problems, ""), "prune indexes it again") {
			t.Errorf("before: %+v", report)
		}
		must(prune(t.Context(), r))
		check(t, kept.restore(t.Context(), bucket))
		wantSound(t, r)
		resticCheck(t, bucket)
	}
}

// wantRefusal expects a prune to fail and to delete nothing.
func wantRefusal(t *testing.T, bucket *memory, r *repo.Repository, reason string) {
	t.Helper()
	before := keys(t, bucket, "")
	_, err := r.Prune(t.Context(), repo.PruneOptions{})
	if err == nil || !strings.Contains(err.Error(), reason) {
		t.Errorf("got %v, want %q", err, reason)
	}
	after := keys(t, bucket, "")
	if gone := slices.DeleteFunc(before, func(key string) bool { return slices.Contains(after, key) }); len(gone) > 0 {
		t.Errorf("deleted %q", gone)
	}
}

func TestPruneRefusesWhatItCannotRead(t *testing.T) {
	bucket, _, _ := untidy(t)
	for _, failing := range []string{"LIST snapshots/", "LIST index/", "LIST data/", "LIST locks/", "GET snapshots/", "GET index/", "GET data/", "PUT data/", "PUT index/"} {
		wantRefusal(t, bucket, openHooked(t, bucket, func(request string, send func() error) error {
			if strings.HasPrefix(request, failing) {
				return errInjected
			}
			return send()
		}), errInjected.Error())
	}
	flipBit(t, bucket, keys(t, bucket, "snapshots/")[0], 30)
	wantRefusal(t, bucket, openHooked(t, bucket, nil), "cannot read snapshot")
}

func TestPruneDistrustsListings(t *testing.T) {
	bucket, r, _ := untidy(t)
	one := "snapshots/" + must(backUp(t.Context(), r, false, 4)).String()
	for _, hide := range []func(prefix, key string) bool{
		func(prefix, _ string) bool { return prefix == "snapshots/" },
		func(prefix, _ string) bool { return prefix == "index/" },
		func(prefix, _ string) bool { return prefix == "data/" },
		func(prefix, key string) bool { return prefix == "snapshots/" && key == one },
		func(prefix, _ string) bool { return prefix != "keys/" && prefix != "locks/" },
		func(prefix, _ string) bool { return prefix != "keys/" },
	} {
		wantRefusal(t, bucket, openHooked(t, hiding{bucket, hide}, nil), "cannot be trusted")
	}
}
