//go:build linux

package main

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sync/errgroup"

	"snapbackup/pkg/repo"
)

const (
	indexBlobs  = 10_000_000
	indexPrefix = "large"
)

// generateIndex fills a MinIO of its own with a real repository of tiny blobs.
func (b *bench) generateIndex(dir string) error {
	server, err := startMinIO(b.ctx, dir)
	if err != nil {
		return err
	}
	defer server.stop()
	s, err := server.open(b.ctx, indexPrefix)
	if err != nil {
		return err
	}
	r, err := repo.Init(b.ctx, s, password)
	if err != nil {
		return err
	}
	w := r.NewWriter(b.ctx, repo.WriterOptions{})
	defer w.Abort()
	var group errgroup.Group
	workers := runtime.GOMAXPROCS(0)
	for worker := range workers {
		group.Go(func() (err error) {
			for i := worker; i < indexBlobs && err == nil; i += workers {
				_, err = w.SaveBlob(binary.AppendUvarint(nil, uint64(i)))
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return w.Close()
}

// largeIndex runs once, since memory hardly varies. The backup is full, so that it uploads in every run.
func (b *bench) largeIndex() error {
	if !b.wants("index") {
		return nil
	}
	server, err := startMinIO(b.ctx, filepath.Join(b.dir, "index"))
	if err != nil {
		return err
	}
	defer server.stop()
	c := &client{bench: b, tool: ours, server: server, address: server.address, prefix: indexPrefix}
	if err := c.backup("index", "backup", filepath.Join(b.dir, "rows"), "--backup-mode", "full"); err != nil {
		return err
	}
	target, err := c.restore("index", "restore")
	if err := cmp.Or(err, os.RemoveAll(target)); err != nil {
		return err
	}
	printHeader("1 GiB of rows beside 10 million blobs", "Wall, s", "Peak RSS, MiB (target under 600)")
	for _, step := range []string{"backup", "restore"} {
		s := b.median(series{"index", step, ours})
		fmt.Printf("| %s | %.1f | %.0f |\n", step, s.wall, s.rss/mib)
	}
	return nil
}
