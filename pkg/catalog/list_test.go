package catalog_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"snapbackup/internal/backuptest"
	"snapbackup/internal/testenv"
	"snapbackup/internal/testenv/s3proxy"
	"snapbackup/pkg/catalog"
	"snapbackup/pkg/store"
)

// manyBackups puts so many backups of three volumes in MinIO, and returns a store that reaches them through a proxy.
func manyBackups(tb testing.TB, count int) (store.Store, *s3proxy.Proxy) {
	tb.Helper()
	server := testenv.MinIO(tb)
	r := backuptest.Init(tb, backuptest.S3(tb, server, "many"))
	first := r.Add(backuptest.Backup{Name: "first", Source: "a", Schedule: "hourly", Time: day(1), Manifests: someManifests, Volumes: []backuptest.Volume{
		shopData[0], {Key: "shop/logs", Files: files("logs")}, {Key: "shop/search", Files: files("search")},
	}})
	snapshot, err := r.Repo.Snapshot(tb.Context(), first.ID)
	check(tb, err)
	name := slices.Index(snapshot.Tags, "backup=first")
	lock := r.Lock()
	defer lock.Release()
	for i := 1; i < count; i++ {
		snapshot.Time, snapshot.Tags[name] = snapshot.Time.Add(time.Hour), fmt.Sprint("backup=hourly-", i)
		_, err := r.Repo.Commit(tb.Context(), lock, snapshot)
		check(tb, err)
	}
	proxy := s3proxy.Start(tb, server.Endpoint, s3proxy.Options{})
	server.Endpoint = proxy.URL
	return backuptest.S3(tb, server, "many"), proxy
}

func TestChoosingABackupReadsOnlySnapshots(t *testing.T) {
	t.Parallel()
	objects, proxy := manyBackups(t, 3)
	backups := backuptest.Open(t, objects).Catalog
	proxy.Reset()

	listed, err := backups.List(t.Context())
	check(t, err)
	requireEqual(t, "a:hourly-2 a:hourly-1 a:first", names(listed))
	requireEqual(t, 3, len(listed[0].Record.Status.Volumes))
	_, err = backups.Resolve(t.Context(), catalog.Latest, catalog.Selection{Claims: []string{"shop/logs"}, Manifests: true})
	check(t, err)

	requireEqual(t, 2*3, proxy.Count("GET", "many/snapshots/"))
	requireEqual(t, proxy.Count("", "many/snapshots/"), proxy.Count("", ""))
}

// BenchmarkList opens a repository and lists 1,000 backups, with 20 ms added to each request.
func BenchmarkList(b *testing.B) {
	const count = 1000
	objects, proxy := manyBackups(b, count)
	proxy.SetLatency(20 * time.Millisecond)
	for b.Loop() {
		listed, err := backuptest.Open(b, objects).Catalog.List(b.Context())
		if err != nil || len(listed) != count {
			b.Fatalf("listed %d backups: %v", len(listed), err)
		}
	}
}
