package safety

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"snapbackup/pkg/store"
)

// memory is a store that follows a test's fake clock.
type memory struct {
	mu      sync.Mutex
	objects map[string]object
	// skew is how far the store's clock is ahead.
	skew time.Duration
}

type object struct {
	body    []byte
	modTime time.Time
}

func newMemory() *memory { return &memory{objects: map[string]object{}} }

func (m *memory) clone() *memory {
	m.mu.Lock()
	defer m.mu.Unlock()
	return &memory{objects: maps.Clone(m.objects), skew: m.skew}
}

func (m *memory) Put(_ context.Context, key string, body []byte, _ [32]byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.objects[key] = object{bytes.Clone(body), time.Now().Add(m.skew).Truncate(time.Second)}
	return nil
}

func (m *memory) Get(_ context.Context, key string, limit int64) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	o, ok := m.objects[key]
	if !ok {
		return nil, store.ErrNotFound
	}
	if int64(len(o.body)) > limit {
		return nil, store.ErrTooLarge
	}
	return bytes.Clone(o.body), nil
}

func (m *memory) ReadAt(ctx context.Context, key string, buf []byte, offset int64) error {
	body, err := m.Get(ctx, key, 1<<40)
	if err == nil && copy(buf, body[min(offset, int64(len(body))):]) < len(buf) {
		return store.ErrShort
	}
	return err
}

func (m *memory) List(_ context.Context, prefix string, each func(store.Object) error) error {
	objects := m.clone().objects
	for _, key := range slices.Sorted(maps.Keys(objects)) {
		if strings.HasPrefix(key, prefix) {
			if err := each(store.Object{Key: key, Size: int64(len(objects[key].body)), ModTime: objects[key].modTime}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *memory) Delete(_ context.Context, key string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.objects, key)
	return nil
}

// hooked passes every request through a function, which calls send to carry it out.
// A request reads like "PUT locks/ab12" or "LIST data/".
type hooked struct {
	store.Store
	hook func(request string, send func() error) error
}

// do lets a request that has begun reach the store whatever happens to ctx meanwhile.
func (h *hooked) do(ctx context.Context, request string, send func(context.Context) error) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if h.hook == nil {
		return send(ctx)
	}
	return h.hook(request, func() error { return send(context.WithoutCancel(ctx)) })
}

func (h *hooked) Put(ctx context.Context, key string, body []byte, sum [32]byte) error {
	return h.do(ctx, "PUT "+key, func(ctx context.Context) error { return h.Store.Put(ctx, key, body, sum) })
}

func (h *hooked) Get(ctx context.Context, key string, limit int64) (body []byte, err error) {
	err = h.do(ctx, "GET "+key, func(ctx context.Context) error {
		body, err = h.Store.Get(ctx, key, limit)
		return err
	})
	return body, err
}

func (h *hooked) ReadAt(ctx context.Context, key string, buf []byte, offset int64) error {
	return h.do(ctx, "GET "+key, func(ctx context.Context) error { return h.Store.ReadAt(ctx, key, buf, offset) })
}

func (h *hooked) List(ctx context.Context, prefix string, each func(store.Object) error) error {
	return h.do(ctx, "LIST "+prefix, func(ctx context.Context) error { return h.Store.List(ctx, prefix, each) })
}

func (h *hooked) Delete(ctx context.Context, key string) error {
	return h.do(ctx, "DELETE "+key, func(ctx context.Context) error { return h.Store.Delete(ctx, key) })
}
