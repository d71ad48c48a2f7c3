package upload

import (
	"context"
	"fmt"
	"time"

	"snapbackup/pkg/repo/internal/index"
)

// A killed run loses only the packs that no index file names yet: at most so many, or so old.
const (
	indexEveryPacks = 8
	indexAfter      = 5 * time.Second
)

// runIndexer writes index files for the packs that are stored, as the run goes.
func (u *Uploader) runIndexer() {
	defer close(u.indexed)
	var (
		packs []index.Pack
		blobs int
		due   <-chan time.Time
	)
	for last := false; !last; {
		select {
		case <-u.ctx.Done():
			return
		case p := <-u.toIndex:
			if packs, blobs = append(packs, p), blobs+len(p.Blobs); due == nil {
				due = time.After(indexAfter)
			}
			if len(packs) < indexEveryPacks && blobs < index.FullFile {
				continue
			}
		case <-due:
		case <-u.lastPack:
			for last = true; len(u.toIndex) > 0; {
				packs = append(packs, <-u.toIndex)
			}
		}
		if err := u.saveIndex(packs); err != nil {
			u.Fail(err)
			return
		}
		packs, blobs, due = nil, 0, nil
	}
}

func (u *Uploader) saveIndex(packs []index.Pack) error {
	if err := context.Cause(u.ctx); err != nil || len(packs) == 0 {
		return err
	}
	file, err := index.Save(u.ctx, u.config.Files, packs)
	if err != nil {
		return fmt.Errorf("upload an index: %w", err)
	}
	u.config.Indexed(file, packs)
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, p := range packs {
		for _, e := range p.Blobs {
			delete(u.pending, e.Handle)
		}
	}
	return nil
}
