// Package loader makes a directory, a file or a block device equal to a stored tree.
package loader

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"path"
	"sync"

	"snapbackup/pkg/repo"
	"snapbackup/pkg/volume/internal/chunk"
)

const (
	surveyors = 8
	// A few small trees that refer to each other twice describe more entries than any disk holds.
	maxEntries = 1 << 32
	maxSize    = 1 << 60
)

type totals struct {
	size, entries int64
	depth         int
}

type survey struct {
	repo    *repo.Repository
	helpers chan struct{}
	known   sync.Map // of totals by tree
}

// Survey returns the size of all files beneath node. It reads every tree and looks up every blob, so that a
// backup that is invalid or incomplete is refused before the target is touched.
func Survey(ctx context.Context, r *repo.Repository, node *repo.Node) (size int64, err error) {
	s := survey{repo: r, helpers: make(chan struct{}, surveyors)}
	sum, err := s.node(ctx, node, nil)
	return sum.size, err
}

// trail is the way from the root to a directory.
type trail struct {
	parent *trail
	name   string
	depth  int
}

func (t *trail) error(name string, err error) error {
	for ; t != nil && t.parent != nil; t = t.parent {
		name = path.Join(t.name, name)
	}
	return fmt.Errorf("%q: %w", path.Join("/", name), err)
}

var errTooDeep = fmt.Errorf("directories nest deeper than the limit of %d", repo.MaxDepth)

func (s *survey) node(ctx context.Context, node *repo.Node, in *trail) (totals, error) {
	switch node.Type {
	case repo.TypeFile:
		var size int64
		for b, err := range Blobs(ctx, s.repo, node) {
			if err != nil {
				return totals{}, in.error(node.Name, err)
			}
			size = b.Offset + int64(b.Size)
		}
		if size != node.Size {
			return totals{}, in.error(node.Name, fmt.Errorf("it is %w: it has %d bytes of content and a size of %d", repo.ErrDamaged, size, node.Size))
		}
		return totals{size: size, entries: 1}, nil
	case repo.TypeDir:
		here := &trail{parent: in, name: node.Name}
		if in != nil {
			here.depth = in.depth + 1
		}
		sum, err := s.dir(ctx, node.Subtree, here)
		if err == nil && here.depth+sum.depth > repo.MaxDepth {
			err = errTooDeep
		}
		return totals{size: sum.size, entries: sum.entries + 1, depth: sum.depth + 1}, err
	}
	return totals{entries: 1}, nil
}

func (s *survey) dir(ctx context.Context, id repo.ID, here *trail) (totals, error) {
	if known, ok := s.known.Load(id); ok {
		return known.(totals), nil
	}
	if here.depth > repo.MaxDepth {
		return totals{}, errTooDeep
	}
	reader, err := s.repo.OpenTree(ctx, id)
	if err != nil {
		return totals{}, here.error("", err)
	}
	var (
		group   sync.WaitGroup
		mu      sync.Mutex
		sum     totals
		failure error
	)
	add := func(t totals, err error) bool {
		mu.Lock()
		defer mu.Unlock()
		sum = totals{size: sum.size + t.size, entries: sum.entries + t.entries, depth: max(sum.depth, t.depth)}
		if err == nil && (sum.entries > maxEntries || sum.size > maxSize) {
			err = errors.New("the tree is past the limit of 2^32 entries or 2^60 bytes")
		}
		if failure == nil {
			failure = err
		}
		return failure == nil
	}
	for node := (repo.Node{}); reader.Next(&node); {
		if node.Type == repo.TypeDir {
			select {
			case s.helpers <- struct{}{}:
				sub := node
				group.Go(func() {
					defer func() { <-s.helpers }()
					add(s.node(ctx, &sub, here))
				})
				continue
			default:
			}
		}
		if !add(s.node(ctx, &node, here)) {
			break
		}
	}
	group.Wait()
	if err := reader.Err(); err != nil {
		return totals{}, here.error("", err)
	}
	if failure == nil {
		s.known.Store(id, sum)
	}
	return sum, failure
}

// Blob is a blob at its place in a file.
type Blob struct {
	ID     repo.ID
	Offset int64
	Size   int
	// IsZeros marks a blob that need not be fetched.
	IsZeros bool
}

// Blobs yields a file's blobs in order.
func Blobs(ctx context.Context, r *repo.Repository, node *repo.Node) iter.Seq2[Blob, error] {
	return func(yield func(Blob, error) bool) {
		var offset int64
		for _, id := range node.Content {
			b := Blob{ID: id, Offset: offset, Size: chunk.ZerosIn(id)}
			var err error
			if b.IsZeros = b.Size > 0; !b.IsZeros {
				b.Size, err = r.BlobSize(ctx, id)
			}
			if !yield(b, err) || err != nil {
				return
			}
			offset += int64(b.Size)
		}
	}
}
