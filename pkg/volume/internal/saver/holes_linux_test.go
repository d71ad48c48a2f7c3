package saver

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"snapbackup/pkg/volume/internal/chunk"
)

func TestFalseHolesAreRead(t *testing.T) {
	const size = 3 << 20
	for name, content := range map[string][]byte{
		"data that is called a hole": bytes.Repeat([]byte("data"), size/4),
		"cut short since its stat":   make([]byte, size/2),
	} {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		file, err := os.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		src := &source{fd: int(file.Fd()), size: size, seek: func(int, int64, int) (int64, error) { return 0, unix.ENXIO }}
		var got []byte
		for p := (&piece{}); p != nil; {
			var data []byte
			if p, data, err = src.next(chunk.NewGear([32]byte{}), make([]byte, chunk.MaxSize)); p != nil {
				got = append(append(got, data...), make([]byte, p.zeros)...)
			}
		}
		if file.Close(); err != nil || !bytes.Equal(got, content) {
			t.Errorf("%s: got %d bytes that differ from the %d in the file: %v", name, len(got), len(content), err)
		}
	}
}
