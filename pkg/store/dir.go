package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
)

// partialPrefix marks files that are still being written.
const partialPrefix = ".partial-"

type dirStore struct{ root string }

// OpenDir returns a Store in a directory, laid out as restic's local repositories are.
// The directory is created by the first Put.
func OpenDir(dir string) (Store, error) {
	root, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(root); err == nil && !info.IsDir() {
		return nil, fmt.Errorf("%s is not a directory", root)
	}
	return &dirStore{root: root}, nil
}

// do runs op on key's file, and translates its error.
func (d *dirStore) do(ctx context.Context, verb, key string, op func(file string) error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	name, err := filepath.Localize(key)
	if err != nil {
		return fmt.Errorf("%s %q: %w", verb, key, err)
	}
	switch err = op(filepath.Join(d.root, name)); {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		err = ErrNotFound
	case errors.Is(err, fs.ErrPermission):
		err = ErrDenied
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		err = ErrShort
	}
	return fmt.Errorf("%s %s: %w", verb, key, err)
}

func (d *dirStore) Put(ctx context.Context, key string, body []byte, _ [32]byte) error {
	return d.do(ctx, "write", key, func(file string) error {
		dir := filepath.Dir(file)
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		partial, err := os.CreateTemp(dir, partialPrefix)
		if err != nil {
			return err
		}
		_, err = partial.Write(body)
		if err = errors.Join(err, partial.Sync(), partial.Close()); err == nil {
			err = os.Rename(partial.Name(), file)
		}
		if err != nil {
			return errors.Join(err, os.Remove(partial.Name()))
		}
		return syncDir(dir)
	})
}

func syncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

func (d *dirStore) Get(ctx context.Context, key string, limit int64) (body []byte, err error) {
	err = d.do(ctx, "read", key, func(file string) error {
		info, err := os.Stat(file)
		if err != nil {
			return err
		}
		if info.Size() > limit {
			return tooLarge(limit)
		}
		body, err = os.ReadFile(file)
		return err
	})
	return body, err
}

func (d *dirStore) ReadAt(ctx context.Context, key string, buf []byte, offset int64) error {
	return d.do(ctx, "read", key, func(file string) error {
		f, err := os.Open(file)
		if err != nil {
			return err
		}
		_, err = f.ReadAt(buf, offset)
		return errors.Join(err, f.Close())
	})
}

func (d *dirStore) Delete(ctx context.Context, key string) error {
	if err := d.do(ctx, "delete", key, os.Remove); !errors.Is(err, ErrNotFound) {
		return err
	}
	return nil
}

func (d *dirStore) List(ctx context.Context, prefix string, each func(Object) error) error {
	return fs.WalkDir(os.DirFS(d.root), path.Dir(prefix), func(key string, entry fs.DirEntry, err error) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		var info fs.FileInfo
		if err == nil {
			if entry.IsDir() || !strings.HasPrefix(key, prefix) || strings.HasPrefix(entry.Name(), partialPrefix) {
				return nil
			}
			info, err = entry.Info()
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("list %s: %w", prefix, err)
		}
		return each(Object{Key: key, Size: info.Size(), ModTime: info.ModTime()})
	})
}
