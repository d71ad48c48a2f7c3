package saver

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	"snapbackup/pkg/repo"
	"snapbackup/pkg/volume/internal/fsys"
)

const (
	// maxRootInode is the highest number that a common file system gives its root: ext4 2, XFS 128, btrfs 256.
	maxRootInode = 256
	// measureAfter spares a short save the second walk.
	measureAfter = 2 * time.Second
)

// estimateSize gives the progress a total: the space used, if root is a whole file system, and otherwise the
// result of a second walk. The returned function ends that walk.
func (s *saver) estimateSize(root *fsys.Dir, st *unix.Stat_t) (stop func()) {
	var usage unix.Statfs_t
	if st.Ino <= maxRootInode && unix.Fstatfs(root.FD, &usage) == nil {
		s.Meter.Estimate.Store(int64(usage.Blocks-usage.Bfree) * usage.Bsize)
		return func() {}
	}
	ctx, cancel := context.WithCancel(s.ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		select {
		case <-time.After(measureAfter):
			s.measure(ctx, root, ".")
		case <-ctx.Done():
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// measure passes over errors, which the save itself will meet and report.
func (s *saver) measure(ctx context.Context, parent *fsys.Dir, name string) {
	dir, err := parent.OpenDir(name)
	if err != nil {
		return
	}
	defer dir.Close()
	entries, _ := dir.List()
	for _, entry := range entries {
		var st unix.Stat_t
		switch {
		case ctx.Err() != nil || dir.Depth > repo.MaxDepth:
			return
		case dir.Stat(entry.Name, &st) != nil:
		case st.Mode&unix.S_IFMT == unix.S_IFDIR:
			s.measure(ctx, dir, entry.Name)
		case st.Mode&unix.S_IFMT == unix.S_IFREG:
			s.Meter.Estimate.Add(st.Size)
		}
	}
}
