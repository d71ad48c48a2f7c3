package saver

import (
	"errors"

	"golang.org/x/sys/unix"

	"snapbackup/pkg/volume/internal/chunk"
	"snapbackup/pkg/volume/internal/fsys"
)

// fileSource looks for holes only in a file that has fewer blocks than bytes.
func fileSource(fd int, st *unix.Stat_t) *source {
	src := &source{fd: fd, size: st.Size}
	if st.Blocks*512 < st.Size {
		src.seek = unix.Seek
	}
	return src
}

// holeAt returns how many bytes from there on can be skipped as whole blobs of zeros.
//
// ZFS and NFS servers have reported data as holes, and a file that was cut short seems to end in one.
// So both ends of a hole are read, and if either is wrong, so is all the rest of the file.
func (src *source) holeAt(from int64) int64 {
	length := (src.nextData(from) - from) / chunk.SmallZeros * chunk.SmallZeros
	if length == 0 {
		return 0
	}
	page := make([]byte, 4<<10)
	for _, offset := range [...]int64{from, from + length - int64(len(page))} {
		if n, _ := fsys.ReadAt(src.fd, page, offset); n < len(page) || !chunk.IsZero(page) {
			src.seek = nil
			return 0
		}
	}
	return length
}

// nextData returns the first offset from there on that is not in a hole. When in doubt, all is data.
func (src *source) nextData(from int64) int64 {
	if src.seek == nil {
		return from
	}
	next, err := src.seek(src.fd, from, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return src.size
	}
	if err != nil {
		return from
	}
	return min(max(next, from), src.size)
}

// nextLargeHole returns where, past from, the next hole of at least a blob of zeros starts, or else the size.
func (src *source) nextLargeHole(from int64) int64 {
	for at := src.nextData(from); at < src.size && src.seek != nil; {
		hole, err := src.seek(src.fd, at, unix.SEEK_HOLE)
		if err != nil || hole <= at || hole >= src.size {
			break
		}
		if at = src.nextData(hole); at-hole >= chunk.SmallZeros {
			return hole
		}
	}
	return src.size
}
