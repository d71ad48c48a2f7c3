// Package scan goes through all that snapshots refer to, or all that packs hold.
package scan

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"snapbackup/pkg/repo/internal/blob"
	"snapbackup/pkg/repo/internal/fetch"
	"snapbackup/pkg/repo/internal/tree"
)

// minTreeReaders hides the store's latency even on one core.
const minTreeReaders = 8

// Visitor is called concurrently. An error from it ends the walk.
type Visitor struct {
	// Blob is called once for each tree, and for each use of a data blob.
	Blob func(blob.Handle) error
	// Damaged is told of a tree that has no good copy. If it is nil, such a tree ends the walk.
	Damaged func(error)
}

// Reachable visits the blobs that the trees in roots refer to, and those trees.
func Reachable(ctx context.Context, blobs *fetch.Fetcher, roots []blob.ID, visitor Visitor) error {
	w := walk{blobs: blobs, visitor: visitor, seen: map[blob.ID]struct{}{}}
	for _, root := range roots {
		w.enqueue(root)
	}
	for len(w.next) > 0 {
		// Taking each level in the order of the packs lets the fetcher's small cache serve any number of trees.
		level := w.next
		w.next = nil
		slices.SortFunc(level, func(a, b queued) int {
			return cmp.Or(bytes.Compare(a.pack[:], b.pack[:]), cmp.Compare(a.offset, b.offset))
		})
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(max(minTreeReaders, runtime.GOMAXPROCS(0)))
		for _, t := range level {
			group.Go(func() error {
				err := w.visit(ctx, t.id)
				if visitor.Damaged != nil && errors.Is(err, blob.ErrDamaged) {
					visitor.Damaged(err)
					return nil
				}
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
	return nil
}

type queued struct {
	id, pack blob.ID
	offset   uint32
}

type walk struct {
	blobs   *fetch.Fetcher
	visitor Visitor

	mu   sync.Mutex
	seen map[blob.ID]struct{}
	next []queued
}

func (w *walk) enqueue(id blob.ID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, seen := w.seen[id]; !seen {
		w.seen[id] = struct{}{}
		place, _ := w.blobs.Index.Lookup(blob.Handle{ID: id, Type: blob.Tree})
		w.next = append(w.next, queued{id, place.Pack, place.Offset})
	}
}

func (w *walk) visit(ctx context.Context, id blob.ID) error {
	if err := w.visitor.Blob(blob.Handle{ID: id, Type: blob.Tree}); err != nil {
		return err
	}
	data, err := w.blobs.Tree(ctx, id)
	if err != nil {
		return err
	}
	reader := tree.NewReader(data)
	for node := (tree.Node{}); reader.Next(&node); {
		if node.Type == tree.Dir {
			w.enqueue(node.Subtree)
		}
		for _, id := range slices.Compact(node.Content) { // a hole is one blob many times
			if err := w.visitor.Blob(blob.Handle{ID: id, Type: blob.Data}); err != nil {
				return err
			}
		}
	}
	return reader.Err()
}
