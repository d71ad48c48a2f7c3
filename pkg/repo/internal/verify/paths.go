package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"snapbackup/pkg/repo/internal/blob"
	"snapbackup/pkg/repo/internal/tree"
)

// maxPaths is how many paths one Hits names.
const maxPaths = 100

// Hits are paths that cannot be restored.
type Hits struct {
	Count int
	Paths []string
}

// Group is the Hits at or beneath one path.
type Group struct {
	Name string
	Hits
}

// itself is a hit on the entry in question, as opposed to one beneath it.
var itself = Hits{Count: 1, Paths: []string{""}}

func (h *Hits) add(prefix string, more Hits) {
	h.Count = min(h.Count+more.Count, math.MaxInt/2) // shared trees can multiply without bound
	for _, path := range more.Paths[:min(len(more.Paths), maxPaths-len(h.Paths))] {
		h.Paths = append(h.Paths, cmp.Or(prefix+path, "/"))
	}
}

// Hits returns what is lost beneath root, in one Group for each path of depth elements.
func (r *Result) Hits(ctx context.Context, root blob.ID, depth int) (groups []Group, err error) {
	if !r.anyLost.Load() {
		return nil, nil
	}
	found := func(path string, hits Hits) {
		if hits.Count > 0 {
			group := Group{Name: strings.TrimSuffix(path, "/")}
			group.add(path, hits)
			groups = append(groups, group)
		}
	}
	var descend func(id blob.ID, path string, level int) error
	descend = func(id blob.ID, path string, level int) error {
		hits, err := r.beneath(ctx, id, level)
		if err != nil || hits.Count == 0 || level == depth || hits.Paths[0] == "" {
			found(path, hits)
			return err
		}
		return r.eachSuspect(ctx, id, func(node *tree.Node) error {
			if node.Type == tree.Dir {
				return descend(node.Subtree, path+node.Name+"/", level+1)
			}
			found(path+node.Name, itself)
			return nil
		})
	}
	err = descend(root, "", 0)
	return groups, err
}

// beneath returns the hits in a directory, relative to it. Backups share most trees, so it reads each once.
func (r *Result) beneath(ctx context.Context, id blob.ID, level int) (Hits, error) {
	hits, known := r.hits[id]
	if known {
		return hits, nil
	}
	if level > r.config.MaxDepth {
		return Hits{}, fmt.Errorf("directories nest past the limit of %d", r.config.MaxDepth)
	}
	err := r.eachSuspect(ctx, id, func(node *tree.Node) error {
		if node.Type != tree.Dir {
			hits.add(node.Name, itself)
			return nil
		}
		within, err := r.beneath(ctx, node.Subtree, level+1)
		hits.add(node.Name+"/", within)
		return err
	})
	if errors.Is(err, blob.ErrDamaged) {
		hits, err = itself, nil
	}
	r.hits[id] = hits
	return hits, err
}

// eachSuspect yields a directory's subdirectories, and those of its files that lack a blob.
func (r *Result) eachSuspect(ctx context.Context, id blob.ID, each func(*tree.Node) error) error {
	data, err := r.blobs.Tree(ctx, id)
	if err != nil {
		return err
	}
	isLost := func(id blob.ID) bool { return r.isLost(blob.Handle{ID: id, Type: blob.Data}) }
	reader := tree.NewReader(data)
	for node := (tree.Node{}); reader.Next(&node); {
		if node.Type == tree.Dir || slices.ContainsFunc(node.Content, isLost) {
			if err := each(&node); err != nil {
				return err
			}
		}
	}
	return reader.Err()
}
