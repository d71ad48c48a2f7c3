//go:build linux

package main

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

var zeroPage = make([]byte, 4096)

// fingerprint sums up the names, sizes and content beneath dir, wherever the holes are. It also warms the page cache.
func fingerprint(dir string) (uint32, error) {
	var total atomic.Uint32
	var group errgroup.Group
	group.SetLimit(16)
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			group.Go(func() error {
				sum := crc32.NewIEEE()
				fmt.Fprintln(sum, path[len(dir):])
				err := sumFile(sum, path)
				total.Add(sum.Sum32())
				return err
			})
		}
		return err
	})
	err = cmp.Or(err, group.Wait())
	return total.Load(), err
}

func sumFile(sum io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	fmt.Fprintln(sum, size)
	buf := make([]byte, min(size, 256<<10))
	for offset := int64(0); offset < size; {
		if offset, err = file.Seek(offset, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			return nil
		} else if err != nil {
			return err
		}
		n, err := file.ReadAt(buf[:min(int64(len(buf)), size-offset)], offset)
		if err != nil {
			return err
		}
		for page := range slices.Chunk(buf[:n], len(zeroPage)) {
			if !bytes.Equal(page, zeroPage[:len(page)]) {
				_, _ = sum.Write(binary.AppendVarint(nil, offset))
				_, _ = sum.Write(page)
			}
			offset += int64(len(page))
		}
	}
	return nil
}
