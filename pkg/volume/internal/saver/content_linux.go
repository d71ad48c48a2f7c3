package saver

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"snapbackup/pkg/repo"
	"snapbackup/pkg/volume/internal/chunk"
	"snapbackup/pkg/volume/internal/fsys"
)

const (
	smallFile = 64 << 10
	largeFile = 16 << 20
	// readStep is how much is read at a time in search of a boundary. What lies past it is read again.
	readStep = 128 << 10
	// readAhead keeps a network disk busy, for which the kernel's default is too little.
	readAhead = 16 << 20
)

var smallBuffers = sync.Pool{New: func() any { return new([smallFile]byte) }}

// piece is a blob, or a run of zeros.
type piece struct {
	id    repo.ID
	zeros int64
}

// source hands out a file's chunks in order. Goroutines take turns to read and cut one, and then each
// hashes, compresses and encrypts its own, so that one file keeps every core busy.
type source struct {
	fd       int
	isDevice bool
	// seek finds holes. It is nil if there are none, or if its answers cannot be believed.
	seek func(fd int, offset int64, whence int) (int64, error)

	mu           sync.Mutex
	offset, size int64
	// dataEnd is where the next hole that is worth skipping starts, and prefetched how far the kernel was asked to read.
	dataEnd, prefetched int64
	pieces              []*piece
}

// saveContent returns a file's blobs and their total length, which is less than its size if it has shrunk.
func (s *saver) saveContent(src *source) ([]repo.ID, int64, error) {
	if src.size <= smallFile {
		return s.saveSmall(src)
	}
	if src.size >= largeFile {
		s.largeFiles <- struct{}{}
		defer func() { <-s.largeFiles }()
	}
	group, ctx := errgroup.WithContext(s.ctx)
	for range min(int64(s.workers)+1, 1+src.size/(2*chunk.MinSize)) {
		group.Go(func() (err error) {
			for more := true; more && err == nil; {
				more, err = s.saveNextChunk(ctx, src)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, 0, err
	}
	var content []repo.ID
	var zeros int64
	for _, p := range src.pieces {
		if zeros += p.zeros; p.zeros == 0 {
			content, zeros = append(chunk.AppendZeros(content, zeros), p.id), 0
		}
	}
	content = chunk.AppendZeros(content, zeros)
	for _, id := range content {
		if save := s.saveZeros[id]; save != nil {
			if err := save(); err != nil {
				return nil, 0, err
			}
		}
	}
	return content, src.offset, nil
}

func (s *saver) saveSmall(src *source) ([]repo.ID, int64, error) {
	buf := smallBuffers.Get().(*[smallFile]byte)
	defer smallBuffers.Put(buf)
	n, err := fsys.ReadAt(src.fd, buf[:src.size], 0)
	if err != nil || n == 0 {
		return nil, 0, err
	}
	id, err := s.Writer.SaveBlob(buf[:n])
	s.Meter.Read.Add(int64(n))
	s.Meter.Done.Add(int64(n))
	return []repo.ID{id}, int64(n), err
}

func (s *saver) saveNextChunk(ctx context.Context, src *source) (more bool, err error) {
	if err := context.Cause(ctx); err != nil {
		return false, err
	}
	buf, err := s.buffers.Get(ctx)
	if err != nil {
		return false, err
	}
	defer s.buffers.Put(buf)
	p, data, err := src.next(s.gear, buf)
	if p == nil {
		return false, err
	}
	s.Meter.Read.Add(int64(len(data)))
	s.Meter.Done.Add(int64(len(data)) + p.zeros)
	if len(data)%chunk.SmallZeros == 0 && chunk.IsZero(data) {
		p.zeros += int64(len(data))
		return true, nil
	}
	p.id, err = s.Writer.SaveBlob(data)
	return true, err
}

// next returns a hole, or a piece to fill in from data. At the end it returns no piece.
func (src *source) next(gear *chunk.Gear, buf []byte) (p *piece, data []byte, err error) {
	src.mu.Lock()
	defer src.mu.Unlock()
	if src.offset >= src.size {
		return nil, nil, nil
	}
	p = &piece{}
	if src.offset >= src.dataEnd {
		p.zeros = src.holeAt(src.offset)
		src.dataEnd = src.nextLargeHole(src.offset + p.zeros)
	}
	if p.zeros == 0 {
		src.prefetch()
		if data, err = src.readChunk(gear, buf); err != nil || len(data) == 0 {
			return nil, nil, err
		}
	}
	src.offset += p.zeros + int64(len(data))
	src.pieces = append(src.pieces, p)
	return p, data, nil
}

func (src *source) prefetch() {
	from, to := max(src.prefetched, src.offset), min(src.offset+readAhead, src.dataEnd)
	// The kernel cuts a request down to the device's read-ahead, which may be as little as readStep.
	for ; from < to && src.size >= largeFile; from += readStep {
		_ = unix.Fadvise(src.fd, from, min(readStep, src.dataEnd-from), unix.FADV_WILLNEED)
	}
	src.prefetched = from
}

func (src *source) readChunk(gear *chunk.Gear, buf []byte) ([]byte, error) {
	limit, step := chunk.MaxSize, chunk.MinSize+readStep
	if src.isDevice {
		limit, step = chunk.BlockSize, chunk.BlockSize
	}
	limit = int(min(int64(limit), src.dataEnd-src.offset))
	for have := 0; ; step = readStep {
		want := min(have+step, limit)
		n, err := fsys.ReadAt(src.fd, buf[have:want], src.offset+int64(have))
		if err != nil {
			return nil, err
		}
		if have+n < want {
			src.size = src.offset + int64(have+n)
			return buf[:have+n], nil
		}
		if !src.isDevice {
			if cut := gear.Cut(buf[:want], have); cut > 0 {
				return buf[:cut], nil
			}
		}
		if have = want; have == limit {
			return buf[:have], nil
		}
	}
}
