package fetch

import (
	"context"
	"slices"
	"sync"

	"snapbackup/pkg/repo/internal/blob"
	"snapbackup/pkg/repo/internal/index"
	"snapbackup/pkg/repo/internal/pack"
)

const (
	// exactReads is how many trees of a window are fetched one by one. Looking up a path stays below it;
	// a walk passes it at once, and then gets the whole window.
	exactReads = 8
	windowSize = 4 << 20
	cacheSize  = 16 << 20
)

type windowKey struct {
	pack  blob.ID
	start int64
}

// window is part of a pack, still sealed.
type window struct {
	key  windowKey
	size int64
	// loaded is closed once data is set, or stays nil because the read failed.
	loaded chan struct{}
	data   []byte
}

type treeCache struct {
	mu    sync.Mutex
	reads map[windowKey]int
	// windows has the most recently used last.
	windows []*window
	size    int64
}

// Tree returns a tree's plaintext.
func (f *Fetcher) Tree(ctx context.Context, id blob.ID) ([]byte, error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	h := blob.Handle{ID: id, Type: blob.Tree}
	var decoder blob.Decoder
	if c, ok := f.Index.Lookup(h); ok {
		if sealed := f.cached(ctx, c); sealed != nil {
			if plain, err := decoder.Decode(f.key, c.Entry, sealed); err == nil {
				return plain, nil
			}
		}
	}
	return f.anyCopy(ctx, h, &decoder, func(int64) {})
}

// cached returns a copy's sealed bytes, or nil if they are to be read directly.
func (f *Fetcher) cached(ctx context.Context, c index.Copy) []byte {
	key := windowKey{pack: c.Pack, start: int64(c.Offset) / windowSize * windowSize}
	size := min(windowSize, f.Index.StoredSize(c.Pack)-key.start)
	if c.End() > key.start+size {
		return nil
	}
	w, isNew := f.trees.use(key, size)
	if w == nil {
		return nil
	}
	if isNew {
		data := make([]byte, w.size)
		if f.store.ReadAt(ctx, pack.Key(c.Pack), data, key.start) == nil {
			w.data = data
		}
		close(w.loaded)
	}
	<-w.loaded
	if c.End()-key.start > int64(len(w.data)) {
		return nil
	}
	return w.data[int64(c.Offset)-key.start : c.End()-key.start]
}

// use returns the window for key, or nil if it has not yet earned its download. The caller loads a new one.
func (c *treeCache) use(key windowKey, size int64) (w *window, isNew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, w := range slices.Backward(c.windows) {
		if w.key == key {
			c.windows = append(slices.Delete(c.windows, i, i+1), w)
			return w, false
		}
	}
	if c.reads == nil {
		c.reads = map[windowKey]int{}
	}
	if c.reads[key]++; c.reads[key] <= exactReads {
		return nil, false
	}
	// After an eviction it has to be earned again, which bounds the waste of a walk that jumps between packs.
	delete(c.reads, key)
	for c.size += size; c.size > cacheSize; c.windows = slices.Delete(c.windows, 0, 1) {
		c.size -= c.windows[0].size
	}
	w = &window{key: key, size: size, loaded: make(chan struct{})}
	c.windows = append(c.windows, w)
	return w, true
}
