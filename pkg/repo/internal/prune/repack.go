package prune

import (
	"context"
	"sync"

	"snapbackup/pkg/repo/internal/blob"
	"snapbackup/pkg/repo/internal/index"
	"snapbackup/pkg/repo/internal/pack"
	"snapbackup/pkg/repo/internal/scan"
	"snapbackup/pkg/repo/internal/sealed"
)

// treePackSize is small because readers fetch tree packs whole.
const treePackSize = 4 << 20

// repack copies the kept blobs of the packs to be rewritten into new ones, and checks each on the way.
func (p *Plan) repack(ctx context.Context) ([]index.Pack, error) {
	if len(p.rewrite) == 0 {
		return nil, nil
	}
	progress, done := scan.Begin(p.Status, "rewriting packs that are partly used"), 0
	r := &repacker{files: p.Files, open: [2]*pack.Builder{{}, {}}}
	packs := scan.NewPacks(ctx, p.Files, r.add)
	for indexed := range p.index.Packs() {
		if p.rewrite[indexed.ID] {
			progress.Packs(done, len(p.rewrite))
			packs.Read(index.Pack{ID: indexed.ID, Blobs: p.keptOf(indexed)})
			done++
		}
	}
	if err := packs.Wait(); err != nil {
		return nil, err
	}
	for _, last := range r.open {
		if err := r.upload(ctx, last); err != nil {
			return nil, err
		}
	}
	return r.written, nil
}

type repacker struct {
	files sealed.Files

	mu      sync.Mutex
	open    [2]*pack.Builder // by blob.Type
	written []index.Pack
}

func (r *repacker) add(ctx context.Context, c scan.Checked) error {
	if c.Damage != nil {
		return noGoodCopy(c)
	}
	size := pack.TargetSize
	if c.Type == blob.Tree {
		size = treePackSize
	}
	var full *pack.Builder
	r.mu.Lock()
	if !r.open[c.Type].Fits(1, len(c.Sealed), size) {
		full, r.open[c.Type] = r.open[c.Type], &pack.Builder{}
		r.open[c.Type].MoveTo(make([]byte, size))
	}
	r.open[c.Type].Add(c.Entry, c.Sealed)
	r.mu.Unlock()
	return r.upload(ctx, full)
}

func (r *repacker) upload(ctx context.Context, builder *pack.Builder) error {
	if builder == nil || len(builder.Entries()) == 0 {
		return nil
	}
	id, body, err := builder.Finish(r.files.Key)
	if err != nil {
		return err
	}
	if err := r.files.Store.Put(ctx, pack.Key(id), body, id); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.written = append(r.written, index.Pack{ID: id, Blobs: builder.Entries()})
	return nil
}
